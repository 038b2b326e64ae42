"""The quarantine on S3, which has no rename. docs/safety.md argues each step.

Blob data is copied. A link needs no copy, as the journal says what it held. `held.json` lists the items that may have
been deleted from the registry's tree, and is written before any is.
"""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING

from lowtide_cleaner.model import layout
from lowtide_cleaner.model.inventory import Damage, Link
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, MISSING_FILE, TAG, UPLOAD, Item
from lowtide_cleaner.runtime.parallel import in_parallel
from lowtide_cleaner.runtime.progress import Advance, progress
from lowtide_cleaner.storage import Guard, Items, NewQuarantine, records
from lowtide_cleaner.storage.records import Count, Record
from lowtide_cleaner.storage.s3.bucket import Bucket
from lowtide_cleaner.storage.s3.keys import History, Keys

if TYPE_CHECKING:
    from lowtide_cleaner.storage.s3 import S3Storage

log = logging.getLogger(__name__)

_RESTORE_ORDER = (BLOB, LAYER, MANIFEST, TAG)


class _Held(Record):
    numbers: list[Count]


class CopyQuarantine(NewQuarantine):
    def __init__(self, storage: "S3Storage", bucket: Bucket, folder: str, racing: bool = False) -> None:
        self._storage, self._bucket, self._folder, self._racing = storage, bucket, folder, racing
        self._list = f"{folder}/held.json"
        self._held: set[int] | None = None
        self._in_place: set[int] = set()
        self._uncopied: dict[int, Damage] = {}

    def prepare(self, items: Items, guard: Guard) -> None:
        def copy(number: int) -> None:
            guard()
            item = items[number]
            try:
                self._bucket.copy(item.file, self._copy_of(number), self._storage.keys.blobs[item.name].size)
            except OSError as error:
                self._uncopied[number] = Damage(item.file, f"the blob cannot be copied: {error.strerror}")
                if len(self._uncopied) > 100:
                    raise

        blobs = _of_kind(items, BLOB)
        with progress("Copying into quarantine", len(blobs)) as advance:
            for _ in in_parallel(copy, blobs):
                advance(1)
        # A copy can fail after its answer has begun with 200.
        sizes = {entry.key: entry.size for entry in self._bucket.entries(f"{self._folder}/")}
        for number in blobs:
            if sizes.get(self._copy_of(number)) != self._storage.keys.blobs[items[number].name].size:
                self._uncopied.setdefault(number, Damage(items[number].file, "the blob's copy is missing or short"))

    def move_in(self, items: Items, guard: Guard, advance: Advance) -> tuple[set[int], list[Damage]]:
        damage = [problem for number, problem in self._uncopied.items() if number in items]
        moving = items.keys() - self._uncopied.keys()
        waiting = (UPLOAD, MANIFEST) if self._racing else (UPLOAD,)
        self._in_place = {number for number in moving if items[number].kind in waiting}
        self._record(moving, guard)
        failed, now = set[int](), moving - self._in_place
        for kind in (TAG, MANIFEST, LAYER, BLOB):
            part = {number: items[number] for number in _of_kind(items, kind) if number in now}
            failures = _delete(self._bucket, part, guard)
            damage += failures.values()
            failed |= failures.keys()
            advance(len(part))
        if failed:
            self.move_out({number: items[number] for number in failed}, guard)
        return moving - failed, damage

    def in_place(self) -> set[int]:
        return self._in_place

    def finish_move(self, items: Items, guard: Guard) -> tuple[set[int], list[Damage]] | None:
        """Deletes the manifest links whose data is gone. A push that writes one now has to write the data first."""
        links = {number: items[number] for number in _of_kind(items, MANIFEST) if number in self._in_place}
        if not links:
            return None
        self._in_place -= links.keys()
        spared = {number for number, item in links.items() if self._has_data(item)}
        failures = _delete(self._bucket, {number: links[number] for number in links.keys() - spared}, guard)
        return spared | failures.keys(), list(failures.values())

    def contents(self) -> set[int]:
        if self._held is None:
            self._held = set((records.read_record(self._storage, self._list, _Held) or _Held([])).numbers)
        return set(self._held)

    def links(self, items: Items) -> dict[int, Link]:
        """As they would be had a racing push's write survived the delete. The last scan holds the evidence."""
        links = {}
        for number, item in items.items():
            if item.kind == TAG:
                histories = self._storage.keys.histories if self._racing else {}
                links[number] = _last_push(item, histories.get((item.repository, item.name), {}))
            elif item.kind in (MANIFEST, LAYER):
                written = self._racing and item.kind == MANIFEST and self._has_data(item)
                links[number] = Link(item.target or item.name, item.mtime + written)
        return links

    def read_blob(self, number: int, item: Item, limit: int) -> bytes:
        return self._bucket.get(self._copy_of(number), limit)

    def move_out(self, items: Items, guard: Guard, as_new: bool = False) -> None:
        """Whatever is put back is written anew."""

        def put_back(number: int) -> None:
            guard()
            item = items[number]
            if item.kind == TAG:
                self._restore_tag(item)
            elif item.kind == BLOB:
                self._restore_blob(number, item)
            elif number not in self._in_place or self._storage.exists(item.file):
                # Also one that never left, or an image could go before its signature's tag, which is now young.
                self._bucket.put(item.file, (item.target or item.name).encode())

        if not items:
            return
        for kind in _RESTORE_ORDER:
            list(
                in_parallel(
                    put_back, [number for number in _of_kind(items, kind) if items[number].mtime != MISSING_FILE]
                )
            )
        self._in_place -= items.keys()
        self._record(self.contents() - items.keys(), guard)
        self._bucket.delete([self._copy_of(number) for number in _of_kind(items, BLOB)])

    def purge(self, items: Items, guard: Guard, advance: Advance) -> tuple[int, list[Damage]]:
        copies = {self._copy_of(number): items[number].size for number in _of_kind(items, BLOB)}
        freed, damage = _delete_data(self._bucket, copies, guard, advance)
        freed += self._storage.delete_at_once(items.values(), guard)[0]
        if rest := self.contents() - items.keys():
            self._record(rest, guard)
        elif not damage:
            self._held = set()
        return freed, damage

    def close(self) -> None:
        """Also takes the copies of what never moved."""
        self._storage.remove_folder(self._folder)

    def _record(self, numbers: set[int], guard: Guard) -> None:
        guard()
        records.write_record(self._storage, self._list, _Held(sorted(numbers)))
        self._held = set(numbers)

    def _restore_blob(self, number: int, item: Item) -> None:
        if self._storage.exists(item.file):
            return
        if (size := self._bucket.size(self._copy_of(number))) is None:
            log.error("%s cannot be put back, as someone has deleted its copy. Run `lowtide verify`", item.name)
        else:
            self._bucket.copy(self._copy_of(number), item.file, size)

    def _restore_tag(self, item: Item) -> None:
        """A push may land between the look and the write. Its history entry comes first, and shows it.

        So a tag that is there is checked too: a run may have died between writing over a push and seeing that.
        """
        content = self._storage.read(item.file)
        held = layout.link_target(content or b"")
        while True:
            history = self._pushes_since(item)
            last = _last_push(item, history)
            pushed = history.get(held, item.mtime if held == item.target else last.mtime)
            if (content is not None and pushed >= last.mtime) or (held and held == last.target):
                return
            self._bucket.put(item.file, last.target.encode())
            content, held = None, last.target

    def _pushes_since(self, tag: Item) -> History:
        """Without those whose manifest a later run has taken."""
        keys = Keys().add(self._bucket.entries(f"{tag.folder}/index/"))
        return {
            digest: mtime
            for digest, mtime in keys.histories[tag.repository, tag.name].items()
            if mtime > tag.mtime and self._storage.exists(layout.file_of(MANIFEST, tag.repository, digest))
        }

    def _has_data(self, item: Item) -> bool:
        return (item.target or item.name) in self._storage.keys.blobs

    def _copy_of(self, number: int) -> str:
        return f"{self._folder}/{number}"


