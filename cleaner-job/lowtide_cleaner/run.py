"""A run, from the lock in storage to the purge. docs/safety.md argues the order of its steps."""

import logging
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lowtide import defaults
from lowtide.errors import LowtideError
from lowtide.units import format_bytes, format_count, format_duration
from lowtide.window import Phase
from lowtide_cleaner import canary, interrupts, survey
from lowtide_cleaner.inventory import Inventory
from lowtide_cleaner.journal import Commit, Journal
from lowtide_cleaner.layout import BLOB, TAG, UPLOAD
from lowtide_cleaner.outcome import Outcome
from lowtide_cleaner.planning import brake, rescue
from lowtide_cleaner.planning.plan import Plan, make_plan
from lowtide_cleaner.progress import progress
from lowtide_cleaner.storage import Guard, Storage
from lowtide_cleaner.surroundings import Surroundings

if TYPE_CHECKING:
    from lowtide.config import GcConfig

log = logging.getLogger(__name__)

_NANOSECONDS = 1_000_000_000
# With a settle time this long, a first look is worth its cost: what a racing push needs comes back at once.
_EARLY_LOOK_SECONDS = 2.0


@dataclass(frozen=True)
class Options:
    min_age: float = defaults.MIN_AGE
    settle: float = defaults.SETTLE
    undo_window: float = 0.0
    allow_no_repositories: bool = False

    @classmethod
    def of(cls, gc: "GcConfig") -> "Options":
        return cls(gc.min_age, gc.settle, gc.undo_window)


def plan_for(storage: Storage, surroundings: Surroundings, options: Options, now: int) -> tuple[Inventory, Plan]:
    """Reads the store, then the cluster: an image that is pushed and put to use in between is not in the plan."""
    inventory = survey.survey(storage)
    surroundings.read_usage(inventory)
    survey.read_named_blobs(inventory, list(surroundings.usage.digests), storage.read_blobs)
    rules = surroundings.rules(now - round(options.min_age * _NANOSECONDS))
    return inventory, make_plan(
        inventory, surroundings.usage, rules, lambda blobs: storage.stat_blobs(blobs, inventory)
    )


