"""Gathers what the policies need to judge one inventory."""

from collections.abc import Callable

from lowtide.names import KEEP_LABEL, TTL_LABEL
from lowtide_cleaner.cluster.policies import Policies
from lowtide_cleaner.inventory import Inventory
from lowtide_cleaner.labels import LabelReader, Labels
from lowtide_cleaner.last_seen import Sightings
from lowtide_cleaner.planning.retention import Facts, Retention
from lowtide_cleaner.planning.rules import Judge
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage import Storage

_LISTED_DOUBTS = 20


class Judging:
    def __init__(self, policies: Policies, storage: Storage, inventory: Inventory, now: int) -> None:
        self.policies, self._inventory, self._now = policies, inventory, now
        self.sightings = Sightings(storage, inventory, policies.in_force)
        keys = {KEEP_LABEL, TTL_LABEL, *(key for policy in policies.in_force for key in policy.labels)}
        self._labels = LabelReader(inventory, storage.read_blobs, keys)
        # The last one made, and what it was made for.
        self.retention: Retention | None = None
        self._made_for: tuple[int, int] | None = None
        # The last usage that was widened, and its version before that.
        self._widened: tuple[int, Usage] | None = None

    def judge(self, platforms: Judge, usage: Usage, cutoff: int) -> Judge:
        def judged(labels: Callable[[str], Labels]) -> Retention:
            facts = Facts(usage, labels, self.sightings.times, self._now, cutoff)
            retention = Retention(self.policies.in_force, platforms, facts)
            for repository in self._inventory.repositories.values():
                retention.judge(self._inventory, repository)
            return retention

        def note(digest: str) -> Labels:
            wanted.add(digest)
            return Labels()

        if not self.retention or self._made_for != (usage.version, cutoff):
            # A first pass only finds out whose labels matter, so that they are read together.
            wanted: set[str] = set()
            self.retention, self._made_for = judged(note), (usage.version, cutoff)
            if wanted:
                self._labels.fetch(wanted)
                self.retention = judged(self._labels.of)
        return self.retention.judge

    def widened(self, usage: Usage) -> Usage:
        """With the other names of the expired images that came into use since the plan."""
        if not self.retention or not self._made_for or usage.version == self._made_for[0]:
            return usage
        if not self._widened or self._widened[0] != usage.version:
            self._widened = usage.version, usage
            self.retention.spare_used(self._inventory, usage)
        return self._widened[1]

    def warnings(self) -> list[str]:
        doubts = sorted(self.retention.doubts) if self.retention else []
        more = [f"{len(doubts) - _LISTED_DOUBTS:,} more images stay for such reasons."] * (len(doubts) > _LISTED_DOUBTS)
        return [*self.policies.warnings, *self.sightings.warnings, *doubts[:_LISTED_DOUBTS], *more]
