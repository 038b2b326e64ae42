"""`lowtide verify`."""

from functools import partial
from pathlib import Path

import click

from lowtide.errors import EXIT_DAMAGE
from lowtide_cleaner.cli.invocation import Invocation, root_option, with_invocation
from lowtide_cleaner.report.verify import findings_json, findings_text
from lowtide_cleaner.verify.check import ReadCluster, Verification, no_cluster


@click.command()
@click.argument("repositories", nargs=-1, metavar="[REPO]...")
@click.option("--deep", is_flag=True, help="Also read every layer, and compare it with its digest.")
@root_option
@with_invocation
def verify(invocation: Invocation, repositories: tuple[str, ...], deep: bool, root: Path | None) -> None:
    """Check that every tagged or used image is whole. Changes nothing."""
    storage = invocation.storage_at(root)
    read: ReadCluster = no_cluster
    if not root:
        from lowtide_cleaner.verify.expectations import read_cluster

        read = partial(read_cluster, invocation.cluster)
    found = Verification(storage, read, repositories, deep).execute()
    invocation.show(lambda: findings_json(found, not root), lambda: findings_text(found, not root))
    click.get_current_context().exit(EXIT_DAMAGE if found.is_damaged else 0)
