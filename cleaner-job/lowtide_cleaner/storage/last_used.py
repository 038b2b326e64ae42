"""The record of when a run last saw each image in use, for `unusedFor`.

An image without an entry counts as seen now, so whatever loses an entry only makes its image stay longer.
"""

import logging
from collections.abc import Collection, Mapping

from lowtide_cleaner.model import layout
from lowtide_cleaner.storage import Files, records
from lowtide_cleaner.storage.records import LAST_SEEN, Record, Seconds

log = logging.getLogger(__name__)


class _Record(Record):
    # By repository and digest.
    seen: dict[str, dict[str, Seconds]]


class LastUsed:
    """It follows only `digests`, by repository, and forgets the rest."""

    def __init__(self, storage: Files, digests: Mapping[str, Collection[str]]) -> None:
        self._storage, self._digests = storage, digests
        self.warnings: list[str] = []
        try:
            record = records.read_record(storage, LAST_SEEN, _Record) if digests else None
        except records.Damaged:
            record = None
            self.warnings.append(f"{storage.location}/{LAST_SEEN} is damaged, so unusedFor starts counting afresh.")
        self.times = record.seen if record else {}

    def save(self, used: Mapping[str, set[str]], now: float) -> None:
        """Needs the lock. `used` are the digests in use, by repository."""
        times = {}
        for name, digests in self._digests.items():
            known = self.times.get(name, {})
            times[name] = {d: now if d in used[name] else known.get(d, now) for d in digests}
        if not times:
            if self._storage.exists(LAST_SEEN):
                self._storage.remove(LAST_SEEN, layout.OWN)
        elif times != self.times and not records.write_if_room(
            self._storage, LAST_SEEN, records.encode(LAST_SEEN, _Record(times))
        ):
            # The old one would hide what this run has seen, and a full disk must not stop the run.
            self._storage.remove(LAST_SEEN, layout.OWN)
            log.warning("There is no room for %s, so unusedFor starts counting afresh", LAST_SEEN)
        self.times = times
