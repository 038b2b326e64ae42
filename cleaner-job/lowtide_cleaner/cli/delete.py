"""`lowtide delete`."""

import logging
from collections.abc import Sequence
from typing import NoReturn

import click

from lowtide.errors import LowtideError, Reason, Refused
from lowtide.units import first_few, format_count
from lowtide_cleaner.cli import wiring
from lowtide_cleaner.cli.invocation import Invocation, confirm, with_invocation, yes_option
from lowtide_cleaner.delete.deletion import Deletion
from lowtide_cleaner.gc.preview import Preview
from lowtide_cleaner.report.runs import candidates_text, forecast_text, plan_json

log = logging.getLogger(__name__)

force_option = click.option(
    "--force", is_flag=True, help="Remove an image though it is in use or has lowtide.dev/keep."
)


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="IMAGE...")
@force_option
@yes_option
@click.option("--dry-run", is_flag=True, help="Print what would go, and change nothing.")
@with_invocation
def delete(invocation: Invocation, names: tuple[str, ...], force: bool, yes: bool, dry_run: bool) -> None:
    """Remove the named images, and free what only they need.

    An IMAGE is [HOST/]REPO:TAG, or [HOST/]REPO@DIGEST for a manifest with all its tags.
    """
    ask_and_delete(invocation, names, force, yes, dry_run)


def ask_and_delete(
    invocation: Invocation, names: Sequence[str], force: bool, yes: bool, dry_run: bool = False
) -> NoReturn:
    deletion = Deletion(names, force)
    found = wiring.preview_deletion(invocation, deletion)
    found.warnings += deletion.forced.values()
    for warning in found.warnings:
        log.warning("%s", warning)
    text = _describe(found)
    if dry_run:
        invocation.show(lambda: plan_json(found), lambda: text)
        click.get_current_context().exit()
    if not yes:
        click.echo(text, err=True)
        confirm("Delete?")
        deletion.shown = set(found.plan.items)
    outcome = wiring.delete_named(invocation, deletion)
    if outcome.spared and not outcome.error:
        spared = f"Came into use or was pushed again, and so stays: {first_few(tuple(i.name for i in outcome.spared))}."
        outcome.error = (
            LowtideError(f"{outcome.message} {spared}") if outcome.removed else Refused(Reason.IMAGE_CHANGED, spared)
        )
    invocation.conclude(outcome)


def _describe(found: Preview) -> str:
    plan, ahead = found.plan, found.forecast
    total = f"This would remove {format_count(len(plan.candidates), 'image')}, {forecast_text(plan, ahead)}"
    return f"{candidates_text(plan.candidates)}\n\n{total}" + ("" if ahead.seconds else " It cannot be undone.")
