"""`dvcr-cleaner`: the commands and flags that Deckhouse's admins know, on Lowtide's engine."""

from collections.abc import Callable
from typing import Any

import click

from lowtide.errors import Reason, Refused
from lowtide.units import format_bytes
from lowtide_cleaner import cli
from lowtide_cleaner.cli import gc as lowtide_gc
from lowtide_cleaner.cli import wiring
from lowtide_cleaner.cli.delete import ask_and_delete, force_option
from lowtide_cleaner.cli.invocation import Duration, Group, Invocation, common_options, pass_invocation, yes_option
from lowtide_cleaner.explain.listing import ListedImage, Listing
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.report import table
from lowtide_cleaner.report.explain import ls_json

_KINDS = {"cvi": "ClusterVirtualImage", "vi": "VirtualImage"}
Command = Callable[..., Any]


def _options(command: Command) -> Command:
    """Here `-n` is the images' namespace. Lowtide's own comes from the config."""
    return common_options(pass_invocation(command), namespace=False)


def _selecting(command: Command) -> Command:
    for decorate in (
        click.option("-n", "--namespace", metavar="NAME", default="default", help="Of the vi [default: default]."),
        click.option("--all", "every", is_flag=True, help="Every image of the kind; for vi, in the namespace."),
        click.argument("name", required=False),
        click.argument("kind", type=click.Choice(list(_KINDS))),
    ):
        command = decorate(command)
    return command


@click.group("dvcr-cleaner", cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lowtide")
@_options
def main(invocation: Invocation) -> None:
    """Lists and removes the images of Deckhouse virtualization. The deckhouse profile is always on."""
    invocation.extra_profiles = ("deckhouse",)
    click.get_current_context().invoke(cli.main)


@main.command()
@_selecting
@click.option("-A", "--all-namespaces", is_flag=True, help="The vi of every namespace.")
@_options
def ls(invocation: Invocation, kind: str, name: str | None, every: bool, namespace: str, all_namespaces: bool) -> None:
    """List the stored images of ClusterVirtualImages or VirtualImages."""
    if name and every:
        raise click.UsageError("Give either a name or --all.")
    found = _images(invocation, kind, name, None if all_namespaces else namespace)
    invocation.show(lambda: ls_json(found), lambda: _table(found))


@main.command()
@_selecting
@force_option
@yes_option
@_options
def delete(
    invocation: Invocation, kind: str, name: str | None, every: bool, namespace: str, force: bool, yes: bool
) -> None:
    """Remove stored images, as `lowtide delete` does. The cluster's objects stay."""
    if name == "" or bool(name) == every:
        raise click.UsageError("Give either a name or --all.")
    if found := _images(invocation, kind, name, namespace):
        ask_and_delete(invocation, [image.name for image in found], force, yes)
    invocation.conclude(Outcome())


@main.group()
@_options
def gc(invocation: Invocation) -> None:
    """Show or collect the garbage."""


@gc.command()
@_options
def check(invocation: Invocation) -> None:
    """Print the storage's use, and what auto-cleanup would remove."""
    click.get_current_context().invoke(lowtide_gc.check)


@gc.command("auto-cleanup")
@click.option("--garbage-collection-timeout", "timeout", type=Duration(), help="Overrides the config's gc.timeout.")
@_options
def auto_cleanup(invocation: Invocation, timeout: float | None) -> None:
    """Remove the images that the cluster does not use, and free the space."""
    if timeout is not None:
        if timeout < 1:
            raise click.BadParameter("must be at least 1s", param_hint="--garbage-collection-timeout")
        invocation.config = invocation.config.with_gc(timeout=timeout)
    click.get_current_context().invoke(lowtide_gc.auto_cleanup)


@gc.command()
@_options
def run(invocation: Invocation) -> None:
    """Free what no tag leads to. Every tagged image stays."""
    invocation.conclude(wiring.delete_untagged(invocation))


def _images(invocation: Invocation, kind: str, name: str | None, namespace: str | None) -> list[ListedImage]:
    """By owner and not by repository, as the platform cuts long names short. Signatures follow their images."""
    storage, namespace = invocation.storage, namespace if kind == "vi" else None
    found = [
        image
        for image in Listing(wiring.check_cluster(invocation), storage).images
        if (owner := image.owner)
        and owner.kind == _KINDS[kind]
        and namespace in (None, owner.namespace)
        and name in (None, owner.name)
        and not image.is_referrer
    ]
    if name and not found:
        where = f" in the namespace {namespace}" if namespace else ""
        raise Refused(
            Reason.IMAGE_NOT_FOUND, f"No {kind} {name} has an image{where}. `dvcr-cleaner ls {kind}` shows which do."
        )
    return found


def _table(images: list[ListedImage]) -> str:
    rows = [
        (
            image.owner.namespace or "-",
            image.owner.name,
            image.name,
            format_bytes(image.bytes),
            "goes" if image.goes else "stays",
        )
        for image in images
        if image.owner
    ]
    return table(("NAMESPACE", "NAME", "IMAGE", "SIZE", "CLEANUP"), rows) if rows else "No images."
