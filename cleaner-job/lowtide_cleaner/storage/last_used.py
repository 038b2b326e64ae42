"""The record of when a run last saw each image in use, for `unusedFor`.

An image without an entry counts as seen now, so whatever loses an entry only makes its image stay longer.
"""

import logging
from collections.abc import Iterable, Mapping

from lowtide.errors import Reason, Refused
from lowtide.policies import Policy, in_force
from lowtide_cleaner.model import layout
from lowtide_cleaner.planning.retention.images import Image
from lowtide_cleaner.planning.retention.rules import Times
from lowtide_cleaner.storage import Storage, records
from lowtide_cleaner.storage.filesystem.reserve import NO_ROOM
from lowtide_cleaner.storage.records import LAST_SEEN

log = logging.getLogger(__name__)


class LastUsed:
    """It follows only the repositories that a policy with `unusedFor` covers, and forgets the rest."""

    def __init__(self, storage: Storage, images: Mapping[str, list[Image]], policies: Iterable[Policy]) -> None:
        self._storage = storage
        timed = [policy for policy in in_force(policies) if policy.unused_for]
        self._images = {name: each for name, each in images.items() if any(policy.covers(name) for policy in timed)}
        self.warnings: list[str] = []
        self.times: Times = self._read() if self._images else {}

    def save(self, used: Mapping[str, set[str]], now: float) -> None:
        """Needs the lock. `used` are the digests in use, by repository."""
        times = {}
        for name, images in self._images.items():
            known = self.times.get(name, {})
            times[name] = {d: now if d in used[name] else known.get(d, now) for _, d, _ in images}
        if not times:
            if self._storage.exists(LAST_SEEN):
                self._storage.remove(LAST_SEEN, layout.OWN)
        elif times != self.times:
            try:
                records.write_record(self._storage, LAST_SEEN, {"seen": times})
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
                # The old one would hide what this run has seen, and a full disk must not stop the run.
                self._storage.remove(LAST_SEEN, layout.OWN)
                log.warning("There is no room for %s, so unusedFor starts counting afresh", LAST_SEEN)
        self.times = times

    def _read(self) -> Times:
        try:
            record = records.read_record(self._storage, LAST_SEEN, seen=dict)
            times: Times = record["seen"] if record else {}
            if all(isinstance(seen, dict) and all(map(records.is_time, seen.values())) for seen in times.values()):
                return times
        except Refused as refusal:
            if refusal.reason != Reason.RECORD_DAMAGED:
                raise
        self.warnings.append(f"{self._storage.location}/{LAST_SEEN} is damaged, so unusedFor starts counting afresh.")
        return {}
