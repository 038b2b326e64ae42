"""`lowtide why`, `ls` and `du`, which all answer from one preview."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lowtide.errors import ConfigError
from lowtide.units import format_bytes
from lowtide_cleaner.cli.invocation import Invocation, root_option, with_invocation
from lowtide_cleaner.explain.causes import Causes
from lowtide_cleaner.explain.listing import Listing
from lowtide_cleaner.explain.names import find, select
from lowtide_cleaner.explain.space import GROUPINGS, measure
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.gc.preview import Preview, preview
from lowtide_cleaner.gc.standalone import FixedRules, NoCluster
from lowtide_cleaner.planning.rules import manage_nothing
from lowtide_cleaner.report.explain import du_json, du_text, ls_json, ls_text, why_json, why_text
from lowtide_cleaner.storage import Isolation, Storage

log = logging.getLogger(__name__)

_repositories = click.argument("repositories", nargs=-1, metavar="[REPO]...")


def _look(invocation: Invocation, root: Path | None) -> tuple[Preview, Storage]:
    storage = invocation.storage_at(root)
    if root:
        options = Options.of(invocation.config.gc) if invocation.has_config else Options()
        found = preview(storage, NoCluster(storage), FixedRules(manage_nothing), Isolation.STOPPED, options)
        found.sees_cluster = False
        return found, storage
    from lowtide_cleaner.cli import wiring

    return wiring.check_cluster(invocation), storage


def _tell(invocation: Invocation, found: Preview, data: Callable[[], dict[str, Any]], text: Callable[[], str]) -> None:
    warnings = list(found.warnings)
    if found.plan.damage:
        warnings.append("The store has damage, so sizes may be too small. `lowtide verify` names it.")
    if held := found.forecast.earlier:
        warnings.append(f"Another {format_bytes(held)} is held in quarantine. `lowtide restore --list` shows it.")
    if not found.sees_cluster:
        warnings.append("Without a cluster, Lowtide can't see what uses an image, nor which rules apply.")
    invocation.show(lambda: data() | {"checkedCluster": found.sees_cluster, "warnings": warnings}, text)
    for warning in warnings:
        log.warning("%s", warning)


@click.command()
@click.argument("image")
@root_option
@with_invocation
def why(invocation: Invocation, image: str, root: Path | None) -> None:
    """Say why an image stays or goes. Changes nothing.

    IMAGE is REPO:TAG, REPO@DIGEST, a digest, or a repository for all its images. It may start with a host.
    """
    found, _ = _look(invocation, root)
    causes = Causes(found)
    try:
        answers = [causes.explain(name) for name in find(causes, image)]
    except ConfigError as error:
        if not found.forecast.earlier:
            raise
        raise ConfigError(f"{error} If a run has removed it, `lowtide restore --list` may still show it.") from None
    _tell(invocation, found, lambda: why_json(answers), lambda: why_text(answers))


@click.command()
@_repositories
@root_option
@with_invocation
def ls(invocation: Invocation, repositories: tuple[str, ...], root: Path | None) -> None:
    """List images, with their size and what a run would do. Changes nothing.

    REPO is a repository with all below it, or a glob.
    """
    found, storage = _look(invocation, root)
    chosen = select(found.inventory, repositories)
    images = [image for image in Listing(found, storage).images if image.repository in chosen]
    _tell(invocation, found, lambda: ls_json(images), lambda: ls_text(images))


@click.command()
@_repositories
@click.option("--by", type=click.Choice(list(GROUPINGS)), default="repository", show_default=True, help="The rows.")
@root_option
@with_invocation
def du(invocation: Invocation, repositories: tuple[str, ...], by: str, root: Path | None) -> None:
    """Show where the space is, unique and shared. Changes nothing.

    REPO is a repository with all below it, or a glob.
    """
    found, storage = _look(invocation, root)
    chosen = select(found.inventory, repositories)
    space = measure(Listing(found, storage), by, chosen)
    _tell(invocation, found, lambda: du_json(space), lambda: du_text(space))
