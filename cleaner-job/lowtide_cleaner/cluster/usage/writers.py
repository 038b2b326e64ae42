"""Who is writing to the registry, or making a disk from it, so that a run waits for them."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lowtide.kube import Kube
from lowtide.postponement import is_postponed
from lowtide.profiles import Kind, Profile, writer_pods
from lowtide.resources import PODS, Object, Resource


class _Seen(NamedTuple):
    name: str
    idle: bool = False
    owners: tuple[str, ...] = ()


class Writers:
    def __init__(self, profiles: Sequence[Profile]) -> None:
        self._pods = writer_pods(profiles)
        self._seen: dict[Resource, dict[str, _Seen]] = defaultdict(dict)
        self._changing = threading.Lock()

    def see(self, resource: Resource, kinds: Sequence[Kind], obj: Object) -> bool:
        """Whether it writes, or may start to."""
        seen = self._pod(obj) if resource == PODS else _object(resource, kinds, obj)
        if not seen:
            self.forget(resource, obj)
            return False
        with self._changing:
            self._seen[resource][obj["metadata"]["uid"]] = seen
        return True

    def forget(self, resource: Resource, obj: Object) -> None:
        with self._changing:
            self._seen[resource].pop(obj["metadata"]["uid"], None)

    def keep_only(self, resource: Resource, uids: set[str]) -> None:
        with self._changing:
            self._seen[resource] = {uid: seen for uid, seen in self._seen[resource].items() if uid in uids}

    def active(self, kube: Kube) -> list[str]:
        """Objects as the watches show them. Once those are done, the API server has the last word on Pods."""
        with self._changing:
            known = {uid: seen for entries in self._seen.values() for uid, seen in entries.items()}
        idle = {uid for uid, seen in known.items() if seen.idle}

        def names(entries: Sequence[_Seen | None]) -> list[str]:
            return sorted({seen.name for seen in entries if seen and not seen.idle and idle.isdisjoint(seen.owners)})

        return names([*known.values()]) or names(
            [self._pod(pod) for pods in self._pods for pod in kube.objects(PODS, labelSelector=pods.selector)]
        )

    def _pod(self, pod: Object) -> _Seen | None:
        if not any(pods.matches(pod) for pods in self._pods):
            return None
        if pod["spec"].get("schedulingGates") or (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
            return None
        owners = tuple(owner["uid"] for owner in pod["metadata"].get("ownerReferences") or [])
        return _Seen(PODS.describe(pod), owners=owners)


def _object(resource: Resource, kinds: Sequence[Kind], obj: Object) -> _Seen | None:
    for kind in kinds:
        if kind.idle and kind.idle(obj):
            return _Seen(resource.describe(obj), idle=True)
        writes = kind.provisioning and kind.provisioning(obj) and (not kind.postpone or kind.postpone.when(obj))
        if (writes or (kind.downloading and kind.downloading(obj))) and not is_postponed(obj):
            return _Seen(resource.describe(obj))
    return None
