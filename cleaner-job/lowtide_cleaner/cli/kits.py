"""`lowtide kits prune`."""

import logging
from collections.abc import Sequence
from typing import NoReturn

import click

from lowtide.errors import ConfigError, LowtideError, Reason
from lowtide.profiles import Kits, builtin_names, load_profiles
from lowtide.units import format_count
from lowtide_cleaner.cli import wiring
from lowtide_cleaner.cli.invocation import Invocation, common_options, confirm, tell_error, with_invocation, yes_option
from lowtide_cleaner.delete.deletion import Deletion
from lowtide_cleaner.gc.preflight import check_reachable
from lowtide_cleaner.kits.pruning import Pruning, stopped
from lowtide_cleaner.operate.install import NotInstalled
from lowtide_cleaner.registry.client import open_registry
from lowtide_cleaner.report.kits import Report

log = logging.getLogger(__name__)


@click.group()
@common_options
def kits() -> None:
    """Work on Camel K's IntegrationKits."""


@kits.command()
@click.option("--dry-run", is_flag=True, help="Print the tree, and change nothing.")
@yes_option
@click.option("--remove-images", is_flag=True, help="Also remove the deleted kits' images, unless they are in use.")
@with_invocation
def prune(invocation: Invocation, dry_run: bool, yes: bool, remove_images: bool) -> None:
    """Delete the platform kits that no Integration uses and that no kept kit descends from.

    It looks at all namespaces.
    """
    _locate(invocation)
    report = Report(
        [Pruning(invocation.kube, section, invocation.config.gc.min_age) for section in _sections(invocation)],
        dry_run,
        remove_images,
    )
    try:
        for pruning in report.prunings:
            if refusal := pruning.first.refusal():
                raise refusal
        if report.planned and not dry_run:
            _carry_out(invocation, report, yes)
    except LowtideError as error:
        report.error = error
    _conclude(invocation, report)


def _locate(invocation: Invocation) -> None:
    try:
        invocation.locate()
    except NotInstalled:
        if invocation.chosen_namespace:
            raise
        log.info("Lowtide is not installed in this cluster. Going on without its config")


def _sections(invocation: Invocation) -> list[Kits]:
    own = [profile.kits for profile in invocation.profiles if profile.kits]
    return own or [profile.kits for profile in load_profiles(builtin_names()) if profile.kits]


def _carry_out(invocation: Invocation, report: Report, yes: bool) -> None:
    if report.remove_images:
        _check_access(invocation, report.planned_images)
    if not yes:
        click.echo(report.tree_text(), err=True)
        report.tree_shown = True
        also = f" and up to {format_count(len(report.planned_images), 'image')}" if report.remove_images else ""
        confirm(f"Delete {format_count(report.planned, 'kit')}{also}?")
    for pruning in report.prunings:
        pruning.execute()
    if report.remove_images and report.images_left:
        _remove_images(invocation, report)


def _check_access(invocation: Invocation, images: Sequence[str]) -> None:
    """Before any kit goes, as only the kits say which images are theirs."""
    if not invocation.has_config:
        raise ConfigError(
            "--remove-images needs the registry's storage. "
            "Run `lowtide job -- kits prune --remove-images --yes`, or give --config."
        )
    wiring.preview_deletion(invocation, Deletion(images, skip=True), as_if_unused=True)
    check_reachable(open_registry(invocation.config.registry))


def _remove_images(invocation: Invocation, report: Report) -> None:
    deletion = Deletion(list(report.images_left), skip=True)
    report.run = outcome = wiring.delete_named(invocation, deletion)
    if outcome.error:
        raise outcome.error
    left = {name: str(why) for name, why in deletion.skipped.items() if why.reason != Reason.IMAGE_NOT_FOUND}
    report.still_stored = left | {image.name: f"{image.name} came into use." for image in outcome.spared}


def _conclude(invocation: Invocation, report: Report) -> NoReturn:
    if report.error:
        report.error = stopped(report.error, len(report.deleted))
        tell_error(report.error)
    invocation.show(report.json, report.text)
    click.get_current_context().exit(report.outcome.exit_code)