class Run:
    def __init__(self, storage: Storage, surroundings: Surroundings, options: Options, outcome: Outcome) -> None:
        self._storage, self._surroundings, self._options, self._outcome = storage, surroundings, options, outcome
        self._inventory = Inventory()
        self._lock_guard: Guard = lambda: None
        self._keep_until = 0.0

    def execute(self) -> None:
        try:
            self._collect()
        finally:
            self._outcome.capacity = self._storage.capacity()

    def _collect(self) -> None:
        with self._storage.lock(self._outcome.holder) as self._lock_guard:
            now = self._storage.now()
            self._recover()
            self._surroundings.preflight(self._storage)
            self._inventory, plan = plan_for(self._storage, self._surroundings, self._options, now)
            self._outcome.damage += plan.damage
            self._outcome.unknown = plan.unknown
            if not self._options.allow_no_repositories and (refusal := brake.no_repositories(self._inventory, plan)):
                raise refusal
            stale = self._surroundings.approve(plan)
            if plan.items:
                log.info("Plan: remove %s, %s", format_count(len(plan.candidates), "image"), format_bytes(plan.bytes))
                self._carry_out(plan, stale)
            else:
                self._storage.tidy([], plan.emptied, self._guard)

    def _guard(self) -> None:
        self._lock_guard()
        self._surroundings.guard()

    def _recover(self) -> None:
        canary.remove_leftovers(self._storage)
        for journal in Journal.find_all(self._storage):
            if journal.commit:
                self._finish(journal, journal.commit)
            else:
                count = journal.roll_back(self._lock_guard)
                log.info("Rolled back the interrupted run %s: %s", journal.run, format_count(count, "item"))

    def _carry_out(self, plan: Plan, stale: bool) -> None:
        journal = Journal(self._storage, self._outcome.run, plan.items, plan.emptied)
        try:
            self._guard()
            journal.write()
            moved = self._sweep(journal, stale)
            self._surroundings.before_commit()
            self._guard()
            interrupts.disarm()
            now = time.time()
            # A held quarantine may need blobs that this run took, so this one stays at least as long.
            commit = Commit(now, max(now + self._options.undo_window, self._keep_until))
            journal.write_commit(commit)
        except BaseException:
            interrupts.disarm()
            self._roll_back(journal)
            raise
        gone = {journal.items[number][:3] for number in moved}
        for candidate in plan.candidates:
            (self._outcome.removed if candidate.key in gone else self._outcome.spared).append(candidate)
        self._surroundings.enter(Phase.PURGING)
        self._finish(journal, commit)

    def _sweep(self, journal: Journal, stale: bool) -> set[int]:
        """Returns the items that are in quarantine and that nothing needs."""
        surroundings, doomed = self._surroundings, dict(enumerate(journal.items))
        usage_version = surroundings.usage.version
        stale |= surroundings.drain()
        surroundings.refresh_usage(thorough=False)
        if stale or surroundings.usage.version != usage_version:
            if stale and surroundings.takes_writes:
                self._inventory = survey.survey(self._storage, self._inventory)
            survey.read_named_blobs(self._inventory, list(surroundings.usage.digests), self._storage.read_blobs)
            unchanged = rescue.unchanged_in_place(self._inventory, doomed)
            for number in rescue.needed_after_all(self._inventory, surroundings.usage, doomed, unchanged):
                del doomed[number]
        with progress("Moving into quarantine", len(doomed)) as advance:
            moved, damage = journal.quarantine.move_in(doomed, self._guard, advance)
        self._outcome.damage += damage
        surroundings.after_move(any(doomed[number].kind not in (TAG, UPLOAD) for number in moved))
        settled = time.monotonic() + self._options.settle
        surroundings.enter(Phase.SETTLING)

        if surroundings.takes_writes:
            log.info("Waiting %s for pushes that raced the move", format_duration(self._options.settle))
            if self._options.settle >= _EARLY_LOOK_SECONDS:
                moved -= self._restore_needed(journal, moved)
            self._wait_until(settled)
        if surroundings.takes_writes or len(moved) < len(doomed):
            surroundings.refresh_usage(thorough=True)
            moved -= self._restore_needed(journal, moved)
        return moved

    def _restore_needed(self, journal: Journal, moved: set[int]) -> set[int]:
        items = journal.select(moved)
        blobs = {item.name: number for number, item in items.items() if item.kind == BLOB}

        def read(digests: Collection[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
            for digest, data in self._storage.read_blobs(digests, limit):
                try:
                    if isinstance(data, FileNotFoundError) and digest in blobs:
                        data = journal.quarantine.read_blob(blobs[digest], items[blobs[digest]], limit)
                except OSError as error:
                    data = error
                yield digest, data

        inventory = survey.scan(self._storage)
        inventory.manifests = self._inventory.manifests
        unchanged = rescue.overlay(inventory, items, journal.quarantine.links(items))
        survey.read_manifests(inventory, read)
        survey.read_named_blobs(inventory, list(self._surroundings.usage.digests), read)
        needed = rescue.needed_after_all(inventory, self._surroundings.usage, items, unchanged)
        journal.put_back(needed, self._lock_guard)
        if needed:
            log.info("Restored %s that came into use", format_count(len(needed), "item"))
        self._inventory = inventory
        return needed

    def _wait_until(self, moment: float) -> None:
        with progress("Settling, seconds", round(self._options.settle)) as advance:
            while (left := moment - time.monotonic()) > 0:
                self._guard()
                time.sleep(min(left, 1.0))
                advance(1)

    def _roll_back(self, journal: Journal) -> None:
        """It only puts things back, so the lock in storage is right enough, even without the Lease."""
        try:
            if not journal.is_committed() and (count := journal.roll_back(self._lock_guard)):
                log.info("Rolled back: %s restored", format_count(count, "item"))
        except (OSError, LowtideError) as error:
            log.error("The roll-back is unfinished, and the next run completes it: %s", error)

    def _finish(self, journal: Journal, commit: Commit) -> None:
        if commit.keep_until > time.time():
            self._keep_until = max(self._keep_until, commit.keep_until)
            self._outcome.held += sum(item.size for item in journal.held().values())
            journal.tidy(self._guard)
            return
        journal.tidy(self._guard)
        freed, damage = journal.purge(self._guard)
        self._outcome.freed += freed
        self._outcome.damage += damage
