"""What a store's files don't say of its images: when they were in use or restored, and when they were pushed.

On S3, putting a tag back writes it anew. On any storage, a copy does.
"""

from collections.abc import Iterable, Mapping

import msgspec

from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.model.layout import Item
from lowtide_cleaner.storage import Files, records
from lowtide_cleaner.storage.records import HISTORY, Count, Record, Seconds

# An image that one run saw in use may have been so until just before the next. However long that gap, only this much
# of it counts as unused, or a weekly schedule would use up keepAfterUse at once.
_LONGEST_GAP = 86400.0
# Of a digest, which only has to tell one tag's images apart.
_START = 23


class _Push(msgspec.Struct, array_like=True):
    digest: str
    first: Count
    last: Count


class _Record(Record):
    # When a run last looked at the cluster.
    at: Seconds
    # By repository, and then by digest or by tag.
    used: dict[str, dict[str, Seconds]]
    restored: dict[str, dict[str, Seconds]]
    pushed: dict[str, dict[str, _Push]]


class History:
    def __init__(self, storage: Files) -> None:
        self._storage, self._unsaved = storage, False
        self._record, self.is_damaged = _Record(0.0, {}, {}, {}), False
        try:
            self._record = records.read_record(storage, HISTORY, _Record) or self._record
        except records.Damaged:
            self.is_damaged = True
        self.used, self.restored = self._record.used, self._record.restored

    def first_pushes(self) -> dict[str, dict[str, int]]:
        """Where that is before the last."""
        return {
            name: {tag: push.first for tag, push in pushes.items() if push.first < push.last}
            for name, pushes in self._record.pushed.items()
        }

    def take_in(self, inventory: Inventory, held: Mapping[str, Iterable[str]], now: float, keep_for: float) -> None:
        """Notes the store's tags, and gives the inventory the push times of those that were put back.

        It forgets a tag that is neither stored nor held, and after `keep_for`, the use of an image that has gone.
        """
        record, earlier = self._record, self._record.pushed
        if not inventory.listing_incomplete:
            record.pushed = {
                name: {tag: earlier[name][tag] for tag in tags if tag in earlier[name]}
                for name, tags in held.items()
                if name in earlier
            }
        for name, repository in inventory.repositories.items():
            known, pushes = earlier.get(name, {}), record.pushed.setdefault(name, {})
            for tag, link in repository.tags.items():
                push = known.get(tag)
                push = push if push and push.digest == link.target[:_START] else None
                if push and repository.push_times.get(tag, 0) is None:
                    repository.push_times[tag] = push.last
                last = repository.pushed(tag)
                pushes[tag] = _Push(link.target[:_START], min(push.first, last) if push else last, last)
            if self.is_damaged:
                self.used[name] = dict.fromkeys(repository.manifests, now)
        for times in self.used.values():
            times.update({digest: max(time, now - _LONGEST_GAP) for digest, time in times.items() if time == record.at})
        for table in self.used, self.restored:
            for name, times in list(table.items()):
                table[name] = {d: time for d, time in times.items() if d in inventory.blobs or time + keep_for > now}
                if not table[name]:
                    del table[name]
        self.is_damaged, self._unsaved = False, True

    def note_used(self, digests: Mapping[str, Iterable[str]], now: float) -> None:
        self._record.at, self._unsaved = now, True
        for name, used in digests.items():
            self.used.setdefault(name, {}).update(dict.fromkeys(used, now))

    def note_restored(self, images: Iterable[tuple[str, str]], tags: Iterable[Item], now: float) -> None:
        """`images` are repositories and digests."""
        self._unsaved = True
        for name, digest in images:
            self.restored.setdefault(name, {})[digest] = now
        for tag in tags:
            pushes = self._record.pushed.setdefault(tag.repository, {})
            if tag.name not in pushes or pushes[tag.name].digest != tag.target[:_START]:
                pushes[tag.name] = _Push(tag.target[:_START], tag.mtime, tag.mtime)

    def save(self) -> bool:
        """Needs the lock. False if there is no room, which must not stop a run that is about to make some."""
        # A damaged record stays until a run has seen it, and has counted every image as just used.
        if not self._unsaved or self.is_damaged:
            return True
        data = records.encode(HISTORY, self._record)
        if not self._storage.room().is_plenty(len(data)):
            return False
        if not records.write_if_room(self._storage, HISTORY, data):
            return False
        self._unsaved = False
        return True
