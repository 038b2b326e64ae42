"""A run, from the lock in storage to the purge. Start reading at `Run._collect`; docs/safety.md argues its order."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from lowtide import defaults
from lowtide.errors import LowtideError
from lowtide.units import format_bytes, format_count
from lowtide.window import Phase
from lowtide_cleaner.gc import full_disk
from lowtide_cleaner.gc.last_check import check_before_purge
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.planner import Options, Planned, plan_for, read_store
from lowtide_cleaner.gc.ports import Barrier, RuleSource, Snapshot, UsageSource
from lowtide_cleaner.gc.preflight import remove_canaries
from lowtide_cleaner.gc.sweep import Sweep
from lowtide_cleaner.model import layout
from lowtide_cleaner.planning import brake
from lowtide_cleaner.planning.plan import Candidate, Plan
from lowtide_cleaner.quarantine import expiry
from lowtide_cleaner.quarantine.journal import Journal, quarantine_folder
from lowtide_cleaner.quarantine.needs import held_tags
from lowtide_cleaner.quarantine.quarantines import Quarantines
from lowtide_cleaner.quarantine.removals import RemovalLog
from lowtide_cleaner.runtime import interrupts
from lowtide_cleaner.storage import Isolation, Storage, records
from lowtide_cleaner.storage.room import NO_ROOM

log = logging.getLogger(__name__)


class _MadeRoom(Exception):
    """The run must start again, as on a full disk the lock itself may be unfinished."""


class Run:
    """`confirm` asks the user before anything goes. What happens is written into `outcome`."""

    def __init__(
        self,
        storage: Storage,
        usage: UsageSource,
        rules: RuleSource,
        barrier: Barrier,
        options: Options,
        outcome: Outcome,
        confirm: Callable[[Plan], None] | None = None,
    ) -> None:
        self._storage, self._usage, self._rules, self._barrier = storage, usage, rules, barrier
        self._options, self._outcome, self._confirm = options, outcome, confirm
        self._precautions, self._has_made_room = storage.precautions(barrier.isolation), False
        self._removals = RemovalLog(storage, outcome.run, options.by)

    def execute(self) -> None:
        try:
            while True:
                with suppress(_MadeRoom), self._storage.lock(self._outcome.holder) as self._lock_guard:
                    self._outcome.had_lock = True
                    return self._collect(self._storage.now())
        except OSError as error:
            if error.errno in NO_ROOM:
                raise full_disk.storage_full(self._storage, self._outcome.freed, self._outcome.held) from None
            raise
        finally:
            self._outcome.capacity = self._storage.capacity()

    def _collect(self, now: int) -> None:
        storage, barrier, options, racing = self._storage, self._barrier, self._options, self._precautions.racing
        # Recover from a run that died, and check that this one may go on.
        remove_canaries(storage)
        self._quarantines = Quarantines(storage, self._outcome, self._lock_guard, self._guard, options.undo_window)
        self._quarantines.recover()
        self._usage.identify()
        barrier.check_alone()
        if fits_journal := self._make_room(now):
            barrier.preflight(storage)
        if barrier.cache and not storage.exists(records.REDIS):
            records.write_if_room(storage, records.REDIS, records.encode(records.REDIS, records.Record()))

        # Plan. Earlier runs' quarantines are freed only afterwards, so that a refused plan frees nothing.
        planned = self._approved_plan(now)
        if self._rules.prune():
            planned = self._approved_plan(now)
        if options.frees_expired:
            self._free_due(planned)

        if not fits_journal and planned.plan.items:
            self._delete_without_journal(planned, now)
        elif not (plan := self._part_that_fits(planned)).items:
            storage.tidy([], plan.emptied, self._guard)
        else:
            with ExitStack() as window, self._journaled(planned, plan) as sweep:
                # Move the garbage into quarantine, while writers are kept off.
                sweep.prepare()
                sweep.move(window.enter_context(barrier.window(until_purge=not racing)), stale=bool(self._confirm))
                if racing:
                    window.close()
                # Let racing pushes land, and put back whatever is needed after all.
                sweep.settle(options.settle)
                sweep.recheck()
                self._rules.reapprove(plan, sweep.usage)
                barrier.check_alone()
                # Any failure until the commit rolls the run back. After it, the quarantine is held or purged.
                self._commit(sweep, plan)
                barrier.enter(Phase.PURGING)
                self._quarantines.take_over(sweep.journal)
        self._removals.finish(now / 1e9)
        storage.housekeep(options.cutoff(now), self._guard)
        self._rules.finish()

    def _guard(self) -> None:
        self._lock_guard()
        self._barrier.guard()

    def _make_room(self, now: int) -> bool:
        """Whether to go by a journal. While the registry is stopped a run can do without, unless it is to hold.

        It comes before the preflight, as a full disk causes refusals of its own, such as by a registry that crashes.
        """
        storage, barrier, outcome = self._storage, self._barrier, self._outcome
        if self._quarantines.is_in_the_way():
            self._free_due(self._read_and_bring_back(now))
        holds = self._options.undo_window not in (None, 0, defaults.AUTO) or self._quarantines.journals
        if not holds and full_disk.is_full(storage) and barrier.is_down() and barrier.can_stop():
            return False
        if not storage.room().is_nearly_full():
            return True
        if not holds and (barrier.isolation is Isolation.STOPPED or (self._has_made_room and barrier.can_stop())):
            return False
        if self._has_made_room:
            raise full_disk.storage_full(storage, outcome.freed, outcome.held)
        if (plan := full_disk.abandoned_uploads(storage, self._options.cutoff(now))).items:
            if self._confirm:
                self._confirm(plan)
            log.info("The storage is full. Deleting %s first", format_count(len(plan.items), "abandoned upload"))
            outcome.freed += storage.delete_at_once(plan.items, self._guard)[0]
        self._has_made_room = True
        raise _MadeRoom

    def _read_and_bring_back(self, now: int) -> Snapshot:
        def read() -> Snapshot:
            return read_store(self._storage, self._usage, held_tags(self._quarantines.journals), self._options, now)

        snapshot = read()
        if not self._quarantines.bring_back(snapshot.inventory, snapshot.usage):
            return snapshot
        snapshot.inventory.drop_listing()
        return read()

    def _approved_plan(self, now: int) -> Planned:
        planned = plan_for(self._storage, self._read_and_bring_back(now), self._rules, self._precautions)
        plan = planned.plan
        self._outcome.note_damage(plan.damage)
        self._outcome.unknown = plan.unknown
        for warning in planned.warnings:
            log.warning("%s", warning)
        if not self._options.allow_no_repositories and (refusal := brake.no_repositories(planned.inventory, plan)):
            raise refusal
        self._rules.approve(plan)
        if self._confirm and plan.items:
            self._confirm(plan)
        return planned

    def _free_due(self, seen: Snapshot | Planned, full: bool = False) -> None:
        self._quarantines.free_due(seen.inventory, seen.usage, self._usage.doubt, full)

    def _part_that_fits(self, planned: Planned) -> Plan:
        usage = planned.rules.heeded(planned.usage)
        plan = full_disk.part_that_fits(planned.plan, planned.inventory, usage, self._storage.room())
        self._outcome.partial = plan is not planned.plan
        return plan

    def _delete_without_journal(self, planned: Planned, now: int) -> None:
        """Wherever it stops, only garbage has gone, and the next run finds the rest."""
        storage, outcome = self._storage, self._outcome
        with self._barrier.stopped() as was_running:
            if was_running:
                planned.inventory.drop_listing()
                planned = self._approved_plan(now)
            plan = planned.plan
            outcome.damage += check_before_purge(storage, planned.inventory, planned.usage, plan.items)
            if self._barrier.cache:
                self._barrier.cache.forget(plan.items)
            log.warning("The storage is full, so this run deletes without a journal, and can't be undone")
            try:
                freed, damage = storage.delete_at_once(plan.items, self._guard)
                outcome.freed += freed
                outcome.damage += damage
                storage.tidy(plan.items, plan.emptied, self._guard)
            finally:
                outcome.removed += [each for each in plan.candidates if not storage.exists(layout.file_of(*each.key))]
                self._removals.note(outcome.removed, planned.inventory, storage.now() / 1e9)
                self._removals.save()

    @contextmanager
    def _journaled(self, planned: Planned, plan: Plan) -> Iterator[Sweep]:
        """Writes the journal, and rolls back if the block fails before it has committed."""
        log.info("Plan: remove %s, %s", format_count(len(plan.candidates), "image"), format_bytes(plan.bytes))
        storage, run = self._storage, self._outcome.run
        # An image that an earlier run holds may need what this one takes.
        undo = bool(expiry.length_of(self._options.undo_window) or self._quarantines.journals)
        quarantine = storage.new_quarantine(quarantine_folder(run), self._precautions.racing, undo)
        journal = Journal(storage, run, quarantine, plan.items, plan.emptied, self._options.by)
        try:
            self._guard()
            self._write(journal, planned)
            yield Sweep(journal, quarantine, planned, self._usage, self._barrier, self._guard, self._lock_guard)
        except BaseException:
            interrupts.disarm()
            self._roll_back(journal)
            raise

    def _write(self, journal: Journal, planned: Planned) -> None:
        try:
            journal.write()
        except OSError as error:
            # A user's quota does not show in the volume's free room.
            if error.errno not in NO_ROOM:
                raise
            self._free_due(planned, full=True)
            journal.write()

    def _commit(self, sweep: Sweep, plan: Plan) -> None:
        def going() -> list[Candidate]:
            keys = {plan.items[number].key for number in sweep.to_delete}
            return [candidate for candidate in plan.candidates if candidate.key in keys]

        # Before the commit, so that no kill leaves an image gone without a word. A roll-back takes it back.
        self._removals.note(going(), sweep.inventory, self._storage.now() / 1e9)
        sweep.catch_up()
        self._guard()
        interrupts.disarm()
        sweep.commit(expiry.length_of(self._options.undo_window))
        known = {damage.path for damage in self._outcome.damage}
        self._outcome.damage += [damage for damage in sweep.damage if damage.path not in known]
        self._outcome.removed += (gone := going())
        self._outcome.spared += sorted(set(plan.candidates) - set(gone), key=lambda candidate: candidate.name)

    def _roll_back(self, journal: Journal) -> None:
        """Rolling back needs only the storage lock."""
        try:
            if not journal.is_committed() and (count := self._quarantines.roll_back(journal)):
                log.info("Rolled back: %s restored", format_count(count, "item"))
        except (OSError, LowtideError) as error:
            log.error("The roll-back is unfinished, and the next run completes it: %s", error)
