"""From the journal to the moment before the commit: move, settle, look again and restore."""

import logging
import time
from collections.abc import Collection, Iterator

from lowtide.errors import Reason, Refused
from lowtide.units import format_count, format_duration
from lowtide.window import Phase
from lowtide_cleaner.gc.last_check import check_before_purge
from lowtide_cleaner.gc.ports import Surroundings
from lowtide_cleaner.model.inventory import Damage, Inventory
from lowtide_cleaner.model.layout import BLOB, TAG, UPLOAD
from lowtide_cleaner.planning import rescue
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.runtime.progress import progress
from lowtide_cleaner.storage import Guard, survey

log = logging.getLogger(__name__)

# With a settle time this long, a first look is worth its cost: what a racing push needs comes back at once.
_EARLY_LOOK_SECONDS = 2.0
# A cluster that keeps naming new images must not hold the commit off for ever.
_LAST_LOOKS = 3
# While it settles, an image that comes into use is put back this soon.
_POLL_SECONDS = 0.5


class Sweep:
    """`guard` allows removing. `lock_guard` allows putting back, which needs no Lease."""

    def __init__(
        self, journal: Journal, inventory: Inventory, surroundings: Surroundings, guard: Guard, lock_guard: Guard
    ) -> None:
        self._journal, self._storage, self._surroundings = journal, journal.storage, surroundings
        self._guard, self._lock_guard = guard, lock_guard
        # The store as last seen, with the quarantine put back, and the items that it shows as they were planned.
        self._inventory, self._unchanged = inventory, set(range(len(journal.items)))
        self._usage_version = surroundings.usage.version
        # The items that are, or are about to be, in quarantine, and that nothing is known to need.
        self.to_delete = set(self._unchanged)
        self.damage: list[Damage] = []

    def execute(self, stale: bool, settle: float, undo: bool) -> None:
        """`stale` says that the store may have changed much since the plan."""
        surroundings, quarantine = self._surroundings, self._journal.quarantine
        racing = surroundings.races(self._storage)
        quarantine.prepare(self._journal.select(self.to_delete), racing, undo, self._guard)
        # Before the window, which then needs no mark unless more comes into use.
        self._spare_what_came_into_use()
        if (surroundings.drain() or stale) and surroundings.takes_writes:
            self._inventory.drop_listing()
            self._inventory = survey.survey(self._storage, self._inventory)
            self._unchanged = rescue.unchanged_in_place(self._inventory, self._journal.select(self.to_delete))
            self._usage_version = -1
        self._spare_what_came_into_use()
        complete = self._move()
        settled = time.monotonic() + settle
        surroundings.enter(Phase.SETTLING)

        if racing:
            log.info("Waiting %s for pushes that raced the move", format_duration(settle))
            if settle >= _EARLY_LOOK_SECONDS:
                self._rescan()
            self._wait_until(settled, settle)
        surroundings.refresh_usage(thorough=True)
        if racing or not complete:
            self._rescan()
        if finished := quarantine.finish_move(self._journal.select(self.to_delete), self._guard):
            staying, damage = finished
            self.damage += damage
            self._journal.put_back(staying, self._lock_guard)
            self.to_delete -= staying
            self._rescan()
        self.damage += self._check()
        surroundings.before_commit()
        for _ in range(_LAST_LOOKS):
            if self._usage_has_grown():
                self._restore()

    def _spare_what_came_into_use(self) -> None:
        if self._usage_has_grown():
            self.to_delete -= self._needed()

    def _check(self) -> list[Damage]:
        if self._usage_has_grown():
            self._restore()
        to_delete = self._journal.select(self.to_delete).values()
        return check_before_purge(self._storage, self._inventory, self._surroundings.usage, to_delete)

    def _usage_has_grown(self) -> bool:
        self._surroundings.refresh_usage(thorough=False)
        return self._surroundings.usage.version != self._usage_version

    def _move(self) -> bool:
        """Whether all of it moved."""
        items = self._journal.select(self.to_delete)
        with progress("Moving into quarantine", len(items)) as advance:
            self.to_delete, damage = self._journal.quarantine.move_in(items, self._guard, advance)
        self.damage += damage
        self._surroundings.after_move(any(items[number].kind not in (TAG, UPLOAD) for number in self.to_delete))
        return len(self.to_delete) == len(items)

    def _rescan(self) -> None:
        """Reads the store afresh, and restores what it needs."""
        items, before = self._journal.select(self.to_delete), self._inventory
        before.drop_listing()
        self._inventory = inventory = survey.scan(self._storage)
        if not inventory.repositories and before.repositories.keys() - set(self._journal.emptied):
            raise Refused(
                Reason.NO_REPOSITORIES, "The storage's repositories have vanished. Check that it is all there."
            )
        inventory.manifests = before.manifests
        in_place = {number: items.pop(number) for number in self._journal.quarantine.in_place() & self.to_delete}
        self._unchanged = rescue.unchanged_in_place(inventory, in_place)
        self._unchanged |= rescue.overlay(inventory, items, self._journal.quarantine.links(items))
        survey.read_manifests(inventory, self._read_blobs)
        self._restore()

    def _restore(self) -> None:
        if needed := self._needed():
            self._journal.put_back(needed, self._lock_guard)
            self.to_delete -= needed
            log.info("Restored %s that came into use", format_count(len(needed), "item"))

    def _needed(self) -> set[int]:
        usage = self._surroundings.usage
        self._usage_version = usage.version
        survey.read_named_blobs(self._inventory, usage.digests, self._read_blobs)
        items = self._journal.select(self.to_delete)
        return rescue.needed_after_all(self._inventory, usage, items, self._unchanged & self.to_delete)

    def _read_blobs(self, digests: Collection[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        """From the registry's tree, or else from the quarantine."""
        items, held = self._journal.items, None
        for digest, data in self._storage.read_blobs(digests, limit):
            if isinstance(data, FileNotFoundError):
                held = held or {items[number].name: number for number in self.to_delete if items[number].kind == BLOB}
                try:
                    if digest in held:
                        data = self._journal.quarantine.read_blob(held[digest], items[held[digest]], limit)
                except OSError as error:
                    data = error
            yield digest, data

    def _wait_until(self, moment: float, settle: float) -> None:
        with progress("Settling, seconds", round(settle)) as advance:
            shown = 0
            while (left := moment - time.monotonic()) > 0:
                self._guard()
                advance((passed := round(settle - left)) - shown)
                shown = passed
                time.sleep(min(left, _POLL_SECONDS))
                if self._usage_has_grown():
                    self._restore()
