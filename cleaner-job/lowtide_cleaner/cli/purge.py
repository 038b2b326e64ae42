"""`lowtide purge`."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from lowtide.errors import EXIT_DAMAGE
from lowtide.units import format_bytes, format_count
from lowtide_cleaner.cli.invocation import Invocation, common_options, confirm, pass_invocation
from lowtide_cleaner.cli.store import root_option, storage_at
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.ports import UsageSource
from lowtide_cleaner.gc.standalone import NoCluster
from lowtide_cleaner.quarantine.contents import QuarantineContents
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.quarantine.needs import held_tags
from lowtide_cleaner.quarantine.quarantines import Quarantines
from lowtide_cleaner.report.quarantine import Purge, images_text, purge_json, purge_text
from lowtide_cleaner.storage import Storage, records

log = logging.getLogger(__name__)


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("-y", "--yes", is_flag=True, help="Don't ask.")
@click.option("--force", is_flag=True, help="Free it though it is needed, or may be.")
@root_option
@common_options
@pass_invocation
def purge(invocation: Invocation, runs: tuple[str, ...], yes: bool, force: bool, root: Path | None) -> None:
    """Free what these runs, or all, hold for undo."""
    storage, outcome = storage_at(invocation, root), Outcome()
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
