"""Pruning as the first step of a run."""

import logging

from lowtide.errors import LowtideError, Refused
from lowtide.units import format_count
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.cluster.identity import Identity
from lowtide_cleaner.cluster.reading import Reader
from lowtide_cleaner.kits.pruning import Pruning, stopped
from lowtide_cleaner.kits.reading import BUILDING

log = logging.getLogger(__name__)

# Up to this many kits may go whatever their share, unless they are all.
_FEW = 10


def prune_for_run(cluster: Cluster, identity: Identity) -> None:
    for profile in cluster.profiles:
        if profile.kits and profile.kits.scheduled:
            pruning = Pruning(cluster.kube, profile.kits, cluster.config.gc.min_age)
            if doubt := _missing_kinds(cluster, identity, pruning):
                log.warning("Skipped pruning kits. %s", doubt)
            else:
                _prune(pruning, cluster.config.gc.max_delete_percent)


def _missing_kinds(cluster: Cluster, identity: Identity, pruning: Pruning) -> Refused | None:
    """What would refuse the run once the kits are gone."""
    if not pruning.planned:
        return None
    losing = [image.repository for image in pruning.first.tree.images_of(pruning.planned)]
    return identity.missing_kinds(Reader(cluster, ()).census(only_listed=False), cluster.profiles, losing)


def _prune(pruning: Pruning, max_percent: float) -> None:
    going, total = len(pruning.planned), len(pruning.first.tree.kits)
    # In a cluster that is half restored from a backup nothing uses them, and the run's own brake would come too late.
    if going and max_percent < 100 and (going == total or going > max(_FEW, total * max_percent / 100)):
        share = f"{going:,} of {format_count(total, 'kit')}"
        log.warning("Skipped pruning kits: %s would go. If the cluster is complete, run `lowtide kits prune`.", share)
        return
    try:
        pruning.execute()
    except LowtideError as error:
        if not (isinstance(error, Refused) and error.reason == BUILDING):
            raise stopped(error, len(pruning.deleted)) from None
        log.warning("Skipped pruning %s. %s", "the other kits" if pruning.deleted else "kits", error)
