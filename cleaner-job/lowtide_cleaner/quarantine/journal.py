"""A run's folder in storage: its journal, its quarantine and its commit record.

The journal is durable before anything moves. Until the commit record exists the only way out is back; from then on
it is forward.
"""

import math
from typing import Literal

from lowtide.image_names import is_repository
from lowtide_cleaner.model.layout import RUNS, Item
from lowtide_cleaner.storage import Guard, Quarantine, Storage, records
from lowtide_cleaner.storage.records import Record, Seconds

_JOURNAL, _COMMIT = "journal.json.gz", "commit.json"

# What chose the images: profiles and policies, `lowtide delete`, or `lowtide delete --force`.
Chooser = Literal["rules", "name", "force"]


class Commit(Record):
    """Times are by the storage's clock: each run may have another node's."""

    time: Seconds
    keep_until: Seconds


class _Record(Record):
    # The fields of an `Item`.
    items: list[tuple[str, str, str, int, str, int]]
    emptied: list[str]
    by: Chooser = "rules"


def quarantine_folder(run: str) -> str:
    return f"{RUNS}/{run}/quarantine"


class Journal:
    def __init__(
        self, storage: Storage, run: str, quarantine: Quarantine, items: list[Item], emptied: list[str], by: Chooser
    ) -> None:
        self.storage, self.run, self.quarantine = storage, run, quarantine
        self.items, self.emptied, self.by = items, emptied, by
        self.commit: Commit | None = None

    @classmethod
    def find_all(cls, storage: Storage) -> list["Journal"]:
        """Oldest first."""
        journals = [cls._load(storage, run) for run in storage.children(RUNS)]
        # A run's name has only whole seconds, by its own node's clock.
        return sorted(journals, key=lambda journal: journal.commit.time if journal.commit else math.inf)

    @classmethod
    def _load(cls, storage: Storage, run: str) -> "Journal":
        path = f"{RUNS}/{run}/{_JOURNAL}"
        # A run that died before its journal was written, or after it was removed, has an empty quarantine.
        record = records.read_record(storage, path, _Record) or _Record([], [])
        items, quarantine = list(map(Item._make, record.items)), storage.quarantine(quarantine_folder(run))
        is_sound = all(map(Item.is_valid, items)) and all(map(is_repository, record.emptied))
        if not is_sound or max(quarantine.contents(), default=-1) >= len(items):
            raise records.unreadable(storage, path)
        journal = cls(storage, run, quarantine, items, record.emptied, record.by)
        journal.commit = records.read_record(storage, journal._path(_COMMIT), Commit)
        return journal

    @property
    def is_hold(self) -> bool:
        """Whether it was committed to be held, as opposed to being purged at once."""
        return self.commit is not None and self.commit.keep_until > self.commit.time

    def write(self) -> None:
        records.write_record(self.storage, self._path(_JOURNAL), _Record(list(self.items), self.emptied, self.by))

    def select(self, numbers: set[int]) -> dict[int, Item]:
        """In the order of removal."""
        return {number: self.items[number] for number in sorted(numbers)}

    def held(self) -> dict[int, Item]:
        return self.select(self.quarantine.contents())

    def held_bytes(self) -> int:
        return sum(item.size for item in self.held().values())

    def put_back(self, numbers: set[int], guard: Guard) -> None:
        """Blobs first and tags last, so that nothing is findable before it is whole."""
        self.quarantine.move_out(dict(reversed(self.select(numbers).items())), guard)

    def write_commit(self, commit: Commit) -> None:
        records.write_record(self.storage, self._path(_COMMIT), commit)
        self.commit = commit

    def is_committed(self) -> bool:
        """Also if the record was written, and only the answer got lost."""
        return bool(self.commit) or self.storage.read(self._path(_COMMIT)) is not None

    def tidy(self, guard: Guard) -> None:
        in_place = self.quarantine.in_place()
        self.storage.tidy((item for n, item in enumerate(self.items) if n not in in_place), self.emptied, guard)

    def close(self) -> None:
        """Once its quarantine is empty."""
        self.quarantine.close()
        self.storage.remove(self._path(_JOURNAL), RUNS)
        self.storage.remove(self._path(_COMMIT), RUNS)

    def _path(self, name: str) -> str:
        return f"{RUNS}/{self.run}/{name}"
