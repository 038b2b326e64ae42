"""Which cluster a store belongs to, and which kinds and other clusters its runs have relied on.

Another cluster's objects say nothing of what this store must keep, and those of a half-restored one say too little.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from lowtide.errors import Reason, Refused
from lowtide.kube import Kube, ignoring
from lowtide.profiles import Profile
from lowtide.resources import CORE_WORKLOADS, NAMESPACES
from lowtide.units import first_few
from lowtide_cleaner.cluster.cluster import or_refuse
from lowtide_cleaner.planning.ownership import missing_owners
from lowtide_cleaner.storage import Files, records
from lowtide_cleaner.storage.records import CLUSTER, Record

# A cluster's name ("" for the own one), and a kind's without its version.
KindKey = tuple[str, str]
_FORGET = "run `gc auto-cleanup --forget-kinds` once."


@dataclass
class ServedKinds:
    """What a run found of the kinds and clusters that matter to it, or did to earlier runs."""

    # Whether each is there.
    kinds: dict[KindKey, bool] = field(default_factory=dict)
    # Those that nobody declared, and whose objects no longer keep an image.
    idle: set[KindKey] = field(default_factory=set)
    # The other clusters' UIDs, by name. None where that may not be read.
    clusters: dict[str, str | None] = field(default_factory=dict)


class Accepted(NamedTuple):
    """What the admin vouches for. A restore makes a new cluster, so the one must not imply the other."""

    new_cluster: bool = False
    lost_kinds: bool = False


NOTHING_NEW = Accepted()


class _Record(Record):
    uid: str
    kinds: list[KindKey] = msgspec.field(default_factory=list)
    clusters: dict[str, str | None] = msgspec.field(default_factory=dict)


class Identity:
    def __init__(self, kube: Kube, storage: Files, accepted: Accepted = NOTHING_NEW) -> None:
        self._storage, self._accepted = storage, accepted
        with or_refuse("the cluster's identity"):
            self._ours = _uid_of(kube)
        try:
            self._stored = records.read_record(storage, CLUSTER, _Record) or _Record("")
        except records.Damaged:
            # The record says both whose the store is and which kinds there were.
            if not all(accepted):
                raise
            self._stored = _Record("")
        # A cluster may be known by its kinds alone.
        self._stored.clusters = {name: None for name, _ in self._stored.kinds if name} | self._stored.clusters

    @property
    def earlier_kinds(self) -> set[str]:
        return {kind for _, kind in self._stored.kinds}

    def refusal(self) -> Refused | None:
        if self._accepted.new_cluster or self._stored.uid in ("", self._ours):
            return None
        return Refused(
            Reason.OTHER_CLUSTER,
            f"{self._storage.location} belongs to the cluster whose kube-system has the UID {self._stored.uid}, and "
            f"this one's is {self._ours}. Check the context. If this cluster now owns the registry, run once with "
            "--adopt.",
        )

    def missing_kinds(
        self, served: ServedKinds, profiles: Sequence[Profile], affected: Sequence[str]
    ) -> Refused | None:
        """Whether a kind or a cluster is absent that might keep images in the `affected` repositories."""
        known = {kind for (_, kind), there in served.kinds.items() if there} | set(map(str, CORE_WORKLOADS))
        return missing_owners(profiles, known, affected) or (None if self._accepted.lost_kinds else self._loss(served))

    def claim(self, served: ServedKinds) -> bool:
        """False if there is no room for the record."""
        kinds = {key for key, there in served.kinds.items() if there and key not in served.idle}
        lost_kinds, lost_clusters = (set(), {}) if self._accepted.lost_kinds else self._lost(served)
        known = {name: uid or self._stored.clusters.get(name) for name, uid in served.clusters.items()}
        record = _Record(self._ours, sorted(kinds | lost_kinds), known | lost_clusters)
        if record != self._stored:
            if not records.write_if_room(self._storage, CLUSTER, records.encode(CLUSTER, record)):
                return False
            self._stored = record
        return True

    def _loss(self, served: ServedKinds) -> Refused | None:
        kinds, clusters = self._lost(served)
        if clusters:
            return Refused(
                Reason.CLUSTER_GONE,
                f"Earlier runs read the cluster {first_few(sorted(clusters))}, to which no entry of "
                f"references.clusters leads now. Put it back. If it no longer uses this registry, {_FORGET}",
            )
        if not kinds:
            return None
        names = [f"{kind} in the cluster {cluster}" if cluster else kind for cluster, kind in sorted(kinds)]
        return Refused(
            Reason.KIND_GONE,
            f"Earlier runs read {first_few(names)}, whose CRD is gone or going. Its objects may have kept images. "
            f"Suspend the CronJob until the CRD and its objects are back. If they are gone for good, {_FORGET}",
        )

    def _lost(self, served: ServedKinds) -> tuple[set[KindKey], dict[str, str | None]]:
        """The kinds that are no longer there, under their clusters' present names, and the clusters."""
        before, now = self._stored.clusters, served.clusters
        same = {
            name for name in before.keys() & now.keys() if None in (uids := {before[name], now[name]}) or len(uids) == 1
        }
        # A copy of a cluster has its UID too, so each entry stands for one earlier one.
        others = {name: uid for name, uid in now.items() if name not in same}
        renamed, lost = {}, {}
        for name in sorted(before.keys() - same):
            if new := next((each for each, uid in others.items() if uid and uid == before[name]), None):
                renamed[name] = new
                del others[new]
            else:
                lost[name] = before[name]
        kinds = {(renamed.get(cluster, cluster), kind) for cluster, kind in self._stored.kinds}
        return {key for key in kinds if not served.kinds.get(key)}, lost


def uid_of_other(kube: Kube, name: str) -> str | None:
    """None if its account may not ask. The cluster is then known by its name alone."""
    with or_refuse(f"the identity of the cluster {name}"), ignoring(403):
        return _uid_of(kube)
    return None


def _uid_of(kube: Kube) -> str:
    uid: str = kube.get(NAMESPACES.path(name="kube-system"))["metadata"]["uid"]
    return uid
