"""`lowtide gc check`, `gc auto-cleanup` and `gc run`."""

import logging
import math
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from lowtide import defaults
from lowtide.errors import EXIT_DAMAGE, ConfigError
from lowtide_cleaner.cli.invocation import Duration, Invocation, common_options, confirm, with_invocation, yes_option
from lowtide_cleaner.cli.previews import look, preview_options, url_option
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.gc.ports import Barrier
from lowtide_cleaner.gc.preview import Preview, preview
from lowtide_cleaner.gc.run import Run
from lowtide_cleaner.gc.standalone import FixedRules, NoCluster, RunningRegistry, StoppedRegistry
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.planning.rules import delete_untagged as untagged_rule
from lowtide_cleaner.planning.rules import manage_nothing
from lowtide_cleaner.quarantine.forecast import forecast
from lowtide_cleaner.report import paragraphs
from lowtide_cleaner.report.runs import plan_json, plan_text, policies_json, policies_text
from lowtide_cleaner.runtime import interrupts
from lowtide_cleaner.storage import Storage, records
from lowtide_cleaner.storage.filesystem import FilesystemStorage

if TYPE_CHECKING:
    from lowtide_cleaner.registry.cache import DescriptorCache

log = logging.getLogger(__name__)

_allow_no_repositories = click.option(
    "--allow-no-repositories", is_flag=True, help="Go on though the storage holds blobs and no repository."
)


@click.group()
@common_options
def gc() -> None:
    """Show or collect the garbage."""


@gc.command()
@preview_options
@click.option("--html", type=Path, metavar="FILE", help="Also write a page of where the space is; - for stdout.")
@with_invocation
def check(invocation: Invocation, policies: tuple[str, ...], url: str | None, html: Path | None) -> None:
    """Print what a run would remove. Changes nothing."""
    found, storage = look(invocation, policies, url, plan=True)
    if html:
        from lowtide_cleaner.report.page import write_page

        write_page(html, found, storage)
        if str(html) == "-":
            _finish(found)
    _show(invocation, found)


@gc.command("auto-cleanup")
@click.option("--adopt", is_flag=True, help="Make this cluster the owner of a store that belongs to another.")
@click.option("--forget-kinds", is_flag=True, help="Accept that CRDs or clusters that runs read are gone for good.")
@click.option("--max-delete-percent", type=click.FloatRange(0, 100), metavar="N", help="Overrides the config's brake.")
@_allow_no_repositories
@with_invocation
def auto_cleanup(
    invocation: Invocation,
    adopt: bool,
    forget_kinds: bool,
    max_delete_percent: float | None,
    allow_no_repositories: bool,
) -> None:
    """Take the Lease, remove what the cluster does not use, and free the space."""
    from lowtide_cleaner.cli import wiring

    if max_delete_percent is not None:
        # It passes the range check, and would then pass the brake.
        if math.isnan(max_delete_percent):
            raise click.BadParameter("must be a number from 0 to 100", param_hint="--max-delete-percent")
        invocation.config = invocation.config.with_gc(max_delete_percent=max_delete_percent)
    options = replace(Options.of(invocation.config.gc), allow_no_repositories=allow_no_repositories)
    invocation.conclude(wiring.clean_up(invocation, options, adopt, forget_kinds))


