"""`lowtide restore`."""

import logging
from pathlib import Path

import click

from lowtide.defaults import AUTO
from lowtide_cleaner.cli.invocation import Invocation, common_options, pass_invocation
from lowtide_cleaner.cli.store import root_option, storage_at
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.quarantine import expiry
from lowtide_cleaner.quarantine.contents import QuarantineContents
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.quarantine.quarantines import Quarantines
from lowtide_cleaner.report.quarantine import listing, listing_text, restoration_json, restoration_text

log = logging.getLogger(__name__)


@click.command()
@click.argument("wanted", nargs=-1, metavar="[RUN | [HOST/]REPO[:TAG] | [HOST/]REPO@DIGEST]...")
@click.option("--list", "only_list", is_flag=True, help="Show what is held, and change nothing.")
@root_option
@common_options
@pass_invocation
def restore(invocation: Invocation, wanted: tuple[str, ...], only_list: bool, root: Path | None) -> None:
    """Bring back images that a run holds for gc.undoWindow."""
    if only_list == bool(wanted):
        raise click.UsageError("Give either --list, or the runs or images to restore.")
    storage, outcome, gc = storage_at(invocation, root), Outcome(), invocation.config.gc
    if only_list:
        found = listing(QuarantineContents(storage, Journal.find_all(storage)), gc.undo_window)
        invocation.show(lambda: found, lambda: listing_text(found))
        if found["runs"] and gc.undo_window == AUTO and expiry.excess_of(storage, 0) > 0:
            log.warning("%s, so the next run frees the oldest of these before their time", expiry.TOO_FULL)
        return
    with storage.lock(f"{outcome.holder} (restore)") as guard:
        done = Quarantines(storage, outcome, guard).restore(wanted)
    invocation.show(lambda: restoration_json(done, gc), lambda: restoration_text(done, gc))
