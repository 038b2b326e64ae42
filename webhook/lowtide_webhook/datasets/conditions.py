"""A Dataset's phase and conditions, from the state of its parts."""

from collections.abc import Iterator

from lowtide import names, postponement
from lowtide.datasets.status import Phase, Status
from lowtide.resources import Object
from lowtide.units import first_few, format_time
from lowtide_webhook.datasets.plan import Plan

_LONGEST_MESSAGE = 1024


def problems_in(status: Status) -> Iterator[str]:
    for entry in status.sources:
        if message := entry.message or (entry.damaged and "A part of it is missing from the registry."):
            yield f"Source {entry.name}: {message}"
    if failing := [entry for entry in status.nodes if entry.failures]:
        told = next((entry.message for entry in failing if entry.message), "")
        yield f"Node {first_few([entry.name for entry in failing])}: {told}"
    if status.dragonfly:
        messages = (each.message for each in (status.dragonfly, status.dragonfly.purge) if each and each.message)
        yield from (f"Dragonfly: {message}" for message in dict.fromkeys(messages))


def conclude(plan: Plan, status: Status, phase: Phase, is_ready: bool, message: str, problems: list[str]) -> None:
    """`status` still has its old phase and conditions."""
    problem = " ".join(problems)[:_LONGEST_MESSAGE]
    reason = Phase.READY if is_ready and phase is Phase.DEGRADED else phase
    ready = _condition(plan, status, "Ready", is_ready, reason, message)
    degraded = _condition(plan, status, "Degraded", bool(problem), "Failing" if problem else "AsExpected", problem)
    if problem and problem != status.condition("Degraded").get("message"):
        plan.tell("Failing", problem, warning=True)
    is_news = phase != status.phase or (phase is Phase.EXPIRED and message != status.condition("Ready").get("message"))
    if is_news and phase in (Phase.READY, Phase.EXPIRED):
        plan.tell(phase, message)
    status.phase, status.conditions = phase, [ready, degraded]


def show_postponed(plan: Plan, status: Status, stored: Object) -> None:
    """As the webhook does, so that the two never undo each other's writes. `stored` is the old Ready condition."""
    if not postponement.is_ours(stored):
        message = postponement.message(plan.world.window) if plan.world.window else f"{postponement.NOTICE}."
        stored = _condition(plan, status, "Ready", False, names.POSTPONED_REASON, message)
    status.phase, status.conditions = Phase.PENDING, [stored, *status.conditions[1:]]


def _condition(plan: Plan, status: Status, kind: str, holds: bool, reason: str, message: str) -> Object:
    old = status.condition(kind)
    return {
        "type": kind,
        "status": str(holds),
        "reason": str(reason),
        "message": message[:_LONGEST_MESSAGE],
        "lastTransitionTime": old["lastTransitionTime"] if old.get("status") == str(holds) else format_time(plan.now),
        "observedGeneration": status.observed_generation,
    }