@gc.command()
@click.option("--root", type=Path, metavar="DIR", help="The registry's root directory, which holds docker/.")
@click.option("--registry-config", type=Path, metavar="FILE", help="The registry's config file, in place of --root.")
@click.option("--offline", is_flag=True, help="The registry is stopped: no canary and no settling.")
@partial(url_option, help="The address of the running registry.")
@click.option("--delete-untagged", is_flag=True, help="Also remove manifests that no tag leads to.")
@click.option("--min-age", type=Duration(), help="Keep what is younger [default: 1h].")
@click.option("--settle", type=Duration(), help="How long to wait for racing pushes [default: 30s].")
@click.option("--dry-run", is_flag=True, help="Print the plan, and change nothing.")
@yes_option
@_allow_no_repositories
@with_invocation
def run(
    invocation: Invocation,
    root: Path | None,
    registry_config: Path | None,
    offline: bool,
    url: str | None,
    delete_untagged: bool,
    min_age: float | None,
    settle: float | None,
    dry_run: bool,
    yes: bool,
    allow_no_repositories: bool,
) -> None:
    """Collect without a cluster, in place of `registry garbage-collect`."""
    if offline == bool(url) and (url or not dry_run):
        raise click.UsageError("Give either --offline, if the registry is stopped, or --registry-url.")
    storage, cache = _storage(invocation, root, registry_config)
    options = Options.without_cluster(invocation.config.gc) if invocation.has_config else Options()
    options = replace(
        options,
        min_age=options.min_age if min_age is None else min_age,
        settle=options.settle if settle is None else settle,
        allow_no_repositories=allow_no_repositories,
    )
    usage, rules = NoCluster(storage), FixedRules(untagged_rule if delete_untagged else manage_nothing)
    if delete_untagged and storage.read(records.CLUSTER):
        log.warning("A cluster uses this store, and `gc run` can't see what it refers to by digest")

    def ask(plan: Plan) -> None:
        click.echo(plan_text(plan, forecast(storage, [], [], plan, options.undo_window, False)), err=True)
        confirm("Go ahead?")

    barrier = _running(invocation, url, cache) if url else StoppedRegistry(cache)
    if dry_run:
        _show(invocation, preview(storage, usage, rules, barrier.isolation, options))
    if offline and not (cache or registry_config):
        if storage.exists(records.REDIS):
            raise ConfigError(
                "This store's registry has its cache in Redis, which this run could not clear, so later pushes would "
                "skip layers that are gone. Give --registry-config, or a config with registry.redis. If it no longer "
                f"uses Redis, delete {storage.location}/{records.REDIS}."
            )
        log.info("If the registry has its cache in Redis, give --registry-config, or flush Redis before it starts")
    outcome = Outcome()
    with (
        interrupts.armed(invocation.config.gc.timeout if invocation.has_config else defaults.TIMEOUT),
        outcome.catching(),
    ):
        Run(storage, usage, rules, barrier, options, outcome, None if yes else ask).execute()
    invocation.notify(outcome, "without a cluster")
    invocation.conclude(outcome)


def _running(invocation: Invocation, url: str, cache: "DescriptorCache | None") -> Barrier:
    from lowtide_cleaner.registry.client import open_registry

    return RunningRegistry(replace(open_registry(invocation.config.registry, url), cache=cache))


def _storage(
    invocation: Invocation, root: Path | None, registry_config: Path | None
) -> "tuple[Storage, DescriptorCache | None]":
    """With the registry's cache in Redis, which outlives even its stop."""
    if root and not (registry_config or invocation.has_config):
        return FilesystemStorage(root), None
    if (root and registry_config) or not (root or registry_config or invocation.has_config):
        raise click.UsageError("Give either --root or --registry-config.")
    from lowtide.documents import read_bytes
    from lowtide_cleaner.registry.client import open_cache
    from lowtide_cleaner.registry.settings import Settings
    from lowtide_cleaner.storage.opening import open_storage

    cache = open_cache(invocation.config.registry)
    if not registry_config:
        return invocation.storage_at(root), cache
    settings = Settings.of(read_bytes(registry_config), str(registry_config), os.environ)
    return open_storage(settings.storage(), invocation.config.gc.lease_duration), cache or settings.open_cache()


def _show(invocation: Invocation, found: Preview) -> NoReturn:
    policies = {"policies": policies_json(found.policies)} if found.policies else {}
    texts = policies_text(found.policies), plan_text(found.plan, found.forecast, found.capacity, found.kept_by)
    invocation.show(lambda: plan_json(found) | policies, lambda: paragraphs(*texts))
    _finish(found)


def _finish(found: Preview) -> NoReturn:
    for warning in found.warnings:
        log.warning("%s", warning)
    click.get_current_context().exit(EXIT_DAMAGE if found.plan.damage else 0)
