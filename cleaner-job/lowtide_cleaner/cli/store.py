"""The store that a command works on: the config's, or the one at `--root`."""

from pathlib import Path

import click

from lowtide_cleaner.cli.invocation import Invocation
from lowtide_cleaner.storage import Storage
from lowtide_cleaner.storage.filesystem import FilesystemStorage

root_option = click.option(
    "--root", type=Path, metavar="DIR", help="The registry's root directory, in place of a config and a cluster."
)


def storage_at(invocation: Invocation, root: Path | None) -> Storage:
    if root:
        return FilesystemStorage(root)
    if not invocation.has_config:
        raise click.UsageError("Give --root or --config, or run this in the cluster with `lowtide job -- …`.")
    return invocation.storage
