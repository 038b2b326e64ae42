"""A run, from the lock in storage to the purge. docs/safety.md argues the order of its steps."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lowtide import defaults
from lowtide.errors import LowtideError
from lowtide.units import format_bytes, format_count
from lowtide.window import Phase
from lowtide_cleaner.gc import full_disk as room
from lowtide_cleaner.gc import preflight as canary
from lowtide_cleaner.gc.last_check import check_before_purge
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.ports import Surroundings
from lowtide_cleaner.gc.sweep import Sweep
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.inventory import Inventory, Stat
from lowtide_cleaner.planning import brake
from lowtide_cleaner.planning.plan import Plan, make_plan
from lowtide_cleaner.quarantine import expiry
from lowtide_cleaner.quarantine.expiry import UndoWindow
from lowtide_cleaner.quarantine.journal import Chooser, Commit, Journal
from lowtide_cleaner.quarantine.needs import held_tags
from lowtide_cleaner.quarantine.quarantines import Quarantines
from lowtide_cleaner.runtime import interrupts
from lowtide_cleaner.storage import Guard, Storage, survey
from lowtide_cleaner.storage.filesystem.reserve import NO_ROOM

if TYPE_CHECKING:
    from lowtide.config import GcConfig

log = logging.getLogger(__name__)

_NANOSECONDS = 1_000_000_000


@dataclass(frozen=True)
class Options:
    min_age: float = defaults.MIN_AGE
    settle: float = defaults.SETTLE
    undo_window: UndoWindow = None
    allow_no_repositories: bool = False
    # The registry is stopped.
    offline: bool = False
    # Whether to free what earlier runs hold past their undo window, if there is room without.
    frees_expired: bool = True
    by: Chooser = "rules"

    def cutoff(self, now: int) -> int:
        return now - round(self.min_age * _NANOSECONDS)

    @classmethod
    def of(cls, gc: "GcConfig") -> "Options":
        return cls(gc.min_age, gc.settle, gc.undo_window)

    @classmethod
    def without_cluster(cls, gc: "GcConfig") -> "Options":
        """`gc run` stands in for the registry's own collector, so it holds nothing unless the config says so."""
        return cls(gc.min_age, gc.settle, gc.undo_window if "undo_window" in gc.model_fields_set else None)


def read_store(storage: Storage, surroundings: Surroundings, journals: Sequence[Journal]) -> Inventory:
    """Reads the store, then the cluster: an image that is pushed and put to use in between is not in the plan."""
    inventory = survey.survey(storage)
    surroundings.read_usage(inventory, held_tags(journals))
    survey.read_named_blobs(inventory, list(surroundings.usage.digests), storage.read_blobs)
    return inventory


