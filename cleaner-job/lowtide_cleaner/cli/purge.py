"""`lowtide purge`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import click

from lowtide.errors import EXIT_DAMAGE
from lowtide.units import format_bytes, format_count
from lowtide_cleaner.cli.invocation import Invocation, common_options, confirm, pass_invocation
from lowtide_cleaner.cli.store import root_option, storage_at
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.ports import Surroundings
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.planning.rules import manage_nothing
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.quarantine.contents import QuarantineContents
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.quarantine.needs import held_tags
from lowtide_cleaner.quarantine.quarantines import Doubt, Quarantines, no_doubt
from lowtide_cleaner.report import quarantine as reports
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
        done = reports.Purge(outcome, [journal.run for journal in to_delete])
        done.interrupted = [journal.run for journal in quarantines.journals if not journal.commit]
        if to_delete:
            done.images = [
                each for each in QuarantineContents(storage, quarantines.journals).images() if each.run in done.runs
            ]
            if not force:
                _check(invocation, storage, root, quarantines, to_delete)
            if not yes:
                click.echo(reports.images_text(done.images), err=True)
                size = format_bytes(sum(journal.held_bytes() for journal in to_delete))
                confirm(f"Delete {format_count(len(done.images), 'image')} for good, and free {size}?")
                # Pushes and the cluster went on while the question stood.
                if not force:
                    _check(invocation, storage, root, quarantines, to_delete)
        quarantines.purge(to_delete)
        storage.housekeep(0, guard)
    invocation.show(lambda: reports.purge_json(done), lambda: reports.purge_text(done))
    click.get_current_context().exit(EXIT_DAMAGE if outcome.damage else 0)


def _check(
    invocation: Invocation, storage: Storage, root: Path | None, quarantines: Quarantines, to_delete: Sequence[Journal]
) -> None:
    view = Surroundings(manage_nothing)

    def read_usage(inventory: Inventory) -> Usage:
        view.read_usage(inventory, held_tags(quarantines.journals))
        return view.usage

    doubt: Doubt = no_doubt
    if storage.exists(records.CLUSTER):
        if root:
            log.warning("A cluster uses this store, and with --root Lowtide can't see whether it needs a held image")
        else:
            from lowtide_cleaner.cluster.usage import ClusterView

            view = ClusterView(invocation.cluster)
            view.identify(storage)
            doubt = view.doubt_of_use
    quarantines.refuse_if_needed(to_delete, read_usage, doubt)
