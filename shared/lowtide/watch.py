"""Following one kind of object in the background."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from lowtide.kube import ApiError, Kube
from lowtide.resources import Object, Resource

log = logging.getLogger(__name__)


class Watch:
    """Lists, then watches, and lists again after a gap.

    `on_change` gets every listed, added or modified object and `on_delete` every deleted one. `on_listed` gets the
    UIDs of each complete list, so that a cache can drop what was deleted in a gap.
    """

    def __init__(
        self,
        kube: Kube,
        resource: Resource,
        on_change: Callable[[Object], None],
        on_delete: Callable[[Object], None] = lambda obj: None,
        on_listed: Callable[[set[str]], None] = lambda uids: None,
        namespace: str | None = None,
        **query: Any,
    ) -> None:
        self.resource = resource
        self._kube, self._namespace, self._query = kube, namespace, query
        self._on_change, self._on_delete, self._on_listed = on_change, on_delete, on_listed
        self._stopped = threading.Event()
        # Set while events flow from a complete list.
        self.current = threading.Event()

    def start(self, version: str | None = None) -> "Watch":
        """With the `version` of a list that the caller has read, the first list is spared."""
        if version:
            self.current.set()
        threading.Thread(target=self._run, args=(version,), name=f"watch {self.resource}", daemon=True).start()
        return self

    def stop(self) -> None:
        self._stopped.set()

    def _run(self, version: str | None) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            try:
                version = version or self._list()
                self.current.set()
                for kind, obj in self._kube.watch(self.resource, version, self._namespace, **self._query):
                    if self._stopped.is_set():
                        return
                    version = obj["metadata"]["resourceVersion"]
                    if kind != "BOOKMARK":
                        (self._on_delete if kind == "DELETED" else self._on_change)(obj)
                pause = 0.2
            except Exception as error:
                self.current.clear()
                # A missing CRD is an ordinary state, and 410 only says that the version is too old.
                ordinary = isinstance(error, ApiError) and error.status in (404, 410)
                level = logging.DEBUG if ordinary or self._stopped.is_set() else logging.WARNING
                log.log(level, "The watch on %s broke off: %s", self.resource, error)
                version, pause = None, min(max(pause * 2, 0.2), 5.0)

    def _list(self) -> str:
        uids, version = set(), ""
        for page in self._kube.pages(self.resource, self._namespace, **self._query):
            version = page.resource_version
            for obj in page:
                uids.add(obj["metadata"]["uid"])
                self._on_change(obj)
        self._on_listed(uids)
        return version


class Mirror:
    """The objects that `keep` accepts, in memory. `on_kept` gets each new version, and `on_lost` hears of losses."""

    def __init__(
        self,
        kube: Kube,
        resource: Resource,
        namespace: str | None = None,
        keep: Callable[[Object], bool] = lambda obj: True,
        on_kept: Callable[[Object], None] = lambda obj: None,
        on_lost: Callable[[], None] = lambda: None,
        **query: Any,
    ) -> None:
        self._keep, self._on_kept, self._on_lost = keep, on_kept, on_lost
        self._by_uid: dict[str, Object] = {}
        self._watch = Watch(kube, resource, self._see, self._forget, self._keep_only, namespace, **query)

    def start(self) -> "Mirror":
        self._watch.start()
        return self

    def stop(self) -> None:
        self._watch.stop()

    def is_current(self) -> bool:
        return self._watch.current.is_set()

    def objects(self) -> list[Object]:
        return list(self._by_uid.values())

    def version_of(self, uid: str) -> str | None:
        return obj["metadata"]["resourceVersion"] if (obj := self._by_uid.get(uid)) else None

    def _see(self, obj: Object) -> None:
        if self._keep(obj):
            self._by_uid[obj["metadata"]["uid"]] = obj
            self._on_kept(obj)
        else:
            self._forget(obj)

    def _forget(self, obj: Object) -> None:
        if self._by_uid.pop(obj["metadata"]["uid"], None):
            self._on_lost()

    def _keep_only(self, uids: set[str]) -> None:
        for uid in self._by_uid.keys() - uids:
            self._forget(self._by_uid[uid])
