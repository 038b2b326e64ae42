"""`lowtide restore`."""

from pathlib import Path

import click

from lowtide import defaults
from lowtide_cleaner.cli.invocation import Invocation, common_options, pass_invocation
from lowtide_cleaner.cli.store import root_option, storage_at
from lowtide_cleaner.outcome import Outcome
from lowtide_cleaner.undo import reports
from lowtide_cleaner.undo.holdings import Holdings
from lowtide_cleaner.undo.restoring import restore_images


@click.command()
@click.argument("wanted", nargs=-1, metavar="[RUN | REPO[:TAG] | REPO@DIGEST]...")
@click.option("--list", "only_list", is_flag=True, help="Show what is held, and change nothing.")
@root_option
@common_options
@pass_invocation
def restore(invocation: Invocation, wanted: tuple[str, ...], only_list: bool, root: Path | None) -> None:
    """Bring back images that a run holds for gc.undoWindow."""
    if only_list == bool(wanted):
        raise click.UsageError("Give either --list, or the runs or images to restore.")
    storage = storage_at(invocation, root)
    if only_list:
        found = reports.listing(Holdings(storage))
        invocation.show(lambda: found, lambda: reports.listing_text(found))
        return
    min_age = invocation.config.gc.min_age if invocation.has_config else defaults.MIN_AGE
    done = restore_images(storage, f"{Outcome().holder} (restore)", list(wanted))
    invocation.show(lambda: reports.restoration_json(done, min_age), lambda: reports.restoration_text(done, min_age))
