"""What to do for one Dataset: a pure function of the object, the policies, what is observed and the time."""

from collections.abc import Mapping, Sequence

from lowtide import names, postponement
from lowtide.datasets.spec import DatasetSpec, Lifecycle, dataset_of, selecting
from lowtide.datasets.status import Phase, SourceStatus, State, Status
from lowtide.errors import ConfigError
from lowtide.resources import Object
from lowtide.units import first_few, format_bytes, format_time, parse_time
from lowtide_webhook.datasets.conditions import conclude, problems_in, show_postponed
from lowtide_webhook.datasets.dragonfly import decide_dragonfly, withdraw
from lowtide_webhook.datasets.nodes import decide_nodes
from lowtide_webhook.datasets.plan import Decision, Plan, World
from lowtide_webhook.datasets.sources import decide_source, let_go, revision_of
from lowtide_webhook.datasets.work import Kind, Work


def decide(dataset: Object, world: World, work: Sequence[Work], free: Mapping[Kind, int], now: float) -> Decision:
    meta, status = dataset["metadata"], Status.of(dataset)
    others_until = [until for key, until in postponement.claims(dataset).items() if key != world.namespace]
    plan = Plan(meta["name"], world, work, free, now, bool(world.window) or any(until > now for until in others_until))
    for until in others_until:
        plan.has_come(until)
    _take_changes(meta, status)

    if meta.get("deletionTimestamp"):
        _purge(plan, status)
        plan.decision.has_finalizer = bool(work or status.dragonfly)
        conclude(plan, status, Phase.TERMINATING, False, "It is being purged.", list(problems_in(status)))
        return plan.finish(status)
    try:
        spec = dataset_of(dataset)
    except ConfigError as error:
        conclude(plan, status, Phase.FAILED, False, str(error), [str(error)])
        return plan.finish(status)

    lifecycle, problems = _lifecycle(dataset, spec, world, status)
    expiry = lifecycle.expiry(parse_time(meta["creationTimestamp"]))
    status.expires_at = "" if expiry is None or problems else format_time(expiry)
    # While its policy is invalid, a Dataset neither expires nor comes back.
    if not (status.phase == Phase.EXPIRED if problems else plan.has_come(expiry)):
        _provide(plan, dataset, spec, lifecycle, status, problems)
    elif status.purged or (not problems and lifecycle.expire_action == "Purge"):
        _purge(plan, status)
        message = "Its ttl has passed, so it is purged. Raise the ttl to have it back."
        conclude(plan, status, Phase.EXPIRED, False, message, [*problems, *problems_in(status)])
    else:
        _drop_removed(plan, spec, status)
        is_whole = not _sum_up(spec, status)
        message = "Its ttl has passed. What it has stays in the registry, and is no longer refreshed or verified."
        conclude(plan, status, Phase.EXPIRED, is_whole, message, problems)
    return plan.finish(status)


def _take_changes(meta: Object, status: Status) -> None:
    """After an edit, or a request to refresh, nothing waits out its back-off."""
    request = (meta.get("annotations") or {}).get(names.REFRESH_ANNOTATION, "")[:100]
    is_asked = request not in ("", status.refresh_request)
    if is_asked or meta["generation"] != status.observed_generation:
        for progress in (*status.sources, *status.nodes, *filter(None, [status.dragonfly])):
            progress.forget_failures()
            if is_asked:
                progress.verified_at = ""
    for entry in status.sources if is_asked else ():
        entry.refreshed_at = ""
    status.observed_generation, status.refresh_request = meta["generation"], request


