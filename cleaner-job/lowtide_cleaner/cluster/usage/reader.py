"""Listing and following the objects that may refer to images."""

import copy
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from lowtide import names
from lowtide.kube import ApiError, Kube, in_background
from lowtide.pages import Page
from lowtide.resources import CLAIMS, CONFIG_MAPS, CORE_WORKLOADS, POLICIES, Object, Resource
from lowtide.watch import Watch
from lowtide_cleaner.cluster.cluster import Cluster, or_refuse
from lowtide_cleaner.cluster.discovery import Discovery
from lowtide_cleaner.cluster.usage.identity import ServedKinds, uid_of_other
from lowtide_cleaner.cluster.usage.sources import Source, connect, ignored_by, require_extra_kinds, sources_of
from lowtide_cleaner.cluster.usage.unread import Unread
from lowtide_cleaner.cluster.usage.writers import Writers
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.planning.ownership import add_owner, add_released, searched_part, spent_references
from lowtide_cleaner.planning.references import References
from lowtide_cleaner.planning.references.packed import LIMITS
from lowtide_cleaner.planning.references.stored import Tags
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.runtime.progress import progress

# Most kinds have one page, which the server makes while an earlier kind is searched.
_KINDS_AHEAD = 4
_CDI = "cdi.kubevirt.io/storage"


@dataclass
class _Feed:
    """One kind in one cluster. UIDs are unique only there: a cluster may be a copy of another."""

    kube: Kube
    # "" for the own cluster.
    cluster: str
    source: Source
    writers: Writers | None = None
    # The kind in the version that was last listed, if it was, and the moment of that list, if it can be watched.
    served: Resource | None = None
    version: str = ""
    watch: Watch | None = None
    # By UID, the last version seen, unless it was a writer. As usage only grows, it has nothing more to say.
    exhausted: dict[str, str | None] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str]:
        return self.cluster, str(self.source.resource)

    def __str__(self) -> str:
        return f"{self.source.resource} in the cluster {self.cluster}" if self.cluster else str(self.source.resource)

    def forget(self, obj: Object) -> None:
        if self.writers:
            self.writers.forget(self.source.resource, obj)

    def keep_only(self, uids: set[str]) -> None:
        if self.writers:
            self.writers.keep_only(self.source.resource, uids)


