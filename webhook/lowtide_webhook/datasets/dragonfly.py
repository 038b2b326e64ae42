"""Deciding what Dragonfly is to get, and to drop."""

from lowtide.config import DragonflyConfig
from lowtide.datasets.sources import repository_of
from lowtide.datasets.spec import Lifecycle, ToDragonfly
from lowtide.datasets.status import DragonflyStatus, Progress, Status
from lowtide.datasets.tasks import DRAGONFLY_SECRET, PULL_SECRET, Preheat, Purge
from lowtide.units import first_few, format_count, format_time
from lowtide_webhook.datasets.plan import Plan, Start, time_of
from lowtide_webhook.datasets.work import Kind, fingerprint


def decide_dragonfly(plan: Plan, wanted: ToDragonfly, status: Status, lifecycle: Lifecycle, may_start: bool) -> bool:
    """Returns whether Dragonfly has it all."""
    entry = status.dragonfly = status.dragonfly or DragonflyStatus()
    if not (config := plan.world.config.dragonfly):
        entry.message = "datasets.dragonfly is not set in Lowtide's config. Add it, or take `dragonfly` out here."
        return False
    entry.scope = wanted.scope
    images = needed_in_dragonfly(plan.name, status)
    _retire(plan, entry, config, but=images)
    name = Kind.PREHEAT.name_for(plan.name)
    revision = fingerprint(images, wanted.scope, config.model_dump(exclude={"token_secret", "purge_timeout"}))
    if (result := plan.take_result(entry, name, revision)) and not result.error:
        entry.peers = result.peers
        if result.repaired:
            plan.tell("Repaired", f"Preheated {format_count(result.repaired, 'image')} again in Dragonfly.")
    is_current = entry.revision == revision
    at = lifecycle.verify_after(time_of(entry.verified_at)) if is_current else 0.0
    if images and plan.is_due(entry, name, at) and may_start:
        task = Preheat(images=images, scope=wanted.scope, peers=entry.peers if is_current else 0)
        secrets = {DRAGONFLY_SECRET: config.token_secret, PULL_SECRET: plan.world.config.pull_secret}
        if plan.start(Start(name, Kind.PREHEAT, revision, task, secrets)):
            # Before the Job, so that even half a preheat is purged.
            entry.images = images
    return is_current


def needed_in_dragonfly(dataset: str, status: Status) -> list[str]:
    sources = status.sources if status.dragonfly and status.dragonfly.scope else ()
    return [f"{repository_of(dataset, each.name)}@{each.digest}" for each in sources if each.served]


def withdraw(plan: Plan, status: Status) -> None:
    """For a Dataset that is to have nothing in Dragonfly."""
    if (entry := status.dragonfly) and (config := plan.world.config.dragonfly):
        entry.scope = ""
        entry.forget_failures()
        _retire(plan, entry, config, but=[])
        if entry.retired:
            return
    status.dragonfly = None


def _retire(plan: Plan, entry: DragonflyStatus, config: DragonflyConfig, but: list[str]) -> None:
    """The status goes on naming what is retired, so runs leave its manifests until the purge has read them."""
    if not set(entry.images).issubset(but):
        entry.revision, entry.purge_by = "", format_time(plan.now + config.purge_timeout)
    known = dict.fromkeys([*entry.retired, *entry.images])
    entry.images, entry.retired = [each for each in but if each in known], [each for each in known if each not in but]
    progress, name, revision = entry.purge or Progress(), Kind.PURGE.name_for(plan.name), fingerprint(entry.retired)
    if entry.retired and plan.has_come(time_of(entry.purge_by)):
        text = f"Gave up purging {first_few(entry.retired)} from Dragonfly, whose own collector drops it in time."
        plan.tell("PurgeAbandoned", f"{text} {progress.message}".strip(), warning=True)
        entry.retired = []
    if not entry.retired or ((result := plan.take_result(progress, name, revision)) and not result.error):
        entry.retired, entry.purge, entry.purge_by = [], None, ""
        return
    entry.purge = progress
    # A preheat may be of what is retired, so it has to end first.
    if plan.is_due(progress, name, 0.0) and Kind.PREHEAT.name_for(plan.name) not in plan.work:
        secrets = {DRAGONFLY_SECRET: config.token_secret}
        plan.start(Start(name, Kind.PURGE, revision, Purge(images=entry.retired), secrets))
