"""From the journal to the commit: move the garbage, wait, read everything again, and put back what is needed."""

import logging
import time
from collections.abc import Collection, Iterator

from lowtide.errors import Reason, Refused
from lowtide.units import format_count, format_duration
from lowtide.window import Phase
from lowtide_cleaner.gc.last_check import check_before_purge
from lowtide_cleaner.gc.planner import Planned
from lowtide_cleaner.gc.ports import Barrier, OpenWindow, UsageSource
from lowtide_cleaner.model.inventory import Damage
from lowtide_cleaner.model.layout import BLOB, TAG, UPLOAD, Item
from lowtide_cleaner.planning import rescue
from lowtide_cleaner.quarantine.journal import Commit, Journal
from lowtide_cleaner.runtime.progress import progress
from lowtide_cleaner.storage import Guard, Isolation, NewQuarantine, survey

log = logging.getLogger(__name__)

# With a settle time this long, an early rescan is worth its cost: what a racing push needs comes back at once.
_EARLY_RESCAN_SECONDS = 2.0
# A cluster that keeps naming new images must not hold the commit off for ever.
_CATCH_UPS = 3
_SETTLES = 4
# While it settles, an image that comes into use is put back this soon.
_POLL_SECONDS = 0.5


class Sweep:
    """A run calls its steps in their order. `guard` allows removing, and `lock_guard` putting back."""

    def __init__(
        self,
        journal: Journal,
        quarantine: NewQuarantine,
        planned: Planned,
        source: UsageSource,
        barrier: Barrier,
        guard: Guard,
        lock_guard: Guard,
    ) -> None:
        self.journal, self._quarantine, self._storage = journal, quarantine, journal.storage
        self._rules, self._source, self._barrier = planned.rules, source, barrier
        self._guard, self._lock_guard = guard, lock_guard
        self._racing = self._storage.precautions(barrier.isolation).racing
        # The store as last seen, with the quarantine put back, and the items that it shows as they were planned.
        self.inventory, self._unchanged = planned.inventory, set(range(len(journal.items)))
        self.usage = planned.rules.heeded(planned.usage)
        # The version of the usage that `to_delete` was last compared with.
        self._usage_version = self.usage.version
        # The items that are, or are about to be, in quarantine, and that nothing is known to need.
        self.to_delete, self._moved_all = set(self._unchanged), True
        self.damage: list[Damage] = []

    def prepare(self) -> None:
        """Before the window, which then needs no mark unless more comes into use."""
        self._quarantine.prepare(self._items(), self._guard)
        if self._usage_has_grown():
            self.to_delete -= self._needed()

    def move(self, window: OpenWindow, stale: bool) -> None:
        """`stale` says that much time has passed since the plan."""
        if (window.waited or stale) and self._barrier.isolation is not Isolation.STOPPED:
            self.inventory.drop_listing()
            self.inventory = survey.survey(self._storage, self.inventory)
            self._unchanged = rescue.unchanged_in_place(self.inventory, self._items())
            self._usage_version = -1
        if self._usage_has_grown():
            self.to_delete -= self._needed()
        items = self._items()
        with progress("Moving into quarantine", len(items)) as advance:
            self.to_delete, damage = self._quarantine.move_in(items, self._guard, advance)
        self.damage += damage
        self._moved_all = len(self.to_delete) == len(items)
        self._forget()
        window.moved_cached = any(items[number].kind not in (TAG, UPLOAD) for number in self.to_delete)

    def settle(self, seconds: float) -> None:
        """Waits for the requests that were under way during the move.

        One of those may have put an entry back into the cache, and a later push may have relied on that.
        """
        self._barrier.enter(Phase.SETTLING)
        if not self._racing:
            return
        for _ in range(_SETTLES):
            self._wait(seconds)
            if not self._forget():
                return
            self._rescan()
        raise Refused(
            Reason.REGISTRY_CACHES,
            f"Entries of removed blobs keep coming back into {self._barrier.cache}. "
            "Check that no other registry uses that database, and run again.",
        )

    def recheck(self) -> None:
        """Reads the cluster and then the store again, puts back what they need, and makes the last check."""
        self._refresh(relist=True)
        if self._racing or not self._moved_all:
            self._rescan()
        if finished := self._quarantine.finish_move(self._items(), self._guard):
            staying, damage = finished
            self.damage += damage
            self.journal.put_back(staying, self._lock_guard)
            self.to_delete -= staying
            self._rescan()
        self._follow_usage()
        self.damage += check_before_purge(self._storage, self.inventory, self.usage, self._items().values())

    def catch_up(self) -> None:
        """With what came into use during the checks."""
        for _ in range(_CATCH_UPS):
            self._follow_usage()

    def commit(self, hold_seconds: float) -> None:
        now = self._storage.now() / 1e9
        self._quarantine.sync()
        self.journal.write_commit(Commit(now, now + hold_seconds))

    def _forget(self) -> int:
        return self._barrier.cache.forget(self._items().values()) if self._barrier.cache else 0

    def _wait(self, seconds: float) -> None:
        end, shown = time.monotonic() + seconds, 0
        log.info("Waiting %s for pushes that raced the move", format_duration(seconds))
        if seconds >= _EARLY_RESCAN_SECONDS:
            self._rescan()
        with progress("Settling, seconds", round(seconds)) as advance:
            while (left := end - time.monotonic()) > 0:
                self._guard()
                advance((passed := round(seconds - left)) - shown)
                shown = passed
                time.sleep(min(left, _POLL_SECONDS))
                self._follow_usage()

    def _items(self) -> dict[int, Item]:
        return self.journal.select(self.to_delete)

    def _refresh(self, relist: bool) -> None:
        if not self._rules.ignores_use:
            self.usage = self._rules.heeded(self._source.refresh(relist))

    def _usage_has_grown(self) -> bool:
        self._refresh(relist=False)
        return self.usage.version != self._usage_version

    def _follow_usage(self) -> None:
        if self._usage_has_grown():
            self._put_back_needed()

    def _rescan(self) -> None:
        """Reads the store afresh, and puts back what it needs."""
        items, before = self._items(), self.inventory
        before.drop_listing()
        self.inventory = inventory = survey.scan(self._storage)
        if not inventory.repositories and before.repositories.keys() - set(self.journal.emptied):
            raise Refused(
                Reason.NO_REPOSITORIES, "The storage's repositories have vanished. Check that it is all there."
            )
        inventory.manifests = before.manifests
        in_place = {number: items.pop(number) for number in self._quarantine.in_place() & self.to_delete}
        self._unchanged = rescue.unchanged_in_place(inventory, in_place)
        self._unchanged |= rescue.overlay(inventory, items, self._quarantine.links(items))
        survey.read_manifests(inventory, self._read_blobs)
        self._put_back_needed()

    def _put_back_needed(self) -> None:
        if needed := self._needed():
            self.journal.put_back(needed, self._lock_guard)
            self.to_delete -= needed
            log.info("Restored %s that came into use", format_count(len(needed), "item"))

    def _needed(self) -> set[int]:
        usage = self.usage
        self._usage_version = usage.version
        survey.read_named_blobs(self.inventory, usage.digests, self._read_blobs)
        items = self._items()
        return rescue.needed_after_all(self.inventory, usage, items, self._unchanged & self.to_delete)

    def _read_blobs(self, digests: Collection[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        """From the registry's tree, or else from the quarantine."""
        items, held = self.journal.items, None
        for digest, data in self._storage.read_blobs(digests, limit):
            if isinstance(data, FileNotFoundError):
                held = held or {items[number].name: number for number in self.to_delete if items[number].kind == BLOB}
                try:
                    if digest in held:
                        data = self._quarantine.read_blob(held[digest], items[held[digest]], limit)
                except OSError as error:
                    data = error
            yield digest, data
