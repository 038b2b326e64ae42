"""Listing and following the objects that may refer to images."""

import copy
import threading
from collections.abc import Collection

from lowtide import names
from lowtide.kube import ApiError
from lowtide.profiles import Kind
from lowtide.resources import CORE_WORKLOADS, Object, Resource
from lowtide.watch import Watch
from lowtide_cleaner.cluster.cluster import Cluster, or_refuse
from lowtide_cleaner.cluster.writers import Writers
from lowtide_cleaner.planning.ownership import add_owner, spent_references
from lowtide_cleaner.planning.references import References
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.progress import progress


class Reader:
    """With `writers`, it follows each kind from its first list on, and tells them of every change."""

    def __init__(self, cluster: Cluster, repositories: Collection[str], writers: Writers | None = None) -> None:
        self._kube, self._writers = cluster.kube, writers
        self._kinds: dict[Resource, list[Kind]] = {resource: [] for resource in CORE_WORKLOADS}
        for kind in (kind for profile in cluster.profiles for kind in profile.kinds):
            self._kinds.setdefault(kind.resource, []).append(kind)
        self._usage, self._changing = Usage(), threading.Lock()
        self._references = References(repositories, self._usage)
        self._watches: dict[Resource, Watch] = {}
        # By UID, the last version seen, unless it was a writer. As usage only grows, it has nothing more to say.
        self._exhausted: dict[str, str | None] = {}

    def usage(self) -> Usage:
        """A copy, which the watches leave alone."""
        with self._changing:
            return self._usage.copy()

    def list_all(self) -> None:
        for resource in self._kinds:
            with or_refuse(resource):
                if served := self._served(resource):
                    self._list(resource, served)

    def catch_up(self) -> None:
        """Lists only the kinds whose watch has broken off."""
        for resource, watch in self._watches.items():
            if not watch.current.is_set():
                with or_refuse(resource):
                    if served := self._served(resource):
                        self._list(resource, served)

    def stop(self) -> None:
        for watch in self._watches.values():
            watch.stop()

    def _served(self, resource: Resource) -> Resource | None:
        if resource in CORE_WORKLOADS or self._kube.serves(resource):
            return resource
        other = self._kube.other_version(resource)
        if other and any(kind.owns for kind in self._kinds[resource]):
            raise ApiError(
                404, f"The cluster serves {other.api_version}, and the profile knows {resource.version}. Update it."
            )
        return other

    def _list(self, resource: Resource, served: Resource) -> None:
        uids, version = set(), ""
        with progress(f"Reading {resource}") as advance:
            for page in self._kube.pages(served):
                version = page.resource_version
                for obj in page:
                    if self._writers:
                        uids.add(obj["metadata"]["uid"])
                    self._add(resource, obj)
                advance(len(page))
        if not (writers := self._writers):
            return
        writers.keep_only(resource, uids)
        if resource not in self._watches:
            self._watches[resource] = Watch(
                self._kube,
                served,
                on_change=lambda obj: self._add(resource, obj),
                on_delete=lambda obj: writers.forget(resource, obj),
                on_listed=lambda uids: writers.keep_only(resource, uids),
            ).start(version)

    def _add(self, resource: Resource, obj: Object) -> None:
        kinds, uid, version = self._kinds[resource], obj["metadata"]["uid"], obj["metadata"]["resourceVersion"]
        with self._changing:
            if self._exhausted.get(uid) == version:
                return
            self._references.add_object(resource.kind, _without_own_arguments(obj), spent_references(kinds, obj))
            for kind in kinds:
                add_owner(self._usage, kind, obj)
            if self._writers:
                self._exhausted[uid] = None if self._writers.see(resource, kinds, obj) else version


def _without_own_arguments(obj: Object) -> Object:
    """`lowtide job -- why IMAGE` must not be what keeps the image."""
    if names.ONE_OFF_LABEL not in (obj["metadata"].get("labels") or {}):
        return obj
    obj = copy.deepcopy(obj)
    spec = obj.get("spec") or {}
    for container in spec.get("template", {"spec": spec})["spec"].get("containers", []):
        if container.get("command") == ["lowtide"]:
            container.pop("args", None)
    return obj
