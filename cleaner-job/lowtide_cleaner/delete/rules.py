"""The `RuleSource` of `lowtide delete`.

No policy has a say, so neither its status nor the record of use is written. There is no brake either: that guards
against a wrong picture of the cluster, and these images were named.
"""

from collections.abc import Sequence

from lowtide.errors import Refused
from lowtide.names import KEEP_LABEL
from lowtide.profiles import Profile
from lowtide_cleaner.cluster.usage import ClusterUsage
from lowtide_cleaner.delete.deletion import Deletion
from lowtide_cleaner.gc.ports import RuleSource, Snapshot
from lowtide_cleaner.planning.ownership import Ownership
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.planning.rules import Rules
from lowtide_cleaner.planning.selection import NamedRules
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage import Catalog
from lowtide_cleaner.storage.labels import LabelReader


class NamedImages(RuleSource):
    def __init__(self, deletion: Deletion, storage: Catalog, usage: ClusterUsage, profiles: Sequence[Profile]) -> None:
        self._deletion, self._storage, self._usage, self._profiles = deletion, storage, usage, profiles

    def rules(self, snapshot: Snapshot) -> Rules:
        labels = LabelReader(snapshot.inventory, self._storage.read_blobs, [KEEP_LABEL])
        selection = self._deletion.select(snapshot, labels)
        return NamedRules(
            selection.judge,
            snapshot.now,
            Ownership(self._profiles, snapshot.usage).owner_of,
            # All but the named images are roots, so they need no use to keep them.
            ignores_use=self._deletion.force,
            warnings=self._usage.warnings(),
            links=selection.links,
        )

    def check(self, plan: Plan, later: Sequence[str] = ()) -> None:
        """Refuses as `approve` does, and writes nothing. `later` are more repositories that are to lose images."""
        self._deletion.check(plan)
        self._require_known_use([*(image.repository for image in plan.candidates), *later])

    def approve(self, plan: Plan) -> None:
        self.check(plan)
        self._usage.claim()

    def reapprove(self, plan: Plan, usage: Usage) -> None:
        self._require_known_use([image.repository for image in plan.candidates])

    def _require_known_use(self, affected: Sequence[str]) -> None:
        if affected and not self._deletion.force and (refusal := self._usage.doubt(affected) or self._usage.unread()):
            raise Refused(refusal.reason, f"{refusal} `lowtide delete --force` removes named images all the same.")
