"""`lowtide du`."""

from pathlib import Path

import click

from lowtide_cleaner.cli.asking import look, repositories_argument, tell
from lowtide_cleaner.cli.invocation import Invocation, common_options, pass_invocation
from lowtide_cleaner.cli.store import root_option
from lowtide_cleaner.explain.listing import Listing
from lowtide_cleaner.explain.names import select
from lowtide_cleaner.explain.space import GROUPINGS, measure
from lowtide_cleaner.report.explain import du_json, du_text


@click.command()
@repositories_argument
@click.option("--by", type=click.Choice(list(GROUPINGS)), default="repository", show_default=True, help="The rows.")
@root_option
@common_options
@pass_invocation
def du(invocation: Invocation, repositories: tuple[str, ...], by: str, root: Path | None) -> None:
    """Show where the space is, unique and shared. Changes nothing.

    REPO is a repository with all below it, or a glob.
    """
    found, storage = look(invocation, root)
    chosen = select(found.inventory, repositories)
    space = measure(Listing(found, storage), by, chosen)
    tell(invocation, found, lambda: du_json(space), lambda: du_text(space))
