"""What a cluster uses: the `UsageSource` of runs and previews."""

from collections.abc import Callable, Sequence
from functools import cached_property

from lowtide.errors import Refused
from lowtide_cleaner.cluster.cluster import Cluster, or_refuse
from lowtide_cleaner.cluster.usage.identity import NOTHING_NEW, Accepted, Identity, ServedKinds
from lowtide_cleaner.cluster.usage.reader import Reader
from lowtide_cleaner.cluster.usage.unread import unread_refusal
from lowtide_cleaner.cluster.usage.writers import Writers
from lowtide_cleaner.gc.ports import UsageSource
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.planning import keepers
from lowtide_cleaner.planning.ownership import Ownership
from lowtide_cleaner.planning.references.stored import Tags
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage import Files


class ClusterUsage(UsageSource):
    """For a run, it `follows` changes by watches, until `close`."""

    def __init__(
        self, cluster: Cluster, storage: Files, accepted: Accepted = NOTHING_NEW, follows: bool = False
    ) -> None:
        self._cluster, self._storage, self._accepted = cluster, storage, accepted
        self._writers = Writers(cluster.profiles) if follows else None
        self._belongs_to_platform = Ownership(cluster.profiles, Usage()).manages
        self._reader: Reader | None = None

    @cached_property
    def identity(self) -> Identity:
        return Identity(self._cluster.kube, self._storage, self._accepted)

    def identify(self) -> None:
        if refusal := self.identity.refusal():
            raise refusal

    def read(self, inventory: Inventory, held: Tags) -> Usage:
        self.close()
        self._reader = Reader(self._cluster, inventory, held, self._writers)
        self._inventory, self._usage = inventory, self.refresh(relist=True)
        self._served_kinds: ServedKinds | None = None
        # Which repositories may lose images. Once the policies are read, they narrow it.
        self.is_managed: Callable[[str], bool] = lambda repository: True
        return self._usage

    def refresh(self, relist: bool) -> Usage:
        assert self._reader
        self._reader.list_all() if relist else self._reader.catch_up()
        return self._reader.usage()

    def doubt(self, repositories: Sequence[str]) -> Refused | None:
        """In a platform's repositories its own kinds decide, so others need not be readable. Not so in a Dataset's."""
        if not repositories:
            return None
        missing = self.identity.missing_kinds(self._served(), self._cluster.profiles, repositories)
        return missing or (None if all(map(self._belongs_to_platform, repositories)) else self.unread())

    def unread(self) -> Refused | None:
        """Names the kinds that could not be read."""
        return (
            unread_refusal(unread, self._cluster.config) if self._reader and (unread := self._reader.unread()) else None
        )

    def warnings(self) -> list[str]:
        return [str(refusal)] if (refusal := self.unread()) else []

    def claim(self) -> bool:
        """Records that the store is this cluster's, and which kinds the plan relies on. False if there is no room."""
        return self.identity.claim(self._served())

    def active_writers(self) -> tuple[str, ...]:
        assert self._reader and self._writers
        self._reader.catch_up()
        with or_refuse("the writer Pods"):
            return tuple(self._writers.active(self._cluster.kube))

    def close(self) -> None:
        if self._reader:
            self._reader.stop()

    def _served(self) -> ServedKinds:
        """As they were when the plan was made."""
        assert self._reader
        if not self._served_kinds:
            uses = keepers.uses_in(self._inventory, self._usage, self.is_managed)
            keeping = {(use.cluster, use.user.kind) for _, users in uses for use in users}
            self._served_kinds = self._reader.served_kinds(self.identity.earlier_kinds, keeping)
        return self._served_kinds
