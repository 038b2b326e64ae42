"""`lowtide purge`."""

from pathlib import Path

import click

from lowtide.errors import EXIT_DAMAGE
from lowtide.units import format_bytes, format_count
from lowtide_cleaner.cli.invocation import Invocation, common_options, confirm, pass_invocation
from lowtide_cleaner.cli.store import root_option, storage_at
from lowtide_cleaner.outcome import Outcome
from lowtide_cleaner.undo import reports
from lowtide_cleaner.undo.holdings import Image
from lowtide_cleaner.undo.purging import purge_runs


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("-y", "--yes", is_flag=True, help="Don't ask.")
@root_option
@common_options
@pass_invocation
def purge(invocation: Invocation, runs: tuple[str, ...], yes: bool, root: Path | None) -> None:
    """Free what these runs, or all, hold for undo."""

    def ask(images: list[Image], size: int) -> None:
        if not yes:
            click.echo(reports.images_text(images), err=True)
            confirm(f"Delete {format_count(len(images), 'image')} for good, and free {format_bytes(size)}?")

    done = purge_runs(storage_at(invocation, root), f"{Outcome().holder} (purge)", list(runs), ask)
    invocation.show(lambda: reports.purge_json(done), lambda: reports.purge_text(done))
    click.get_current_context().exit(EXIT_DAMAGE if done.damage else 0)
