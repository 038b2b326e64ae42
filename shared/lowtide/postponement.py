"""The markers of postponed work: an annotation and a condition on an object, a scheduling gate on a Pod.

Every install in a cluster uses the same markers. So each adds a claim, an annotation that says until when it needs them
at the latest, and a marker goes with the last claim.

Functions that change a marker return a JSON Patch, which is empty when there is nothing to change.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache

from lowtide import names
from lowtide.patches import Patch, remove
from lowtide.resources import Object
from lowtide.units import format_time, parse_time
from lowtide.window import Window

# Starts every message of ours. It tells our condition from one that a platform writes with the same reason, and
# shows when a controller reports a failure that is only our refusal of its Pod.
NOTICE = "Lowtide is cleaning the image registry"

# For a window that does not say when it ends.
_LONGEST_CLAIM = 86400.0
# A window's end is worked out anew in each phase, which must not cost a write for each object.
_CLAIM_SLACK = 5.0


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


def claims(obj: Object) -> dict[str, float]:
    """By the namespace of each install that has postponed it, when that window ends at the latest."""
    found = {}
    for key, value in (obj["metadata"].get("annotations") or {}).items():
        if key.startswith(names.CLAIM_PREFIX):
            found[namespace := key.removeprefix(names.CLAIM_PREFIX)] = 0.0
            with suppress(ValueError):
                found[namespace] = parse_time(value)
    return found


def holders(obj: Object, now: float) -> set[str]:
    """A claim runs out, so that nothing waits for an install that is dead, or that is in another cluster."""
    return {namespace for namespace, until in claims(obj).items() if until > now}


def is_anothers(obj: Object, namespace: str, now: float) -> bool:
    """Whether only other installs have it postponed."""
    return namespace not in claims(obj) and bool(holders(obj, now))


def add_claim(obj: Object, namespace: str, window: Window) -> Patch:
    is_there = claims(obj).get(namespace, 0.0) >= _end_of(window) - _CLAIM_SLACK
    return [] if is_there else _annotate(obj, _claim(namespace, window))


def add_annotation(obj: Object, namespace: str, window: Window, now: float) -> Patch:
    """With the claim."""
    return _annotate(obj, {names.POSTPONED_ANNOTATION: format_time(now)} | _claim(namespace, window))


def release(obj: Object, namespace: str, now: float, remove_marker: Callable[[Object], Patch]) -> Patch:
    """Takes back this install's claim, and the marker if no other install holds it."""
    if holders(obj, now) - {namespace}:
        return _remove_annotation(obj, names.CLAIM_PREFIX + namespace)
    stale = [step for each in claims(obj) for step in _remove_annotation(obj, names.CLAIM_PREFIX + each)]
    return remove_marker(obj) + stale


def remove_annotation(obj: Object) -> Patch:
    return _remove_annotation(obj, names.POSTPONED_ANNOTATION)


def remove_condition(obj: Object) -> Patch:
    for index, condition in enumerate(_condition_list(obj)):
        if isinstance(condition, dict) and is_ours(condition):
            return remove(f"/status/conditions/{index}", condition)
    return []


def add_gate(pod: Object) -> Patch:
    if is_gated(pod):
        return []
    return [{"op": "add", "path": "/spec/schedulingGates", "value": [*_gates(pod), {"name": names.GATE}]}]


def remove_gate(pod: Object) -> Patch:
    for index, gate in enumerate(_gates(pod)):
        if gate.get("name") == names.GATE:
            return remove(f"/spec/schedulingGates/{index}", gate)
    return []


def _end_of(window: Window) -> float:
    return window.ends_by or window.since + _LONGEST_CLAIM


def _claim(namespace: str, window: Window) -> dict[str, str]:
    return {names.CLAIM_PREFIX + namespace: format_time(_end_of(window))}


def _annotate(obj: Object, values: Mapping[str, str]) -> Patch:
    if obj["metadata"].get("annotations"):
        return [{"op": "add", "path": _path_of(key), "value": value} for key, value in values.items()]
    return [{"op": "add", "path": "/metadata/annotations", "value": values}]


def _remove_annotation(obj: Object, key: str) -> Patch:
    value = (obj["metadata"].get("annotations") or {}).get(key)
    return [] if value is None else remove(_path_of(key), value)


def _path_of(annotation: str) -> str:
    return "/metadata/annotations/" + annotation.replace("/", "~1")


def _condition_list(obj: Object) -> list[object]:
    """A CRD without a schema lets anything in, and one odd object must not stop the others from resuming."""
    status = obj.get("status")
    entries = status.get("conditions") if isinstance(status, dict) else None
    return entries if isinstance(entries, list) else []


def _gates(pod: Object) -> list[Object]:
    return (pod.get("spec") or {}).get("schedulingGates") or []
