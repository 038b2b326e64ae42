"""Which cluster a store belongs to, and which kinds that had.

Another cluster's objects say nothing of what this store must keep, and those of a half-restored one say too little.
"""

from lowtide.errors import Refused
from lowtide.kube import Kube
from lowtide.resources import NAMESPACES
from lowtide.units import first_few
from lowtide_cleaner import records
from lowtide_cleaner.cluster.cluster import or_refuse
from lowtide_cleaner.records import CLUSTER
from lowtide_cleaner.storage import Storage

# Whether each kind that a run looks for is there, by its cluster ("" for the own one) and its name without a version.
Census = dict[tuple[str, str], bool]


class Identity:
    def __init__(self, kube: Kube, storage: Storage, adopt: bool = False) -> None:
        self._storage = storage
        with or_refuse("the cluster's identity"):
            self._ours: str = kube.get(NAMESPACES.path(name="kube-system"))["metadata"]["uid"]
        record = None if adopt else records.read_record(storage, CLUSTER, uid=str)
        self._stored = record["uid"] if record else None
        match record.get("kinds", []) if record else []:
            case list(pairs) if all(isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs):
                self._kinds = {(cluster, kind) for cluster, kind in pairs}
            case _:
                raise records.unreadable(storage, CLUSTER)

    def refusal(self) -> Refused | None:
        if self._stored in (None, self._ours):
            return None
        return Refused(
            "OtherCluster",
            f"{self._storage.location} belongs to the cluster whose kube-system has the UID {self._stored}, and this "
            f"one's is {self._ours}. Check the context. If this cluster now owns the registry, run once with --adopt.",
        )

    def lost_kinds(self, census: Census) -> Refused | None:
        lost = [key for key, there in census.items() if not there and key in self._kinds]
        if not lost:
            return None
        names = [f"{kind} in the cluster {cluster}" if cluster else kind for cluster, kind in lost]
        return Refused(
            "KindGone",
            f"Earlier runs read {first_few(names)}, whose CRD is gone or going. Its objects may have kept images. "
            "Suspend the CronJob until the CRD and its objects are back. If they are gone for good, run "
            "`gc auto-cleanup --adopt` once.",
        )

    def claim(self, census: Census) -> None:
        kinds = self._kinds.union(key for key, there in census.items() if there)
        if (self._stored, self._kinds) != (self._ours, kinds):
            records.write_record(self._storage, CLUSTER, {"uid": self._ours, "kinds": sorted(kinds)})
            self._stored, self._kinds = self._ours, kinds