def plan_for(storage: Storage, surroundings: Surroundings, inventory: Inventory, options: Options, now: int) -> Plan:
    surroundings.read_policies(storage, inventory, now)
    rules = surroundings.rules(options.cutoff(now))

    def stat_blobs(digests: Collection[str]) -> dict[str, Stat]:
        stats = storage.stat_blobs(digests, inventory)
        return {digest: status._replace(size=0) for digest, status in stats.items()} if storage.keeps_deleted else stats

    only_with_data = not storage.renames and surroundings.races(storage)
    return make_plan(inventory, surroundings.usage, rules, stat_blobs, only_with_data)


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
        self.had_lock = False

    def execute(self) -> None:
        try:
            if not self._collect(may_make_room=True):
                self._collect(may_make_room=False)
        except OSError as error:
            if error.errno in NO_ROOM:
                raise room.storage_full(self._storage, self._outcome.freed, self._outcome.held) from None
            raise
        finally:
            self._outcome.capacity = self._storage.capacity()

    def _collect(self, may_make_room: bool) -> bool:
        """False if it has only made room, as on a full disk the lock itself may be unfinished."""
        storage, surroundings, outcome = self._storage, self._surroundings, self._outcome
        with storage.lock(outcome.holder) as self._lock_guard:
            self.had_lock, now = True, storage.now()
            canary.remove_leftovers(storage)
            self._quarantines = quarantines = Quarantines(
                storage, outcome, self._lock_guard, self._guard, self._options.undo_window
            )
            quarantines.recover()
            surroundings.identify(storage)
            # A full disk causes refusals of its own, such as by a registry that crashes or an import that hangs.
            if quarantines.is_in_the_way():
                self._free_due(self._read_and_bring_back())
            short = room.is_nearly_full(storage)
            if short and self._needs_journal():
                if not may_make_room:
                    raise room.storage_full(storage, outcome.freed, outcome.held)
                self._make_room(self._options.cutoff(now))
                return False
            surroundings.preflight(storage)
            inventory, plan, stale = self._approved_plan(now)
            if surroundings.prune_platforms():
                inventory, plan, stale = self._approved_plan(now)
            # Only now, so that a run which is refused deletes nothing, and before the sweep, which may need the room.
            if self._options.frees_expired:
                self._free_due(inventory)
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
            storage.housekeep(self._options.cutoff(now), self._guard)
            surroundings.finish()
        return True

    def _read_and_bring_back(self) -> Inventory:
        inventory = read_store(self._storage, self._surroundings, self._quarantines.journals)
        if self._quarantines.bring_back(inventory, self._surroundings.usage):
            inventory.drop_listing()
            inventory = read_store(self._storage, self._surroundings, self._quarantines.journals)
        return inventory

    def _approved_plan(self, now: int) -> tuple[Inventory, Plan, bool]:
        """The last says whether the store may have changed much since."""
        inventory = self._read_and_bring_back()
        plan = plan_for(self._storage, self._surroundings, inventory, self._options, now)
        self._outcome.note_damage(plan.damage)
        self._outcome.unknown = plan.unknown
        for note in (*plan_notes(self._storage, plan), *self._surroundings.warnings()):
            log.warning("%s", note)
        if not self._options.allow_no_repositories and (refusal := brake.no_repositories(inventory, plan)):
            raise refusal
        return inventory, plan, self._surroundings.approve(plan)

    def _free_due(self, inventory: Inventory, full: bool = False) -> None:
        self._quarantines.free_due(inventory, self._surroundings.usage, self._surroundings.doubt_of_use, full)

    def _needs_journal(self) -> bool:
        """On a full disk, a run that nothing races can do without, unless it or an earlier run is to hold something."""
        holds = self._options.undo_window not in (None, 0, defaults.AUTO)
        return not self._options.offline or holds or bool(self._quarantines.journals)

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

    def _carry_out(self, plan: Plan, inventory: Inventory, stale: bool) -> None:
        journal = Journal(self._storage, self._outcome.run, plan.items, plan.emptied, self._options.by)
        sweep = Sweep(journal, inventory, self._surroundings, self._guard, self._lock_guard)
        window = expiry.length_of(self._options.undo_window)
        try:
            self._guard()
            self._write(journal, inventory)
            # An image that an earlier run holds may need what this one takes.
            sweep.execute(stale, self._options.settle, undo=bool(window or self._quarantines.journals))
            self._guard()
            interrupts.disarm()
            now = self._storage.now() / _NANOSECONDS
            journal.write_commit(Commit(now, now + window))
        except BaseException:
            interrupts.disarm()
            self._roll_back(journal)
            raise
        known = {damage.path for damage in self._outcome.damage}
        self._outcome.damage += [damage for damage in sweep.damage if damage.path not in known]
        gone = {journal.items[number].key for number in sweep.to_delete}
        for candidate in plan.candidates:
            (self._outcome.removed if candidate.key in gone else self._outcome.spared).append(candidate)
        self._surroundings.enter(Phase.PURGING)
        self._quarantines.take_over(journal)
        self._surroundings.after_purge()

    def _write(self, journal: Journal, inventory: Inventory) -> None:
        try:
            journal.write()
        except OSError as error:
            # A user's quota does not show in the volume's free room.
            if error.errno not in NO_ROOM:
                raise
            self._free_due(inventory, full=True)
            journal.write()

    def _roll_back(self, journal: Journal) -> None:
        """Rolling back needs only the storage lock."""
        try:
            if not journal.is_committed() and (count := self._quarantines.roll_back(journal)):
                log.info("Rolled back: %s restored", format_count(count, "item"))
        except (OSError, LowtideError) as error:
            log.error("The roll-back is unfinished, and the next run completes it: %s", error)
