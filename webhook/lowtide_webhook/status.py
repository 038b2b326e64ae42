"""The status that a postponed object shows. Admission and the reconciler both work it out here, so they agree."""

from lowtide import names, postponement
from lowtide.profiles import Postponing
from lowtide.resources import Object
from lowtide.units import format_time
from lowtide.window import Window

READY = "Ready"


def reports_refusal(obj: Object) -> bool:
    """Whether the controller blames a failure on Lowtide, which has refused its writer Pod."""
    return any(
        postponement.NOTICE in postponement.message_of(condition) and not postponement.is_ours(condition)
        for condition in _ready_conditions(obj)
    )


def is_left_alone(rules: Postponing, obj: Object) -> bool:
    """Whether the object is on its way out, ready, or has failed for a reason of its own."""
    if obj["metadata"].get("deletionTimestamp") or any(c.get("status") == "True" for c in _ready_conditions(obj)):
        return True
    return not reports_refusal(obj) and rules.settled(obj)


def new_condition(obj: Object, window: Window, now: float) -> Object:
    return {
        "type": READY,
        "status": "False",
        "reason": names.POSTPONED_REASON,
        "message": postponement.message(window),
        "lastTransitionTime": format_time(now),
        "observedGeneration": obj["metadata"].get("generation", 1),
    }


def stored_condition(obj: Object) -> Object | None:
    return next(filter(postponement.is_ours, postponement.conditions(obj)), None)


def postponed_status(rules: Postponing, obj: Object, condition: Object, stored: Object) -> Object:
    """`obj`'s status with `condition` as its Ready condition, in the place that this has in `stored`.

    A controller that reacts to every stored change would loop with us if so much as the order differed.
    """
    others = [entry for entry in postponement.conditions(obj) if entry.get("type") != READY]
    types = [entry.get("type") for entry in postponement.conditions(stored)]
    place = types.index(READY) if READY in types else len(others)
    return {**(obj.get("status") or {}), **rules.status, "conditions": [*others[:place], condition, *others[place:]]}


def _ready_conditions(obj: Object) -> list[Object]:
    return [condition for condition in postponement.conditions(obj) if condition.get("type") == READY]
