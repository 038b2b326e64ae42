"""`lowtide ls`."""

from pathlib import Path

import click

from lowtide_cleaner.cli.asking import look, repositories_argument, tell
from lowtide_cleaner.cli.invocation import Invocation, common_options, pass_invocation
from lowtide_cleaner.cli.store import root_option
from lowtide_cleaner.explain.listing import list_images
from lowtide_cleaner.explain.names import select
from lowtide_cleaner.report.explain import ls_json, ls_text


@click.command()
@repositories_argument
@root_option
@common_options
@pass_invocation
def ls(invocation: Invocation, repositories: tuple[str, ...], root: Path | None) -> None:
    """List images, with their size and what a run would do. Changes nothing.

    REPO is a repository with all below it, or a glob.
    """
    found, storage = look(invocation, root)
    chosen = select(found.inventory, repositories)
    images = [image for image in list_images(found, storage) if image.repository in chosen]
    tell(invocation, found, lambda: ls_json(images), lambda: ls_text(images))