class InPlaceQuarantine(NewQuarantine):
    """For a run that nothing races and nobody will undo: all stays where it is until the purge.

    That is never recorded: by the time that another run found the record, pushes might have put those very keys to use.
    """

    def __init__(self, storage: "S3Storage", bucket: Bucket) -> None:
        self._storage, self._bucket, self._held = storage, bucket, set[int]()

    def move_in(self, items: Items, guard: Guard, advance: Advance) -> tuple[set[int], list[Damage]]:
        self._held = set(items)
        return set(items), []

    def contents(self) -> set[int]:
        return set(self._held)

    in_place = contents

    def links(self, items: Items) -> dict[int, Link]:
        links = ((number, item) for number, item in items.items() if item.kind not in (BLOB, UPLOAD))
        return {number: Link(item.target or item.name, item.mtime) for number, item in links}

    def read_blob(self, number: int, item: Item, limit: int) -> bytes:
        return self._bucket.get(item.file, limit)

    def move_out(self, items: Items, guard: Guard, as_new: bool = False) -> None:
        self._held -= items.keys()

    def purge(self, items: Items, guard: Guard, advance: Advance) -> tuple[int, list[Damage]]:
        for kind in (TAG, MANIFEST, LAYER):
            part = {number: items[number] for number in _of_kind(items, kind)}
            # What is still findable must stay whole, so nothing more goes.
            if failures := _delete(self._bucket, part, guard):
                return 0, list(failures.values())
            advance(len(part))
        self._storage.trim_histories(items.values(), self._storage.keys, guard, gone=True)
        blobs = {item.file: item.size for item in items.values() if item.kind == BLOB}
        freed, damage = _delete_data(self._bucket, blobs, guard, advance)
        if not damage:
            self._held -= items.keys()
        return freed + self._storage.delete_at_once(items.values(), guard)[0], damage

    def close(self) -> None:
        """It has no files."""


def _delete(bucket: Bucket, items: Items, guard: Guard) -> dict[int, Damage]:
    keys = {item.file: number for number, item in items.items() if item.mtime != MISSING_FILE}
    return {keys[key]: _undeleted(key, problem) for key, problem in bucket.delete(list(keys), guard).failed.items()}


def _delete_data(bucket: Bucket, sizes: Mapping[str, int], guard: Guard, advance: Advance) -> tuple[int, list[Damage]]:
    failed, marked = bucket.delete(list(sizes), guard)
    advance(len(sizes))
    freed = sum(size for key, size in sizes.items() if key not in failed and key not in marked)
    return freed, [_undeleted(key, problem) for key, problem in failed.items()]


def _undeleted(key: str, problem: str) -> Damage:
    return Damage(key, f"the key cannot be deleted: {problem}")


def _last_push(tag: Item, history: History) -> Link:
    mtime, digest = max(((mtime, digest) for digest, mtime in history.items()), default=(0, ""))
    return Link(digest, mtime) if tag.mtime != MISSING_FILE and mtime > tag.mtime else Link(tag.target, tag.mtime)


def _of_kind(items: Items, kind: str) -> list[int]:
    return [number for number, item in items.items() if item.kind == kind]
