"""`lowtide uninstall`."""

from collections.abc import Iterator
from pathlib import Path

import click

from lowtide import logs, names
from lowtide.errors import ConfigError
from lowtide.resources import LEASES
from lowtide_cleaner.cli.invocation import Duration, Invocation, with_invocation
from lowtide_cleaner.operate import install
from lowtide_cleaner.operate.steps import Skipped, Step, attempt
from lowtide_cleaner.operate.uninstall import Uninstall
from lowtide_cleaner.operate.uninstall_storage import clear_storage
from lowtide_cleaner.runtime import interrupts
from lowtide_cleaner.storage.filesystem import FilesystemStorage

# The cleaner's grace period, and a little more.
_WAIT_SECONDS = 150.0
_ELSEWHERE = (
    "To roll back an unfinished run and remove lowtide/, apply the overlay's uninstall/ folder, or install and "
    "uninstall the chart again, or run `lowtide uninstall --local --root DIR` where the volume is mounted."
)


@click.command()
@click.option("--local", is_flag=True, help="Do only the storage part, without Kubernetes.")
@click.option("--resume-only", is_flag=True, help="Only bring the registry back, and resume postponed work.")
@click.option("--root", type=Path, metavar="DIR", help="The registry's root directory, in place of the config's.")
@click.option("--wait", type=Duration(), help="How long to wait for Pods that are ending [default: 150s].")
@with_invocation
def uninstall(invocation: Invocation, local: bool, resume_only: bool, root: Path | None, wait: float | None) -> None:
    """Remove what is left once the install is deleted."""
    if local and not (root or invocation.has_config):
        raise click.UsageError("With --local, give --root or --config.")
    if resume_only and (local or root):
        raise click.UsageError("--resume-only leaves the storage alone, so it goes with neither --local nor --root.")
    wait = _WAIT_SECONDS if wait is None else wait
    if resume_only:
        steps, well = _in_cluster(invocation, wait).resume(), "Nothing waits for Lowtide any more."
    else:
        steps = _steps(invocation, local, root, wait)
        well = "The storage is clear of Lowtide." if local else "Lowtide's markers and files are gone."
    with interrupts.armed(0):
        invocation.report(steps, well, "Still to do:", "It is safe to run again. Failed:")


def _steps(invocation: Invocation, local: bool, root: Path | None, wait: float) -> Iterator[Step]:
    if root or local:
        storage = FilesystemStorage(root) if root else invocation.storage

    def clear() -> str:
        if root or local:
            return clear_storage(storage, wait)
        if not invocation.has_config or not invocation.config.registry.storage:
            raise Skipped(f"The registry's volume is not here. {_ELSEWHERE}")
        try:
            return clear_storage(invocation.storage, wait)
        except ConfigError as error:
            if logs.in_pod():
                raise
            raise Skipped(f"{error} {_ELSEWHERE}") from None

    if local:
        yield attempt("storage", clear)
        return
    yield from _in_cluster(invocation, wait).steps(clear)


def _in_cluster(invocation: Invocation, wait: float) -> Uninstall:
    _locate(invocation)
    return Uninstall(invocation.kube, invocation.config, invocation.all_profiles(), wait)


def _locate(invocation: Invocation) -> None:
    """The CronJob is usually gone by now, but a Lease stays wherever a run or a window has been."""
    try:
        invocation.locate()
    except install.NotInstalled:
        if invocation.chosen_namespace:
            return
        try:
            lease = install.the_one(invocation.kube, LEASES, names.LEASE, everywhere=True)
        except install.NotInstalled:
            raise ConfigError(
                f"Found neither Lowtide's CronJob nor its Lease at {invocation.kube.host}. "
                "Check --context, or name the namespace that it was in with -n."
            ) from None
        invocation.kube.namespace = lease["metadata"]["namespace"]
