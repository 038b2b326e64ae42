"""What `gc check`, `why`, `ls` and `du` share: their options, and which preview those choose."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lowtide import logs
from lowtide.urls import registry_url
from lowtide_cleaner.cli.invocation import Invocation
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.gc.preview import Preview, preview
from lowtide_cleaner.gc.standalone import FixedRules, NoCluster
from lowtide_cleaner.planning.rules import manage_nothing
from lowtide_cleaner.storage import Isolation, Storage


def url_option(command: Callable[..., Any], help: str, name: str = "url") -> Callable[..., Any]:
    def check(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
        try:
            return None if value is None else registry_url(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return click.option("--registry-url", name, metavar="URL", callback=check, help=help)(command)


def preview_options(command: Callable[..., Any]) -> Callable[..., Any]:
    command = url_option(command, "Read through the registry's API, from anywhere and with nothing installed.")
    help = "Plan as if these policies were applied."
    return click.option("--policy", "policies", multiple=True, metavar="FILE", help=help)(command)


def look(
    invocation: Invocation, policies: tuple[str, ...], url: str | None, root: Path | None = None, plan: bool = False
) -> tuple[Preview, Storage]:
    """A `plan` has no meaning without a cluster, and also sums up what each kind keeps."""
    if root and (url or policies):
        raise click.UsageError("--root looks without a cluster, so it goes with neither --registry-url nor --policy.")
    if root:
        return _without_cluster(invocation, invocation.storage_at(root))
    from lowtide.kube import has_kubeconfig
    from lowtide.policies import policies_in, read_policy_file
    from lowtide_cleaner.cli import wiring

    objects = []
    for policy in policies:
        # `lowtide job` brings each object of a workstation's file along, in place of the file's name.
        is_sent = logs.in_one_off_job() and policy.startswith("{")
        objects += [json.loads(policy)] if is_sent else read_policy_file(Path(policy))
    if not url:
        storage = invocation.storage_at(None, "--registry-url" if plan else "--registry-url, --root")
        return wiring.check_cluster(invocation, policies_in(invocation.kube.namespace, objects), plan), storage
    view = wiring.open_view(invocation, url)
    if plan or policies or invocation.context or has_kubeconfig():
        found = wiring.check_view(invocation, view, objects, plan)
    else:
        found, _ = _without_cluster(invocation, view)
    found.warnings[:0] = view.warnings
    return found, view


def _without_cluster(invocation: Invocation, storage: Storage) -> tuple[Preview, Storage]:
    options = Options.of(invocation.config.gc) if invocation.has_config else Options()
    found = preview(storage, NoCluster(storage), FixedRules(manage_nothing), Isolation.STOPPED, options)
    found.sees_cluster = False
    return found, storage
