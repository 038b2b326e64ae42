"""The record of which images each run removed, and why. It outlives the quarantine, for `lowtide why`."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec

from lowtide.errors import Refused
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.graph import with_children
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.planning.plan import Candidate
from lowtide_cleaner.quarantine.journal import Chooser
from lowtide_cleaner.storage import Files, records
from lowtide_cleaner.storage.records import Record, Seconds

log = logging.getLogger(__name__)

KEPT_DAYS = 90
_FOLDER = f"{layout.OWN}/removed"


class RemovedImage(Record):
    repository: str
    tag: str | None
    # Its own first, and then those of its platforms.
    digests: Annotated[list[str], msgspec.Meta(min_length=1)]
    reason: str


class Removals(Record):
    time: Seconds
    by: Chooser
    images: list[RemovedImage]


class RemovalLog:
    """One run's. Nothing depends on it, so on a full disk it waits until the run has made room."""

    def __init__(self, storage: Files, run: str, by: Chooser) -> None:
        self._storage, self._run, self._by = storage, run, by
        self._unsaved: bytes | None = None

    def note(self, removed: Iterable[Candidate], inventory: Inventory, now: float) -> None:
        images = [
            RemovedImage(
                image.repository,
                image.tag,
                [image.digest, *sorted(with_children(inventory, [image.digest]) - {image.digest})],
                image.reason + (f" ({image.owner})" if image.owner else ""),
            )
            for image in removed
        ]
        if images:
            self._unsaved = records.encode(_path(self._run), Removals(now, self._by, images))
            if self._storage.room().is_plenty(len(self._unsaved)):
                self.save()

    def finish(self, now: float) -> None:
        """Also drops the records that are past their time. A run's name starts with its day."""
        oldest = time.strftime("%Y%m%d", time.gmtime(now - KEPT_DAYS * 86400))
        for run in self._storage.children(_FOLDER):
            if run < oldest:
                forget(self._storage, run)
        if not self.save():
            log.warning("There is no room to note which images went, so `lowtide why` won't know of them")

    def save(self) -> bool:
        """False if there is no room."""
        if self._unsaved and not records.write_if_room(self._storage, _path(self._run), self._unsaved):
            return False
        self._unsaved = None
        return True


def read_all(storage: Files) -> Iterator[tuple[str, Removals]]:
    """By run, the newest first."""
    for run in reversed(storage.children(_FOLDER)):
        try:
            if found := records.read_record(storage, _path(run), Removals):
                yield run, found
        except Refused:
            log.warning("The record of what the run %s removed can't be read, and is passed over", run)


def forget(storage: Files, run: str) -> None:
    storage.remove(_path(run), layout.OWN)


def forget_all(storage: Files) -> None:
    for run in storage.children(_FOLDER):
        forget(storage, run)


def _path(run: str) -> str:
    return f"{_FOLDER}/{run}/images.json.gz"
