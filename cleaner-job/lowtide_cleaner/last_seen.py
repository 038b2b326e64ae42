"""The record of when a run last saw each image in use, for `unusedFor`.

An image without an entry counts as seen now, so whatever loses an entry only makes its image stay longer.
"""

import logging
from collections.abc import Iterable

from lowtide.errors import Refused
from lowtide.policies import Policy, in_force
from lowtide_cleaner import layout, records
from lowtide_cleaner.inventory import Inventory
from lowtide_cleaner.planning.retention import LastSeen, images_of, in_use
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.records import LAST_SEEN
from lowtide_cleaner.storage import Storage
from lowtide_cleaner.storage.reserve import NO_ROOM

log = logging.getLogger(__name__)


class Sightings:
    """It follows only the repositories that a policy with `unusedFor` covers, and forgets the rest."""

    def __init__(self, storage: Storage, inventory: Inventory, policies: Iterable[Policy]) -> None:
        # Only the manifests, as a run drops its listing midway.
        self._storage = storage
        self._inventory = Inventory(manifests=inventory.manifests)
        timed = [policy for policy in in_force(policies) if policy.unused_for]
        self._images = {
            name: images_of(inventory, repository)
            for name, repository in inventory.repositories.items()
            if any(policy.covers(name) for policy in timed)
        }
        self._saved_version = -1
        self.warnings: list[str] = []
        self.times: LastSeen = self._read() if self._images else {}

    def save(self, usage: Usage) -> None:
        """Needs the lock."""
        if usage.version == self._saved_version:
            return
        self._saved_version = usage.version
        seconds, times = self._storage.now() / 1e9 if self._images else 0.0, {}
        for name, images in self._images.items():
            used, known = in_use(self._inventory, name, images, usage), self.times.get(name, {})
            times[name] = {d: seconds if d in used else known.get(d, seconds) for _, d, _ in images}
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

    def _read(self) -> LastSeen:
        try:
            record = records.read_record(self._storage, LAST_SEEN, seen=dict)
            times: LastSeen = record["seen"] if record else {}
            if all(isinstance(seen, dict) and all(map(records.is_time, seen.values())) for seen in times.values()):
                return times
        except Refused as refusal:
            if refusal.reason != "RecordDamaged":
                raise
        self.warnings.append(f"{self._storage.location}/{LAST_SEEN} is damaged, so unusedFor starts counting afresh.")
        return {}
