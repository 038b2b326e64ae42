"""Which cluster a store belongs to. Another cluster's objects say nothing of what this store must keep."""

from lowtide.errors import Refused
from lowtide.kube import Kube
from lowtide.resources import NAMESPACES
from lowtide_cleaner import records
from lowtide_cleaner.cluster.cluster import or_refuse
from lowtide_cleaner.records import CLUSTER
from lowtide_cleaner.storage import Storage


class Identity:
    def __init__(self, kube: Kube, storage: Storage, adopt: bool = False) -> None:
        self._storage = storage
        with or_refuse("the cluster's identity"):
            self._ours: str = kube.get(NAMESPACES.path(name="kube-system"))["metadata"]["uid"]
        record = None if adopt else records.read_record(storage, CLUSTER, uid=str)
        self._stored = record["uid"] if record else None

    def refusal(self) -> Refused | None:
        if self._stored in (None, self._ours):
            return None
        return Refused(
            "OtherCluster",
            f"{self._storage.location} belongs to the cluster whose kube-system has the UID {self._stored}, and this "
            f"one's is {self._ours}. Check the context. If this cluster now owns the registry, run once with --adopt.",
        )

    def claim(self) -> None:
        if self._stored != self._ours:
            records.write_record(self._storage, CLUSTER, {"uid": self._ours})
            self._stored = self._ours
