"""Which cluster a store belongs to, and which kinds that had.

Another cluster's objects say nothing of what this store must keep, and those of a half-restored one say too little.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lowtide.errors import Refused
from lowtide.kube import Kube
from lowtide.profiles import Profile
from lowtide.resources import CORE_WORKLOADS, NAMESPACES
from lowtide.units import first_few
from lowtide_cleaner import records
from lowtide_cleaner.cluster.cluster import or_refuse
from lowtide_cleaner.planning.ownership import missing_owners
from lowtide_cleaner.records import CLUSTER
from lowtide_cleaner.storage import Storage

# Whether each kind that a run looks for is there, by its cluster ("" for the own one) and its name without a version.
Census = dict[tuple[str, str], bool]


class Accepted(NamedTuple):
    """What the admin vouches for. A restore makes a new cluster, so the one must not imply the other."""

    new_cluster: bool = False
    lost_kinds: bool = False


NOTHING_NEW = Accepted()


class Identity:
    def __init__(self, kube: Kube, storage: Storage, accepted: Accepted = NOTHING_NEW) -> None:
        self._storage, self._accepted = storage, accepted
        with or_refuse("the cluster's identity"):
            self._ours: str = kube.get(NAMESPACES.path(name="kube-system"))["metadata"]["uid"]
        try:
            self._stored, self._kinds = _read(storage)
        except Refused as refusal:
            # The record says both whose the store is and which kinds there were.
            if not (all(accepted) and refusal.reason == "RecordDamaged"):
                raise
            self._stored, self._kinds = None, set()

    def refusal(self) -> Refused | None:
        if self._accepted.new_cluster or self._stored in (None, self._ours):
            return None
        return Refused(
            "OtherCluster",
            f"{self._storage.location} belongs to the cluster whose kube-system has the UID {self._stored}, and this "
            f"one's is {self._ours}. Check the context. If this cluster now owns the registry, run once with --adopt.",
        )

    def missing_kinds(self, census: Census, profiles: Sequence[Profile], losing: Sequence[str]) -> Refused | None:
        """Whether a kind is absent that might keep images in the repositories that are `losing` some."""
        served = {kind for (_, kind), there in census.items() if there} | set(map(str, CORE_WORKLOADS))
        return missing_owners(profiles, served, losing) or self._lost_kinds(census)

    def _lost_kinds(self, census: Census) -> Refused | None:
        lost = [key for key, there in census.items() if not there and key in self._kinds]
        if not lost or self._accepted.lost_kinds:
            return None
        names = [f"{kind} in the cluster {cluster}" if cluster else kind for cluster, kind in lost]
        return Refused(
            "KindGone",
            f"Earlier runs read {first_few(names)}, whose CRD is gone or going. Its objects may have kept images. "
            "Suspend the CronJob until the CRD and its objects are back. If they are gone for good, run "
            "`gc auto-cleanup --forget-kinds` once.",
        )

    def claim(self, census: Census) -> None:
        kinds = {key for key, there in census.items() if there} | (set() if self._accepted.lost_kinds else self._kinds)
        if (self._stored, self._kinds) != (self._ours, kinds):
            records.write_record(self._storage, CLUSTER, {"uid": self._ours, "kinds": sorted(kinds)})
            self._stored, self._kinds = self._ours, kinds


def _read(storage: Storage) -> tuple[str | None, set[tuple[str, str]]]:
    if not (record := records.read_record(storage, CLUSTER, uid=str)):
        return None, set()
    match record.get("kinds", []):
        case list(pairs) if all(isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs):
            return record["uid"], {(cluster, kind) for cluster, kind in pairs}
    raise records.unreadable(storage, CLUSTER)
