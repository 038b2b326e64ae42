"""The markers of postponed work: an annotation and a condition on an object, a scheduling gate on a Pod.

Functions that change a marker return a JSON Patch, which is empty when there is nothing to change.
"""

from functools import lru_cache

from lowtide import names
from lowtide.resources import Object
from lowtide.units import format_time
from lowtide.window import Window

Patch = list[Object]

# Starts every message of ours. It tells our condition from one that a platform writes with the same reason, and
# shows when a controller reports a failure that is only our refusal of its Pod.
NOTICE = "Lowtide is cleaning the image registry"

_ANNOTATION_PATH = "/metadata/annotations/" + names.POSTPONED_ANNOTATION.replace("/", "~1")


@lru_cache(maxsize=1)
def message(window: Window) -> str:
    latest = f", by {format_time(window.ends_by)} at the latest" if window.ends_by else ""
    return f"{NOTICE}. Work that writes to it resumes afterwards{latest}."


def annotation(obj: Object) -> str | None:
    """When the object was postponed."""
    annotations: dict[str, str] = obj["metadata"].get("annotations") or {}
    return annotations.get(names.POSTPONED_ANNOTATION)


def conditions(obj: Object) -> list[Object]:
    return [entry for entry in _condition_list(obj) if isinstance(entry, dict)]


def message_of(condition: Object) -> str:
    return str(condition.get("message") or "")


def is_ours(condition: Object) -> bool:
    return condition.get("reason") == names.POSTPONED_REASON and message_of(condition).startswith(NOTICE)


def is_postponed(obj: Object) -> bool:
    return annotation(obj) is not None or any(map(is_ours, conditions(obj)))


def is_gated(pod: Object) -> bool:
    return any(gate.get("name") == names.GATE for gate in _gates(pod))


def add_annotation(obj: Object, now: float) -> Patch:
    if obj["metadata"].get("annotations"):
        return [{"op": "add", "path": _ANNOTATION_PATH, "value": format_time(now)}]
    return [{"op": "add", "path": "/metadata/annotations", "value": {names.POSTPONED_ANNOTATION: format_time(now)}}]


def remove_annotation(obj: Object) -> Patch:
    value = annotation(obj)
    return [] if value is None else _remove(_ANNOTATION_PATH, value)


def remove_condition(obj: Object) -> Patch:
    for index, condition in enumerate(_condition_list(obj)):
        if isinstance(condition, dict) and is_ours(condition):
            return _remove(f"/status/conditions/{index}", condition)
    return []


def add_gate(pod: Object) -> Patch:
    if is_gated(pod):
        return []
    return [{"op": "add", "path": "/spec/schedulingGates", "value": [*_gates(pod), {"name": names.GATE}]}]


def remove_gate(pod: Object) -> Patch:
    for index, gate in enumerate(_gates(pod)):
        if gate.get("name") == names.GATE:
            return _remove(f"/spec/schedulingGates/{index}", gate)
    return []


def _condition_list(obj: Object) -> list[object]:
    """A CRD without a schema lets anything in, and one odd object must not stop the others from resuming."""
    status = obj.get("status")
    entries = status.get("conditions") if isinstance(status, dict) else None
    return entries if isinstance(entries, list) else []


def _gates(pod: Object) -> list[Object]:
    return (pod.get("spec") or {}).get("schedulingGates") or []


def _remove(path: str, value: object) -> Patch:
    """The test makes the patch fail, rather than hit someone else's entry, if the object has changed."""
    return [{"op": "test", "path": path, "value": value}, {"op": "remove", "path": path}]