def _lifecycle(dataset: Object, spec: DatasetSpec, world: World, status: Status) -> tuple[Lifecycle, list[str]]:
    """The one in force, and what is wrong with the policy."""
    policy = next(iter(selecting(world.policies, dataset)), None)
    lifecycle = spec.lifecycle.over(policy.lifecycle) if policy else spec.lifecycle
    # Only a stated Purge replaces Retain, so that deleting a policy costs no data.
    if status.lifecycle.get("expireAction") == "Retain":
        lifecycle = lifecycle.over(Lifecycle.model_validate({"expireAction": "Retain"}))
    status.lifecycle = lifecycle.model_dump(by_alias=True) | ({"policy": policy.name} if policy else {})
    return lifecycle, [policy.problem] if policy and policy.problem else []


def _purge(plan: Plan, status: Status) -> None:
    for entry in status.sources:
        let_go(plan, entry)
    status.purged, status.sources, status.nodes = True, [], []
    status.sources_ready = status.nodes_ready = status.size = ""
    withdraw(plan, status)


def _drop_removed(plan: Plan, spec: DatasetSpec, status: Status) -> None:
    stated = {source.name for source in spec.sources}
    for entry in status.sources:
        if entry.name not in stated:
            let_go(plan, entry)
    status.sources = [entry for entry in status.sources if entry.name in stated]


def _sum_up(spec: DatasetSpec, status: Status) -> list[str]:
    """Notes the count and the size of the sources that are at hand, and returns the names of the others."""
    at_hand = {(entry.name, entry.revision) for entry in status.sources if not entry.damaged}
    lacking = [source.name for source in spec.sources if (source.name, revision_of(source)) not in at_hand]
    status.sources_ready = f"{len(spec.sources) - len(lacking)}/{len(spec.sources)}"
    status.size = format_bytes(size) if (size := status.served_bytes) else ""
    return lacking


def _provide(
    plan: Plan, dataset: Object, spec: DatasetSpec, lifecycle: Lifecycle, status: Status, problems: list[str]
) -> None:
    _drop_removed(plan, spec, status)
    known, status.purged = {entry.name: entry for entry in status.sources}, False
    status.sources = [known.get(each.name) or SourceStatus(name=each.name) for each in spec.sources]

    for source, entry in zip(spec.sources, status.sources, strict=True):
        decide_source(plan, source, entry, lifecycle)
    waiting = [f"the source {name}" for name in _sum_up(spec, status)]
    waiting += _distribute(plan, spec, lifecycle, status)

    problems = [*problems, *problems_in(status)]
    is_running = any(plan.running(kind) for kind in Kind)
    if any(entry.damaged or (entry.message and not entry.served) for entry in status.sources):
        phase = Phase.FAILED
    elif problems:
        phase = Phase.DEGRADED
    elif waiting:
        phase = Phase.PROVISIONING if is_running or status.size else Phase.PENDING
    else:
        phase = Phase.READY
    stored = status.condition("Ready")
    message = f"Waiting for {first_few(waiting)}." if waiting else "All its sources are at hand."
    if status.nodes_ready == "0/0":
        message += " No Ready node matches its selector."
    conclude(plan, status, phase, not waiting, problems[0] if phase is Phase.FAILED else message, problems)
    is_held = postponement.annotation(dataset) is not None or not is_running
    if plan.is_postponed and is_held and phase in (Phase.PENDING, Phase.PROVISIONING):
        show_postponed(plan, status, stored)


def _distribute(plan: Plan, spec: DatasetSpec, lifecycle: Lifecycle, status: Status) -> list[str]:
    """Returns what lacks the data. It waits for sources that are on their way, but not for those that fail."""
    to, waiting = spec.distribution, []
    on_the_way = (State.PENDING, State.COPYING)
    may_start = not any(e.damaged or (e.state in on_the_way and not e.failures) for e in status.sources)
    status.nodes_ready = ""
    if to.nodes:
        waiting += [f"the node {entry.name}" for entry in decide_nodes(plan, to.nodes, status, lifecycle, may_start)]
    else:
        status.nodes = []
    if not to.dragonfly:
        withdraw(plan, status)
    elif not decide_dragonfly(plan, to.dragonfly, status, lifecycle, may_start):
        waiting.append("Dragonfly")
    return waiting
