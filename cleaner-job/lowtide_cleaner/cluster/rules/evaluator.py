"""Gathers what the policies need to judge one inventory, and records what is in use for later runs."""

from collections.abc import Callable
from dataclasses import replace

from lowtide.names import KEEP_LABEL, TTL_LABEL
from lowtide_cleaner.cluster.rules.policies import Policies
from lowtide_cleaner.gc.ports import Snapshot
from lowtide_cleaner.model.labels import Labels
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
    def __init__(self, policies: Policies, storage: Storage, snapshot: Snapshot, keep_after_use: float) -> None:
        self._policies, self._storage, self._snapshot = policies, storage, snapshot
        self._inventory = inventory = snapshot.inventory
        self.history, self._keep_after_use = History(storage), keep_after_use
        damaged = f"{storage.location}/{HISTORY} is damaged, so every image counts as just used (gc.keepAfterUse)."
        self._notes = [damaged] if self.history.is_damaged else []
        self.history.take_in(inventory, snapshot.held, snapshot.now / 1e9, keep_after_use)
        # A run drops its listing midway.
        self._images = {name: images_of(inventory, each) for name, each in inventory.repositories.items()}
        timed = {
            name for policy in policies.in_force if policy.unused_for for name in filter(policy.covers, self._images)
        }
        self._last_used = LastUsed(storage, {name: [image.digest for image in self._images[name]] for name in timed})
        self._recorded_version = -1
        keys = {KEEP_LABEL, TTL_LABEL, *(key for policy in policies.in_force for key in policy.labels)}
        self._labels = LabelReader(inventory, storage.read_blobs, keys)

    def evaluate(self, platforms: Judge) -> Retention:
        """It tells `policies` of those that turn out to have a slip."""
        facts = self._facts(self._snapshot.usage)
        retention = self._judged(platforms, facts)
        for name, problem in slips(self._inventory, retention, lambda meant: Retention(meant, platforms, facts)):
            self._policies.note_problem(name, problem)
        return retention

    def evaluate_if_unused(self, platforms: Judge) -> Retention:
        """As if nothing had ever been in use."""
        return self._judged(platforms, replace(self._facts(Usage()), last_used={}))

    def record_use(self, usage: Usage) -> None:
        """Needs the lock."""
        if usage.version != self._recorded_version:
            self._recorded_version, now = usage.version, self._storage.now() / 1e9
            used = {name: in_use(self._inventory, name, images, usage) for name, images in self._images.items()}
            self._last_used.save(used, now)
            self.history.note_used({name: digests for name, digests in used.items() if digests}, now)
        self.history.save()

    def warnings(self, retention: Retention) -> list[str]:
        doubts = sorted(retention.doubts)
        if len(doubts) > _LISTED_DOUBTS:
            doubts[_LISTED_DOUBTS:] = [f"{len(doubts) - _LISTED_DOUBTS:,} more images stay for such reasons."]
        idle = [tally.remark for tally in retention.tallies.values() if tally.remark]
        return [*self._policies.warnings, *idle, *self._notes, *self._last_used.warnings, *doubts]

    def _facts(self, usage: Usage) -> Facts:
        history, snapshot = self.history, self._snapshot
        past = self._keep_after_use, history.used, history.restored, history.first_pushes()
        return Facts(usage, self._labels.of, self._last_used.times, snapshot.now, snapshot.cutoff, *past)

    def _judged(self, platforms: Judge, facts: Facts) -> Retention:
        def judged(labels: Callable[[str], Labels]) -> Retention:
            retention = Retention(self._policies.in_force, platforms, replace(facts, labels=labels))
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
