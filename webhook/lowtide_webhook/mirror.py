"""The objects of one kind, kept in memory by a watch."""

from collections.abc import Callable
from typing import Any

from lowtide.kube import Kube
from lowtide.resources import Object, Resource
from lowtide.watch import Watch


class Mirror:
    """Holds only the objects that `keep` accepts, and calls `on_kept` for each new version of one."""

    def __init__(
        self,
        kube: Kube,
        resource: Resource,
        namespace: str | None = None,
        keep: Callable[[Object], bool] = lambda obj: True,
        on_kept: Callable[[Object], None] = lambda obj: None,
        **query: Any,
    ) -> None:
        self._keep, self._on_kept = keep, on_kept
        self._by_uid: dict[str, Object] = {}
        self._watch = Watch(kube, resource, self._see, self._forget, self._keep_only, namespace, **query)

    def start(self) -> "Mirror":
        self._watch.start()
        return self

    def is_current(self) -> bool:
        return self._watch.current.is_set()

    def objects(self) -> list[Object]:
        return list(self._by_uid.values())

    def _see(self, obj: Object) -> None:
        if self._keep(obj):
            self._by_uid[obj["metadata"]["uid"]] = obj
            self._on_kept(obj)
        else:
            self._forget(obj)

    def _forget(self, obj: Object) -> None:
        self._by_uid.pop(obj["metadata"]["uid"], None)

    def _keep_only(self, uids: set[str]) -> None:
        for uid in self._by_uid.keys() - uids:
            del self._by_uid[uid]
