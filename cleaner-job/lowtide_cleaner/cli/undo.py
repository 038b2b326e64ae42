"""`lowtide restore` and `lowtide purge`."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from lowtide.defaults import AUTO
from lowtide.errors import EXIT_DAMAGE
from lowtide.units import format_bytes, format_count
from lowtide_cleaner.cli.invocation import Invocation, confirm, root_option, with_invocation, yes_option
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.ports import UsageSource
from lowtide_cleaner.gc.standalone import NoCluster
from lowtide_cleaner.quarantine import expiry
from lowtide_cleaner.quarantine.contents import QuarantineContents
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.quarantine.needs import held_tags
from lowtide_cleaner.quarantine.quarantines import Quarantines
from lowtide_cleaner.report.quarantine import (
    Purge,
    images_text,
    listing,
    listing_text,
    purge_json,
    purge_text,
    restoration_json,
    restoration_text,
)
from lowtide_cleaner.storage import Storage, records

log = logging.getLogger(__name__)


@click.command()
@click.argument("wanted", nargs=-1, metavar="[RUN | [HOST/]REPO[:TAG] | [HOST/]REPO@DIGEST]...")
@click.option("--list", "only_list", is_flag=True, help="Show what is held, and change nothing.")
@root_option
@with_invocation
def restore(invocation: Invocation, wanted: tuple[str, ...], only_list: bool, root: Path | None) -> None:
    """Bring back images that a run holds for gc.undoWindow."""
    if only_list == bool(wanted):
        raise click.UsageError("Give either --list, or the runs or images to restore.")
    storage, outcome, gc = invocation.storage_at(root), Outcome(), invocation.config.gc
    if only_list:
        found = listing(QuarantineContents(storage, Journal.find_all(storage)), gc.undo_window)
        invocation.show(lambda: found, lambda: listing_text(found))
        if found["runs"] and gc.undo_window == AUTO and expiry.excess_of(storage, 0) > 0:
            log.warning("%s, so the next run frees the oldest of these before their time", expiry.TOO_FULL)
        return
    with storage.lock(f"{outcome.holder} (restore)") as guard:
        done = Quarantines(storage, outcome, guard).restore(wanted)
    invocation.show(lambda: restoration_json(done, gc), lambda: restoration_text(done, gc))


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@yes_option
@click.option("--force", is_flag=True, help="Free it though it is needed, or may be.")
@root_option
@with_invocation
def purge(invocation: Invocation, runs: tuple[str, ...], yes: bool, force: bool, root: Path | None) -> None:
    """Free what these runs, or all, hold for undo."""
    storage, outcome = invocation.storage_at(root), Outcome()
    with storage.lock(f"{outcome.holder} (purge)") as guard:
        quarantines = Quarantines(storage, outcome, guard)
        to_delete = quarantines.committed(runs)
        done = Purge(outcome, [journal.run for journal in to_delete])
        done.interrupted = [journal.run for journal in quarantines.journals if not journal.commit]
        if to_delete:
            done.images = [
                each for each in QuarantineContents(storage, quarantines.journals).images() if each.run in done.runs
            ]
            if not force:
                _check(invocation, storage, root, quarantines, to_delete)
            if not yes:
                click.echo(images_text(done.images), err=True)
                size = format_bytes(sum(journal.held_bytes() for journal in to_delete))
                confirm(f"Delete {format_count(len(done.images), 'image')} for good, and free {size}?")
                # Pushes and the cluster went on while the question stood.
                if not force:
                    _check(invocation, storage, root, quarantines, to_delete)
        quarantines.purge(to_delete)
        storage.housekeep(0, guard)
    invocation.show(lambda: purge_json(done), lambda: purge_text(done))
    click.get_current_context().exit(EXIT_DAMAGE if outcome.damage else 0)


def _check(
    invocation: Invocation, storage: Storage, root: Path | None, quarantines: Quarantines, to_delete: Sequence[Journal]
) -> None:
    usage: UsageSource = NoCluster(storage)
    has_cluster = storage.exists(records.CLUSTER)
    if has_cluster and root:
        log.warning("A cluster uses this store, and with --root Lowtide can't see whether it needs a held image")
    elif has_cluster:
        from lowtide_cleaner.cluster.usage import ClusterUsage

        usage = ClusterUsage(invocation.cluster, storage)
        usage.identify()
    read = partial(usage.read, held=held_tags(quarantines.journals))
    quarantines.refuse_if_needed(to_delete, read, lambda repositories: None if root else usage.doubt(repositories))