class Reader:
    """It reads every kind that a cluster serves and that is not ignored.

    A kind that the config or a profile declares must be readable. Any other that is not ends up in `unread`.
    With `writers`, it follows changes, and tells them of those in the own cluster. `on_object` gets that one's objects.
    """

    def __init__(
        self,
        cluster: Cluster,
        inventory: Inventory,
        held: Tags,
        writers: Writers | None = None,
        on_object: Callable[[Source, Object], None] | None = None,
    ) -> None:
        self._config, self._follows, self._on_object = cluster.config, writers is not None, on_object
        self._is_ignored = ignored_by(cluster.config)
        self._kubes = {"": cluster.kube} | {other.name: connect(other) for other in cluster.config.references.clusters}
        sources = sources_of(cluster.config, cluster.profiles)
        self._feeds = [
            _Feed(kube, name, source, None if name else writers)
            for name, kube in self._kubes.items()
            for source in sources
        ]
        kinds = [kind for source in sources for kind in (*source.kinds, *source.unconfigured)]
        self._records = {kind.owns.released_in: kind for kind in kinds if kind.owns and kind.owns.released_in}
        self._unread: dict[tuple[str, str], Unread] = {}
        self._usage, self._changing = Usage(), threading.Lock()
        # A copy, as a run drops its listing midway.
        stored = {name: frozenset(repository.tags) for name, repository in inventory.repositories.items()}
        self._references = References(stored, self._usage, held)

    def usage(self) -> Usage:
        """A copy, which the watches leave alone."""
        with self._changing:
            return self._usage.copy()

    def unread(self) -> list[Unread]:
        """What could not be read at some time. Like the usage, it only grows."""
        with self._changing:
            return sorted(self._unread.values())

    def list_all(self) -> None:
        discovery = self._discovery()
        for cluster, served in discovery.items():
            self._discover(cluster, served)
        self._list_each([feed for feed in self._feeds if not self._is_refused(feed)], discovery)
        require_extra_kinds(self._config, {str(feed.source.resource) for feed in self._feeds if feed.served})

    def catch_up(self) -> None:
        """Starts the watches that a run with nothing to remove does without, and lists where one has broken off."""
        feeds = [feed for feed in self._feeds if not self._is_refused(feed)]
        for feed in feeds:
            self._follow(feed)
        self._list_each([feed for feed in feeds if feed.watch and not feed.watch.current.is_set()], self._discovery())

    def served_kinds(self, earlier: Collection[str], keeping: Collection[tuple[str, str]]) -> ServedKinds:
        """`earlier` are the kinds that past runs relied on, and `keeping` the clusters and Kinds that keep images now.

        It asks anew, as a CRD whose deletion began during the lists has lost objects too.
        """
        discovery, served_kinds = self._discovery(), ServedKinds()
        for cluster, kube in self._kubes.items():
            if cluster:
                served_kinds.clusters[cluster] = uid_of_other(kube, cluster)
            for kind in earlier:
                # Nothing shows that these are gone.
                served_kinds.kinds[cluster, kind] = self._is_unread(cluster, kind) or self._is_ignored(kind)
        for feed in self._feeds:
            resource = feed.source.resource
            matters = feed.source.declared or (feed.cluster, resource.kind) in keeping
            if resource not in CORE_WORKLOADS and not self._is_refused(feed) and (matters or str(resource) in earlier):
                with or_refuse(feed):
                    served_kinds.kinds[feed.key] = bool(feed.served) and discovery[feed.cluster].is_whole(resource)
                if not matters:
                    served_kinds.idle.add(feed.key)
        with or_refuse(POLICIES):
            served_kinds.kinds["", str(POLICIES)] = discovery[""].is_whole(POLICIES)
        return served_kinds

    def stop(self) -> None:
        for feed in self._feeds:
            if feed.watch:
                feed.watch.stop()

    def _discovery(self) -> dict[str, Discovery]:
        return {cluster: Discovery(kube) for cluster, kube in self._kubes.items()}

    def _discover(self, cluster: str, served: Discovery) -> None:
        known = {feed.key for feed in self._feeds}
        with or_refuse(f"the cluster {cluster}" if cluster else "the cluster's kinds"):
            kinds, silent = served.listable(lambda kind: self._is_ignored(kind) or (cluster, kind) in self._unread)
        kinds = [kind for kind in kinds if (cluster, str(kind)) not in known]
        self._feeds += [_Feed(self._kubes[cluster], cluster, Source(kind, declared=False)) for kind in kinds]
        for group, error in silent.items():
            self._note(Unread(cluster, group, str(error)))

    def _is_refused(self, feed: _Feed) -> bool:
        """Asking again would only cost time."""
        return not feed.source.declared and self._is_unread(*feed.key)

    def _is_unread(self, cluster: str, kind: str) -> bool:
        return (cluster, kind) in self._unread or (cluster, f"*.{kind.partition('.')[2]}") in self._unread

    def _note(self, unread: Unread) -> None:
        with self._changing:
            self._unread.setdefault((unread.cluster, unread.kind), unread)

    def _list_each(self, feeds: list[_Feed], discovery: dict[str, Discovery]) -> None:
        if not feeds:
            return
        begun: deque[tuple[_Feed, Iterator[Page]]] = deque()
        with progress("Reading the cluster") as advance:
            for feed in feeds:
                begun.append((feed, _begin(self._pages(feed, discovery[feed.cluster]))))
                while len(begun) > (0 if feed is feeds[-1] else _KINDS_AHEAD):
                    self._list(*begun.popleft(), advance)

    def _pages(self, feed: _Feed, served: Discovery) -> Iterator[Page]:
        feed.served = feed.source.served_by(served)
        if feed.served:
            can_watch = served.can_watch(feed.served)
            for page in feed.kube.pages(feed.served, versioned=can_watch):
                feed.version = page.resource_version if can_watch else ""
                yield page

    def _list(self, feed: _Feed, pages: Iterator[Page], advance: Callable[[int], object]) -> None:
        uids = set()
        with or_refuse(feed):
            try:
                for page in pages:
                    for obj in page:
                        if feed.writers:
                            uids.add(obj["metadata"]["uid"])
                        self._add(feed, obj)
                    advance(len(page))
            except ApiError as error:
                if feed.source.declared:
                    raise
                self._note(Unread(*feed.key, str(error), forbidden=error.status == 403))
                if feed.watch:
                    feed.watch.stop()
                return
        feed.keep_only(uids)
        if feed.source.declared:
            self._follow(feed)

    def _follow(self, feed: _Feed) -> None:
        if self._follows and feed.served and feed.version and not feed.watch:
            feed.watch = Watch(feed.kube, feed.served, lambda obj: self._add(feed, obj), feed.forget, feed.keep_only)
            feed.watch.start(feed.version)

    def _add(self, feed: _Feed, obj: Object) -> None:
        # The objects of an aggregated API need not have either.
        meta = obj.setdefault("metadata", {})
        source, uid, version = feed.source, meta.get("uid"), meta.get("resourceVersion")
        if source.resource == CONFIG_MAPS and _is_own_config(obj):
            return
        is_at_home = not feed.cluster and meta.get("namespace") == feed.kube.namespace
        with self._changing:
            if uid and version and feed.exhausted.get(uid) == version:
                return
            if source.resource == CONFIG_MAPS and meta["name"] in self._records:
                # The released tags are what is to go, so they are no references. Its other keys may be a user's.
                obj = obj | {"data": dict(obj.get("data") or {})}
                released = obj["data"].pop(names.RELEASED_KEY, "").split()
                if is_at_home:
                    add_released(self._usage, self._records[meta["name"]], meta["namespace"], released)
            spent = _source_of_import(obj) if source.resource == CLAIMS else spent_references(source.kinds, obj)
            searched = searched_part(source.kinds, _without_own_arguments(obj))
            whole = self._references.add_object(source.resource.kind, searched, spent, feed.cluster)
            for kind in (*source.kinds, *source.unconfigured):
                if kind.owns and kind.owns.released_in and not is_at_home:
                    continue
                if not feed.cluster:
                    add_owner(self._usage, kind, obj)
                elif kind.owns:
                    add_owner(theirs := Usage(), kind, obj)
                    self._usage.absorb(theirs, feed.cluster)
            if self._on_object and not feed.cluster:
                self._on_object(source, obj)
            if self._follows and uid:
                writes = feed.writers and feed.writers.see(source.resource, source.kinds, obj)
                feed.exhausted[uid] = None if writes else version
        if not whole:
            name = source.resource.describe(obj)
            self._note(Unread(feed.cluster, name, f"{name} unpacks to more than {LIMITS}. Shrink or delete it."))


