"""A run, from the lock in storage to the purge. docs/safety.md argues the order of its steps."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lowtide import defaults
from lowtide.errors import LowtideError
from lowtide.units import format_bytes, format_count
from lowtide.window import Phase
from lowtide_cleaner import canary, interrupts, layout, room, survey
from lowtide_cleaner.inventory import Inventory, Stat
from lowtide_cleaner.journal import Commit, Journal
from lowtide_cleaner.last_check import check_before_purge
from lowtide_cleaner.outcome import Outcome
from lowtide_cleaner.planning import brake
from lowtide_cleaner.planning.plan import Plan, make_plan
from lowtide_cleaner.storage import Guard, Storage
from lowtide_cleaner.storage.reserve import NO_ROOM
from lowtide_cleaner.surroundings import Surroundings
from lowtide_cleaner.sweep import Sweep

if TYPE_CHECKING:
    from lowtide.config import GcConfig

log = logging.getLogger(__name__)

_NANOSECONDS = 1_000_000_000
# Any undo window will do to make a quarantine an expired one, which stays while it can mend an image.
_SHORT_UNDO_WINDOW = 60.0


@dataclass(frozen=True)
class Options:
    min_age: float = defaults.MIN_AGE
    settle: float = defaults.SETTLE
    undo_window: float = 0.0
    allow_no_repositories: bool = False
    # The registry is stopped.
    offline: bool = False
    # Whether to free what earlier runs hold past their undo window, if there is room without.
    frees_expired: bool = True

    def cutoff(self, now: int) -> int:
        return now - round(self.min_age * _NANOSECONDS)

    @classmethod
    def of(cls, gc: "GcConfig") -> "Options":
        return cls(gc.min_age, gc.settle, gc.undo_window)


def plan_for(storage: Storage, surroundings: Surroundings, options: Options, now: int) -> tuple[Inventory, Plan]:
    """Reads the store, then the cluster: an image that is pushed and put to use in between is not in the plan."""
    inventory = survey.survey(storage)
    surroundings.read_usage(inventory)
    survey.read_named_blobs(inventory, list(surroundings.usage.digests), storage.read_blobs)
    surroundings.read_policies(storage, inventory, now)
    rules = surroundings.rules(options.cutoff(now))

    def stat_blobs(digests: Collection[str]) -> dict[str, Stat]:
        stats = storage.stat_blobs(digests, inventory)
        return {digest: status._replace(size=0) for digest, status in stats.items()} if storage.keeps_deleted else stats

    only_with_data = not storage.renames and surroundings.races(storage)
    return inventory, make_plan(inventory, surroundings.usage, rules, stat_blobs, only_with_data)


def plan_notes(storage: Storage, plan: Plan) -> Iterator[str]:
    if storage.keeps_deleted:
        yield "The bucket is versioned, so deleting frees nothing until a lifecycle rule expires the old versions."
    if plan.shared_manifests:
        yield (
            f"{format_count(plan.shared_manifests, 'unused manifest')} whose data stays, as for another repository, "
            "can go only in ReadOnly mode or offline."
        )


class Run:
    def __init__(self, storage: Storage, surroundings: Surroundings, options: Options, outcome: Outcome) -> None:
        self._storage, self._surroundings, self._options, self._outcome = storage, surroundings, options, outcome
        self._lock_guard: Guard = lambda: None
        self._keep_until = 0.0
        # The runs whose undo window has ended. They stay until this one is past every refusal, or needs their room.
        self._expired: list[Journal] = []
        self.had_lock = False

    def execute(self) -> None:
        try:
            if not self._collect(may_make_room=True):
                self._collect(may_make_room=False)
        except OSError as error:
            if error.errno in NO_ROOM:
                raise room.storage_full(self._storage, self._outcome.freed) from None
            raise
        finally:
            self._outcome.capacity = self._storage.capacity()

    def _collect(self, may_make_room: bool) -> bool:
        """False if it has only made room, as on a full disk the lock itself may be unfinished."""
        storage, surroundings, outcome = self._storage, self._surroundings, self._outcome
        with storage.lock(outcome.holder) as self._lock_guard:
            self.had_lock, now = True, storage.now()
            self._recover()
            # A full disk causes refusals of its own, such as by a registry that crashes or an import that hangs.
            if self._expired and room.is_short(storage, [i for each in self._expired for i in each.held().values()]):
                self._spare_expired(survey.survey(storage), [])
                self._purge_expired()
            short = room.is_short(storage)
            # With nothing to race it, and nothing to undo now or held for undo, a run can do without a journal.
            if short and not (self._options.offline and not self._options.undo_window and not self._keep_until):
                if not may_make_room:
                    raise room.storage_full(storage, outcome.freed)
                self._make_room(self._options.cutoff(now))
                return False
            surroundings.preflight(storage)
            inventory, plan = plan_for(storage, surroundings, self._options, now)
            outcome.damage += plan.damage
            outcome.unknown = plan.unknown
            for note in (*plan_notes(storage, plan), *surroundings.warnings()):
                log.warning("%s", note)
            if not self._options.allow_no_repositories and (refusal := brake.no_repositories(inventory, plan)):
                raise refusal
            stale = surroundings.approve(plan)
            self._spare_expired(inventory, plan.items)
            if not self._options.frees_expired:
                self._expired = []
            # A bucket does not tell how near its quota it is, and the copies need room.
            if storage.room() is None:
                self._purge_expired()
            if not short:
                whole, plan = plan, room.part_that_fits(plan, inventory, surroundings.usage, storage.room())
                outcome.partial = plan is not whole
            if plan.items and short:
                self._delete_without_journal(plan, inventory)
            elif plan.items:
                log.info("Plan: remove %s, %s", format_count(len(plan.candidates), "image"), format_bytes(plan.bytes))
                self._carry_out(plan, inventory, stale)
            else:
                storage.tidy([], plan.emptied, self._guard)
            self._purge_expired()
            storage.housekeep(self._options.cutoff(now), self._guard)
        return True

    def _make_room(self, cutoff: int) -> None:
        plan = room.abandoned_uploads(self._storage, cutoff)
        if plan.items:
            self._surroundings.confirm(plan)
            log.info("The storage is full. Deleting %s first", format_count(len(plan.items), "abandoned upload"))
            self._outcome.freed += self._storage.delete_at_once(plan.items, self._guard)[0]

    def _delete_without_journal(self, plan: Plan, inventory: Inventory) -> None:
        """Wherever it stops, only garbage has gone, and the next run finds the rest."""
        storage, outcome = self._storage, self._outcome
        outcome.damage += check_before_purge(storage, inventory, self._surroundings.usage, plan.items)
        log.info("The storage is full and the registry is stopped. Deleting without a journal")
        freed, damage = storage.delete_at_once(plan.items, self._guard)
        outcome.freed += freed
        outcome.damage += damage
        outcome.removed += [image for image in plan.candidates if not storage.exists(layout.file_of(*image.key))]
        storage.tidy(plan.items, plan.emptied, self._guard)

    def _guard(self) -> None:
        self._lock_guard()
        self._surroundings.guard()

    def _recover(self) -> None:
        self._outcome.held, self._expired = 0, []
        canary.remove_leftovers(self._storage)
        # Rolling back first: on S3 it reads tags' histories, which finishing trims.
        for journal in sorted(Journal.find_all(self._storage), key=lambda journal: bool(journal.commit)):
            if not (commit := journal.commit):
                count = journal.roll_back(self._lock_guard)
                log.info("Rolled back the interrupted run %s: %s", journal.run, format_count(count, "item"))
            elif commit.time < commit.keep_until <= self._storage.now() / _NANOSECONDS:
                self._outcome.held += journal.held_bytes()
                journal.tidy(self._guard)
                self._expired.append(journal)
            else:
                self._finish(journal, commit)

    def _carry_out(self, plan: Plan, inventory: Inventory, stale: bool) -> None:
        journal = Journal(self._storage, self._outcome.run, plan.items, plan.emptied)
        sweep = Sweep(journal, inventory, self._surroundings, self._guard, self._lock_guard)
        try:
            self._guard()
            self._write(journal)
            sweep.execute(stale, self._options.settle, undo=bool(self._options.undo_window or self._keep_until))
            self._guard()
            interrupts.disarm()
            now = self._storage.now() / _NANOSECONDS
            # A held quarantine may need blobs that this run took, so this one stays at least as long.
            commit = Commit(now, max(now + self._options.undo_window, self._keep_until))
            journal.write_commit(commit)
        except BaseException:
            interrupts.disarm()
            self._roll_back(journal)
            raise
        known = {damage.path for damage in self._outcome.damage}
        self._outcome.damage += [damage for damage in sweep.damage if damage.path not in known]
        gone = {journal.items[number][:3] for number in sweep.going}
        for candidate in plan.candidates:
            (self._outcome.removed if candidate.key in gone else self._outcome.spared).append(candidate)
        self._surroundings.enter(Phase.PURGING)
        self._finish(journal, commit)
        self._surroundings.after_purge()

    def _write(self, journal: Journal) -> None:
        try:
            journal.write()
        except OSError as error:
            # A user's quota does not show in the volume's free room.
            if error.errno not in NO_ROOM or not self._expired:
                raise
            self._purge_expired()
            journal.write()

    def _roll_back(self, journal: Journal) -> None:
        """It only puts things back, so the lock in storage is right enough, even without the Lease."""
        try:
            if not journal.is_committed() and (count := journal.roll_back(self._lock_guard)):
                log.info("Rolled back: %s restored", format_count(count, "item"))
        except (OSError, LowtideError) as error:
            log.error("The roll-back is unfinished, and the next run completes it: %s", error)

    def _finish(self, journal: Journal, commit: Commit) -> None:
        journal.tidy(self._guard)
        # Even if its window has ended by now: only the next run asks whether it can mend an image.
        if commit.keep_until > commit.time:
            self._keep_until = max(self._keep_until, commit.keep_until)
            self._outcome.held += journal.held_bytes()
        else:
            self._purge(journal)

    def _spare_expired(self, inventory: Inventory, going: list[layout.Item]) -> None:
        """If one can mend a broken image, all stay, and so does this run's: its parts may be spread over several."""
        if self._expired:
            from lowtide_cleaner.undo.purging import mendable

            if found := mendable(self._storage, self._expired, inventory, self._surroundings.usage, going):
                self._outcome.damage += [damage for damage in found if damage not in self._outcome.damage]
                self._expired = []
                self._options = replace(self._options, undo_window=self._options.undo_window or _SHORT_UNDO_WINDOW)

    def _purge_expired(self) -> None:
        while self._expired:
            self._outcome.held -= self._expired[0].held_bytes()
            self._purge(self._expired.pop(0))

    def _purge(self, journal: Journal) -> None:
        freed, damage = journal.purge(self._guard)
        self._outcome.freed += freed
        self._outcome.damage += damage
