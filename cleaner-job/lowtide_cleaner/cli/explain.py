"""`lowtide why`, `ls` and `du`, which all answer from one preview."""

import logging
from collections.abc import Callable
from typing import Any

import click

from lowtide.errors import ConfigError
from lowtide.units import format_bytes
from lowtide_cleaner.cli.invocation import Invocation, root_option, with_invocation
from lowtide_cleaner.cli.previews import look, preview_options
from lowtide_cleaner.explain.causes import Causes
from lowtide_cleaner.explain.listing import Listing
from lowtide_cleaner.explain.names import find, select
from lowtide_cleaner.explain.removed import find_removed
from lowtide_cleaner.explain.space import GROUPINGS, measure
from lowtide_cleaner.gc.outcome import command
from lowtide_cleaner.gc.preview import Preview
from lowtide_cleaner.report import paragraphs
from lowtide_cleaner.report.explain import (
    du_json,
    du_text,
    ls_json,
    ls_text,
    removed_json,
    removed_text,
    why_json,
    why_text,
)

log = logging.getLogger(__name__)

_repositories = click.argument("repositories", nargs=-1, metavar="[REPO]...")


def _tell(invocation: Invocation, found: Preview, data: Callable[[], dict[str, Any]], text: Callable[[], str]) -> None:
    warnings = list(found.warnings)
    if found.plan.damage:
        warnings.append("The store has damage, so sizes may be too small. `lowtide verify` names it.")
    if held := found.forecast.earlier:
        warnings.append(f"The quarantine holds {format_bytes(held)}. `{command('restore --list')}` shows what.")
    if not found.sees_cluster:
        warnings.append("Without a cluster, Lowtide can't see what uses an image, nor which rules apply.")
    invocation.show(lambda: data() | {"checkedCluster": found.sees_cluster, "warnings": warnings}, text)
    for warning in warnings:
        log.warning("%s", warning)


@click.command()
@click.argument("image")
@preview_options
@root_option
@with_invocation
def why(invocation: Invocation, image: str, **where: Any) -> None:
    """Say why an image stays or goes, or which run removed it. Changes nothing.

    IMAGE is REPO:TAG, REPO@DIGEST, a digest, or a repository for all its images. It may start with a host.
    """
    found, storage = look(invocation, **where)
    causes, unknown = Causes(found), None
    try:
        answers = [causes.explain(name) for name in find(causes, image)]
    except ConfigError as error:
        answers, unknown = [], error
    window = invocation.config.gc.undo_window if invocation.has_config else None
    removed = find_removed(storage, image, window) if found.forecast.earlier or not answers else []
    # Beside a stored image, only those matter that had its name and can still come back.
    removed = [each for each in removed if each.held_until or not answers]
    if unknown and not removed:
        hint = " If a run has removed it, `lowtide job -- why` names that run." if where["url"] else ""
        raise ConfigError(f"{unknown}{hint}")

    def text() -> str:
        stored = why_text(answers) if answers or not removed else ""
        return paragraphs(stored, removed_text(removed, command("restore")))

    _tell(invocation, found, lambda: why_json(answers) | removed_json(removed), text)


@click.command()
@_repositories
@preview_options
@root_option
@with_invocation
def ls(invocation: Invocation, repositories: tuple[str, ...], **where: Any) -> None:
    """List images, with their size and what a run would do. Changes nothing.

    REPO is a repository with all below it, or a glob.
    """
    found, storage = look(invocation, **where)
    chosen = select(found.inventory, repositories)
    images = [image for image in Listing(found, storage).images if image.repository in chosen]
    _tell(invocation, found, lambda: ls_json(images), lambda: ls_text(images))


@click.command()
@_repositories
@click.option("--by", type=click.Choice(list(GROUPINGS)), default="repository", show_default=True, help="The rows.")
@preview_options
@root_option
@with_invocation
def du(invocation: Invocation, repositories: tuple[str, ...], by: str, **where: Any) -> None:
    """Show where the space is, unique and shared. Changes nothing.

    REPO is a repository with all below it, or a glob.
    """
    found, storage = look(invocation, **where)
    chosen = select(found.inventory, repositories)
    space = measure(Listing(found, storage), by, chosen)
    _tell(invocation, found, lambda: du_json(space), lambda: du_text(space))
