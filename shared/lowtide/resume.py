"""Taking Lowtide's markers off objects and Pods once a window has closed. Safe in several processes at once."""

import random
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from lowtide import names, postponement
from lowtide.events import record_event
from lowtide.kube import ApiError, Kube
from lowtide.patches import Patch
from lowtide.profiles import Profile
from lowtide.resources import PODS, Object, Resource

CONCURRENT_PATCHES = 16
# A gated Pod has no node. Unlike its labels, which users can remove, this always finds it.
UNSCHEDULED = "spec.nodeName="
RESUMED_REASON = "ProvisioningResumed"
_RETRY_PAUSES = (0.0, 0.05, 0.2, 1.0)
# So many objects found resumed already show that another process has been here.
_OVERTAKEN = 4

Marked = tuple[Resource, Object]


@dataclass
class Resumed:
    """`count` leaves out what another process resumed first."""

    count: int = 0
    failures: list[str] = field(default_factory=list)


def is_marked(resource: Resource, obj: Object) -> bool:
    """By any install."""
    is_held = postponement.is_gated(obj) if resource == PODS else postponement.is_postponed(obj)
    return is_held or bool(postponement.claims(obj))


def marked_resources(profiles: Iterable[Profile]) -> dict[Resource, Object]:
    """The kinds that can carry a marker, each with the query that lists its candidates."""
    kinds = [kind.resource for profile in profiles for kind in profile.kinds if kind.postpone]
    return {**{resource: {} for resource in kinds}, PODS: {"fieldSelector": UNSCHEDULED}}


def resume_all(kube: Kube, profiles: Iterable[Profile]) -> Resumed:
    """Call it only while no window is open."""
    resources, unlisted = marked_resources(profiles), []
    marked: list[Marked] = []
    for resource, query in resources.items():
        try:
            marked += _list_marked(kube, resource, query)
        except ApiError as error:
            if error.status != 404:
                unlisted.append(f"{resource}: {error}")
    resumed = resume(kube, marked, lambda resource: _list_marked(kube, resource, resources[resource]))
    return Resumed(resumed.count, unlisted + resumed.failures)


def _list_marked(kube: Kube, resource: Resource, query: Object) -> list[Marked]:
    return [(resource, obj) for obj in kube.objects(resource, **query) if is_marked(resource, obj)]


def resume(
    kube: Kube,
    marked: Iterable[Marked],
    still_marked: Callable[[Resource], Iterable[Marked]],
    reopened: Callable[[], bool] = lambda: False,
) -> Resumed:
    """Once `reopened` says that the next window has begun, the rest stay postponed.

    The Job and every replica resume at once. So as not to send each patch three times, each starts at a place of its
    own, and on coming to where another has been, asks `still_marked` what is left.
    """
    lifted: list[Marked] = []
    failures: list[str] = []
    missed: list[Marked] = []
    put_off: list[Marked] = []

    def resume_one(entry: Marked) -> None:
        resource, obj = entry
        if reopened() or postponement.is_anothers(obj, kube.namespace, kube.now()):
            return
        if len(missed) >= _OVERTAKEN:
            put_off.append(entry)
            return
        try:
            # The annotation goes first: without it, a replica that hasn't seen the window close stops restoring
            # the condition.
            marker = postponement.remove_gate if resource == PODS else postponement.remove_annotation
            first = partial(postponement.release, namespace=kube.namespace, now=kube.now(), remove_marker=marker)
            changed, rest = _remove(kube, resource, obj, first)
            # Two installs that end together may each have left the marker to the other.
            rest = rest and _remove(kube, resource, rest, first)[1]
            if rest and postponement.holders(rest, kube.now()):
                return
            if changed:
                lifted.append(entry)
            elif first(obj):
                missed.append(entry)
            if rest and resource != PODS:
                _remove(kube, resource, rest, postponement.remove_condition, "status")
        except ApiError as error:
            failures.append(f"{resource.describe(obj)}: {error}")

    def announce(entry: Marked) -> None:
        text = "The image registry takes new work again."
        record_event(kube, *entry, RESUMED_REASON, text, occasion=entry[1]["metadata"]["resourceVersion"])

    with ThreadPoolExecutor(CONCURRENT_PATCHES) as pool:
        pending = list(marked)
        while pending:
            pending.sort(key=_place)
            start = random.randrange(len(pending))
            list(pool.map(resume_one, pending[start:] + pending[:start]))
            pending = _left_of(put_off, still_marked)
            missed.clear()
            put_off.clear()
        # Nobody's work waits behind an Event.
        list(pool.map(announce, lifted))
    return Resumed(len(lifted), sorted(failures))


def _place(entry: Marked) -> str:
    return str(entry[1]["metadata"]["uid"])


def _left_of(entries: list[Marked], still_marked: Callable[[Resource], Iterable[Marked]]) -> list[Marked]:
    """Never any other object, as that may belong to the next window."""
    try:
        left = {_place(entry) for resource in {resource for resource, _ in entries} for entry in still_marked(resource)}
    except ApiError:
        return list(entries)
    return [entry for entry in entries if _place(entry) in left]


def _remove(
    kube: Kube, resource: Resource, obj: Object, removal: Callable[[Object], Patch], subresource: str | None = None
) -> tuple[bool, Object | None]:
    """Whether this call took the marker off, and the object as it is now, if it still exists."""
    pauses = iter(_RETRY_PAUSES)
    current: Object | None = obj
    while current and (patch := removal(current)):
        try:
            return True, kube.patch(resource.path_of(obj, subresource), patch, fieldManager=names.FIELD_MANAGER)
        except ApiError as error:
            pause = next(pauses, None)
            # 422 is a failed `test`: the object has changed since it was read.
            if pause is None or not (error.transient or error.status in (404, 409, 422)):
                raise
            time.sleep(pause)
        current = kube.find(resource.path_of(obj))
    return False, current
