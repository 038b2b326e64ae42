"""Gathers what the policies need to judge one inventory, and records what is in use for later runs."""

from collections.abc import Callable
from dataclasses import replace

from lowtide.names import KEEP_LABEL, TTL_LABEL
from lowtide_cleaner.cluster.rules.policies import Policies
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.model.labels import Labels
from lowtide_cleaner.planning.references.stored import Tags
from lowtide_cleaner.planning.retention import Retention
from lowtide_cleaner.planning.retention.images import images_of, in_use
from lowtide_cleaner.planning.retention.rules import Facts
from lowtide_cleaner.planning.retention.slips import slips
from lowtide_cleaner.planning.rules import Judge
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage import Storage
from lowtide_cleaner.storage.history import History
from lowtide_cleaner.storage.labels import LabelReader
from lowtide_cleaner.storage.last_used import LastUsed
from lowtide_cleaner.storage.records import HISTORY

_LISTED_DOUBTS = 20


class PolicyEvaluator:
    def __init__(
        self, policies: Policies, storage: Storage, inventory: Inventory, held: Tags, now: int, keep_after_use: float
    ) -> None:
        self.policies, self._storage, self._inventory, self._now = policies, storage, inventory, now
        self.history, self._keep_after_use = History(storage), keep_after_use
        damaged = f"{storage.location}/{HISTORY} is damaged, so every image counts as just used (gc.keepAfterUse)."
        self._notes = [damaged] if self.history.is_damaged else []
        self.history.take_in(inventory, held, now / 1e9, keep_after_use)
        # A run drops its listing midway.
        self._images = {name: images_of(inventory, each) for name, each in inventory.repositories.items()}
        self._last_used = LastUsed(storage, self._images, policies.in_force)
        self._recorded_version = -1
        keys = {KEEP_LABEL, TTL_LABEL, *(key for policy in policies.in_force for key in policy.labels)}
        self._labels = LabelReader(inventory, storage.read_blobs, keys)
        # The last one made, and what it was made for.
        self.retention: Retention | None = None
        self._made_for: tuple[int, int] | None = None
        # The last usage that was widened, and its version before that.
        self._widened: tuple[int, Usage] | None = None

    def judge(self, platforms: Judge, usage: Usage, cutoff: int) -> Judge:
        """It notes the policies that turn out to have a slip in `policies`."""
        if not self.retention or self._made_for != (usage.version, cutoff):
            facts = self._facts(usage, cutoff)
            self.retention, self._made_for = self._judged(platforms, facts), (usage.version, cutoff)
            for name, problem in slips(
                self._inventory, self.retention, lambda meant: Retention(meant, platforms, facts)
            ):
                self.policies.note_problem(name, problem)
        return self.retention.judge

    def judge_if_unused(self, platforms: Judge, cutoff: int) -> Judge:
        """As if nothing had ever been in use."""
        return self._judged(platforms, replace(self._facts(Usage(), cutoff), last_used={})).judge

    def record_use(self, usage: Usage) -> None:
        """Needs the lock."""
        if usage.version != self._recorded_version:
            self._recorded_version, now = usage.version, self._storage.now() / 1e9
            used = {name: in_use(self._inventory, name, images, usage) for name, images in self._images.items()}
            self._last_used.save(used, now)
            self.history.note_used({name: digests for name, digests in used.items() if digests}, now)
        self.history.save()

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
        if len(doubts) > _LISTED_DOUBTS:
            doubts[_LISTED_DOUBTS:] = [f"{len(doubts) - _LISTED_DOUBTS:,} more images stay for such reasons."]
        idle = [tally.remark for tally in self.retention.tallies.values() if tally.remark] if self.retention else []
        return [*self.policies.warnings, *idle, *self._notes, *self._last_used.warnings, *doubts]

    def _facts(self, usage: Usage, cutoff: int) -> Facts:
        history = self.history
        return Facts(
            usage,
            self._labels.of,
            self._last_used.times,
            self._now,
            cutoff,
            self._keep_after_use,
            history.used,
            history.restored,
            history.first_pushes(),
        )

    def _judged(self, platforms: Judge, facts: Facts) -> Retention:
        def judged(labels: Callable[[str], Labels]) -> Retention:
            retention = Retention(self.policies.in_force, platforms, replace(facts, labels=labels))
            for repository in self._inventory.repositories.values():
                retention.judge(self._inventory, repository)
            return retention

        def note(digest: str) -> Labels:
            wanted.add(digest)
            return Labels()

        # A first pass only finds out whose labels matter, so that they are read together.
        wanted: set[str] = set()
        retention = judged(note)
        if not wanted:
            return retention
        self._labels.fetch(wanted)
        return judged(self._labels.of)
