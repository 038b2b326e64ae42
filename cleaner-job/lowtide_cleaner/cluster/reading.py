"""Listing and following the objects that may refer to images."""

import copy
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from lowtide import names
from lowtide.kube import Kube
from lowtide.resources import CORE_WORKLOADS, POLICIES, Object, Resource
from lowtide.watch import Watch
from lowtide_cleaner.cluster.cluster import Cluster, or_refuse
from lowtide_cleaner.cluster.identity import Census
from lowtide_cleaner.cluster.served import Served
from lowtide_cleaner.cluster.sources import Source, connect, require_extra_kinds, sources_of
from lowtide_cleaner.cluster.writers import Writers
from lowtide_cleaner.planning.ownership import add_owner, spent_references
from lowtide_cleaner.planning.references import References
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.progress import progress


@dataclass
class _Feed:
    """One kind in one cluster. UIDs are unique only there: a cluster may be a copy of another."""

    kube: Kube
    # "" for the own cluster.
    cluster: str
    source: Source
    writers: Writers | None = None
    watch: Watch | None = None
    listed: bool = False
    # By UID, the last version seen, unless it was a writer. As usage only grows, it has nothing more to say.
    exhausted: dict[str, str | None] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.source.resource} in the cluster {self.cluster}" if self.cluster else str(self.source.resource)

    def forget(self, obj: Object) -> None:
        if self.writers:
            self.writers.forget(self.source.resource, obj)

    def keep_only(self, uids: set[str]) -> None:
        if self.writers:
            self.writers.keep_only(self.source.resource, uids)


class Reader:
    """With `writers`, it follows each kind from its first list on, and tells them of every change in the own cluster.

    `on_object` gets the own cluster's objects.
    """

    def __init__(
        self,
        cluster: Cluster,
        repositories: Collection[str],
        writers: Writers | None = None,
        on_object: Callable[[Source, Object], None] | None = None,
    ) -> None:
        self._config, self._follows, self._on_object = cluster.config, writers is not None, on_object
        sources = sources_of(cluster.config, cluster.profiles)
        self._feeds = [_Feed(cluster.kube, "", source, writers) for source in sources]
        for other in cluster.config.references.clusters:
            kube = connect(other)
            self._feeds += [_Feed(kube, other.name, source) for source in sources]
        self._usage, self._changing = Usage(), threading.Lock()
        self._references = References(repositories, self._usage)

    def usage(self) -> Usage:
        """A copy, which the watches leave alone."""
        with self._changing:
            return self._usage.copy()

    def list_all(self) -> None:
        self._list_served(self._feeds)
        require_extra_kinds(self._config, {str(feed.source.resource) for feed in self._feeds if feed.listed})

    def census(self, only_listed: bool = True) -> Census:
        """It asks anew, as a CRD whose deletion began during the lists has lost objects too."""
        discovery, census = {kube: Served(kube) for kube in {feed.kube for feed in self._feeds}}, {}
        for feed in self._feeds:
            if (resource := feed.source.resource) not in CORE_WORKLOADS:
                with or_refuse(feed):
                    counts = feed.listed or not only_listed
                    census[feed.cluster, str(resource)] = counts and discovery[feed.kube].is_whole(resource)
        with or_refuse(POLICIES):
            return census | {("", str(POLICIES)): discovery[self._feeds[0].kube].is_whole(POLICIES)}

    def catch_up(self) -> None:
        """Lists only the kinds whose watch has broken off."""
        self._list_served([feed for feed in self._feeds if feed.watch and not feed.watch.current.is_set()])

    def stop(self) -> None:
        for feed in self._feeds:
            if feed.watch:
                feed.watch.stop()

    def _list_served(self, feeds: list[_Feed]) -> None:
        discovery = {kube: Served(kube) for kube in {feed.kube for feed in feeds}}
        for feed in feeds:
            with or_refuse(feed):
                if served := feed.source.served_by(discovery[feed.kube]):
                    self._list(feed, served)
                feed.listed = bool(served)

    def _list(self, feed: _Feed, served: Resource) -> None:
        uids, version = set(), ""
        with progress(f"Reading {feed}") as advance:
            for page in feed.kube.pages(served):
                version = page.resource_version
                for obj in page:
                    if feed.writers:
                        uids.add(obj["metadata"]["uid"])
                    self._add(feed, obj)
                advance(len(page))
        feed.keep_only(uids)
        if self._follows and not feed.watch:
            feed.watch = Watch(feed.kube, served, lambda obj: self._add(feed, obj), feed.forget, feed.keep_only)
            feed.watch.start(version)

    def _add(self, feed: _Feed, obj: Object) -> None:
        source, uid, version = feed.source, obj["metadata"]["uid"], obj["metadata"]["resourceVersion"]
        with self._changing:
            if feed.exhausted.get(uid) == version:
                return
            spent = spent_references(source.kinds, obj)
            self._references.add_object(source.resource.kind, _without_own_arguments(obj), spent, feed.cluster)
            for kind in (*source.kinds, *source.unconfigured):
                if not feed.cluster:
                    add_owner(self._usage, kind, obj)
                elif kind.owns:
                    add_owner(theirs := Usage(), kind, obj)
                    self._usage.absorb(theirs, feed.cluster)
            if self._on_object and not feed.cluster:
                self._on_object(source, obj)
            if self._follows:
                writes = feed.writers and feed.writers.see(source.resource, source.kinds, obj)
                feed.exhausted[uid] = None if writes else version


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
