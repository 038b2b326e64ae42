"""Pruning as a step of a run, once the cluster has passed for complete."""

import logging
from collections.abc import Callable, Sequence

from lowtide.errors import LowtideError, Reason, Refused
from lowtide.units import format_count
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.kits.pruning import Pruning, stopped
from lowtide_cleaner.planning import brake

log = logging.getLogger(__name__)


def prune_for_run(cluster: Cluster, missing_kinds: Callable[[Sequence[str]], Refused | None]) -> set[str] | None:
    """The repositories of the kits that it deleted, or None if it deleted none.

    `missing_kinds` tells what would refuse the run once the kits are gone, given their repositories.
    """
    prunings = [
        Pruning(cluster.kube, profile.kits, cluster.config.gc.min_age)
        for profile in cluster.profiles
        if profile.kits and profile.kits.scheduled
    ]
    for pruning in prunings:
        if doubt := missing_kinds([image.repository for image in pruning.first.tree.images_of(pruning.planned)]):
            log.warning("Skipped pruning kits. %s", doubt)
        else:
            _prune(pruning, cluster.config.gc.max_delete_percent)
    if not any(pruning.deleted for pruning in prunings):
        return None
    return {image.repository for pruning in prunings for image in pruning.images_left()}


def _prune(pruning: Pruning, max_percent: float) -> None:
    to_delete, total = len(pruning.planned), len(pruning.first.tree.kits)
    # In a cluster that is half restored from a backup nothing uses them, and the run's own brake would come too late.
    if brake.excess(to_delete, total, "kit", max_percent):
        share = f"{to_delete:,} of {format_count(total, 'kit')}"
        log.warning("Skipped pruning kits: %s would go. If the cluster is complete, run `lowtide kits prune`.", share)
        return
    try:
        pruning.execute()
    except LowtideError as error:
        if not (isinstance(error, Refused) and error.reason == Reason.KIT_BUILDING):
            raise stopped(error, len(pruning.deleted)) from None
        log.warning("Skipped pruning %s. %s", "the other kits" if pruning.deleted else "kits", error)