def _begin(pages: Iterator[Page]) -> Iterator[Page]:
    """Asks for the first page now."""
    first = in_background(lambda: next(pages, None))

    def all_pages() -> Iterator[Page]:
        if (page := first.result()) is not None:
            yield page
            yield from pages

    return all_pages()


def _is_own_config(config_map: Object) -> bool:
    """Its policies name what is to go."""
    is_named = config_map["metadata"]["name"] in (names.CONFIG_MAP, names.UNINSTALL)
    return is_named and "config.yaml" in (config_map.get("data") or {})


def _source_of_import(claim: Object) -> list[str]:
    """A claim that CDI has filled goes on naming the staging copy that it was filled from."""
    notes = claim["metadata"].get("annotations") or {}
    return [notes.get(f"{_CDI}.import.endpoint", "")] if notes.get(f"{_CDI}.pod.phase") == "Succeeded" else []


def _without_own_arguments(obj: Object) -> Object:
    """`lowtide job -- why IMAGE` must not be what keeps the image."""
    if names.ONE_OFF_LABEL not in (obj["metadata"].get("labels") or {}):
        return obj
    obj = copy.deepcopy(obj)
    spec = obj.get("spec") or {}
    for container in spec.get("template", {"spec": spec}).get("spec", {}).get("containers", []):
        if container.get("command") == ["lowtide"]:
            container.pop("args", None)
    return obj
