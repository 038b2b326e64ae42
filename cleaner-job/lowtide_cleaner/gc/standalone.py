"""The ports without a cluster, for `gc run` and for commands with `--root`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lowtide.errors import Reason, Refused
from lowtide_cleaner.gc.ports import Barrier, RuleSource, Snapshot, UsageSource
from lowtide_cleaner.gc.preflight import check_registry
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.planning.references.stored import Tags
from lowtide_cleaner.planning.rules import Judge, Rules
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage import Files, Isolation, Storage, records

if TYPE_CHECKING:
    from lowtide_cleaner.registry.cache import DescriptorCache
    from lowtide_cleaner.registry.client import Registry


class NoCluster(UsageSource):
    def __init__(self, storage: Files) -> None:
        self._storage = storage

    def read(self, inventory: Inventory, held: Tags) -> Usage:
        return Usage()

    def refresh(self, relist: bool) -> Usage:
        return Usage()

    def doubt(self, repositories: Sequence[str]) -> Refused | None:
        if not (repositories and self._storage.exists(records.CLUSTER)):
            return None
        return Refused(
            Reason.CLUSTER_UNREADABLE, "A cluster uses this store, and only its own runs can see what it needs."
        )


class FixedRules(RuleSource):
    def __init__(self, judge: Judge) -> None:
        self._judge = judge

    def rules(self, snapshot: Snapshot) -> Rules:
        return Rules(self._judge, snapshot.cutoff)


class StoppedRegistry(Barrier):
    isolation = Isolation.STOPPED

    def __init__(self, cache: "DescriptorCache | None" = None) -> None:
        self.cache = cache


class RunningRegistry(Barrier):
    """Nothing keeps writers off, so only settling protects their pushes."""

    isolation = Isolation.ONLINE

    def __init__(self, registry: "Registry") -> None:
        self._registry, self.cache = registry, registry.cache

    def preflight(self, storage: Storage) -> None:
        check_registry(storage, self._registry)
