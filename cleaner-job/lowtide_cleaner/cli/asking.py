"""What `why`, `ls` and `du` share: the preview that they read, and the caveats of their answer."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lowtide.units import format_bytes
from lowtide_cleaner.cli.invocation import Invocation
from lowtide_cleaner.cli.store import storage_at
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.gc.preview import Preview, preview
from lowtide_cleaner.gc.standalone import FixedRules, NoCluster
from lowtide_cleaner.planning.rules import manage_nothing
from lowtide_cleaner.storage import Isolation, Storage

log = logging.getLogger(__name__)

repositories_argument = click.argument("repositories", nargs=-1, metavar="[REPO]...")


def look(invocation: Invocation, root: Path | None) -> tuple[Preview, Storage]:
    storage = storage_at(invocation, root)
    if root:
        options = Options.of(invocation.config.gc) if invocation.has_config else Options()
        found = preview(storage, NoCluster(storage), FixedRules(manage_nothing), Isolation.STOPPED, options)
        found.sees_cluster = False
        return found, storage
    from lowtide_cleaner.cli import wiring

    return wiring.check_cluster(invocation), storage


def tell(invocation: Invocation, found: Preview, data: Callable[[], dict[str, Any]], text: Callable[[], str]) -> None:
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
