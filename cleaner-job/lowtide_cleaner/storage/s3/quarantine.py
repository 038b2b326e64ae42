"""The quarantine on S3, which has no rename. docs/s3.md argues each step.

Blob data is copied. A link needs no copy, as the journal says what it held. `held.json` lists the items that may have
been deleted from the registry's tree, and is written before any is.
"""

import logging
from typing import TYPE_CHECKING

from lowtide_cleaner.model import layout
from lowtide_cleaner.model.inventory import Damage, Link
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, MISSING_FILE, TAG, UPLOAD, Item
from lowtide_cleaner.runtime.parallel import in_parallel
from lowtide_cleaner.runtime.progress import Advance, progress
from lowtide_cleaner.storage import Guard, Items, records
from lowtide_cleaner.storage.s3.bucket import Bucket
from lowtide_cleaner.storage.s3.keys import History, Keys

if TYPE_CHECKING:
    from lowtide_cleaner.storage.s3 import S3Storage

log = logging.getLogger(__name__)

_RESTORE_ORDER = (BLOB, LAYER, MANIFEST, TAG)


class CopyQuarantine:
    def __init__(self, storage: "S3Storage", bucket: Bucket, folder: str) -> None:
        self._storage, self._bucket, self._folder = storage, bucket, folder
        self._list = f"{folder}/held.json"
        self._held: set[int] | None = None
        self._in_place: set[int] = set()
        self._racing = False
        # Whether all stays where it is until the purge. That is never recorded: by the time that another run found
        # the record, pushes might have put those very keys to use.
        self._direct = False
        self._uncopied: dict[int, Damage] = {}

    def prepare(self, items: Items, racing: bool, undo: bool, guard: Guard) -> None:
        self._racing, self._direct = racing, not (racing or undo)
        self._storage.tidy_in_purge = self._direct
        if self._direct:
            return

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
        if self._direct:
            self._held, self._in_place = moving, set(moving)
            return set(moving), damage
        waiting = (UPLOAD, MANIFEST) if self._racing else (UPLOAD,)
        self._in_place = {number for number in moving if items[number].kind in waiting}
        self._record(moving, guard)
        failed, now = set[int](), moving - self._in_place
        for kind in (TAG, MANIFEST, LAYER, BLOB):
            part = {number: items[number] for number in _of_kind(items, kind) if number in now}
            failures = self._delete(part, guard)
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
        if self._direct or not links:
            return None
        self._in_place -= links.keys()
        spared = {number for number, item in links.items() if self._has_data(item)}
        failures = self._delete({number: links[number] for number in links.keys() - spared}, guard)
        return spared | failures.keys(), list(failures.values())

    def contents(self) -> set[int]:
        if self._held is None:
            record = records.read_record(self._storage, self._list, numbers=list) or {"numbers": []}
            if not all(isinstance(number, int) and number >= 0 for number in record["numbers"]):
                raise records.unreadable(self._storage, self._list)
            self._held = set(record["numbers"])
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

    def touch(self, items: Items, guard: Guard) -> None:
        """Moving out writes them anew."""

    def move_out(self, items: Items, guard: Guard) -> None:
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
        for kind in () if self._direct else _RESTORE_ORDER:
            list(
                in_parallel(
                    put_back, [number for number in _of_kind(items, kind) if items[number].mtime != MISSING_FILE]
                )
            )
        self._in_place -= items.keys()
        self._record(self.contents() - items.keys(), guard)
        if not self._direct:
            self._bucket.delete([self._copy_of(number) for number in _of_kind(items, BLOB)])

    def sync(self) -> None:
        """Every write is durable once it is answered."""

    def purge(self, items: Items, guard: Guard, advance: Advance) -> tuple[int, list[Damage]]:
        for kind in (TAG, MANIFEST, LAYER) if self._direct else ():
            part = {number: items[number] for number in _of_kind(items, kind)}
            # What is still findable must stay whole, so nothing more goes.
            if failures := self._delete(part, guard):
                return 0, list(failures.values())
            advance(len(part))
        if self._direct:
            self._storage.trim_histories(items.values(), self._storage.keys, guard, gone=True)
        blobs = {items[n].file if self._direct else self._copy_of(n): items[n].size for n in _of_kind(items, BLOB)}
        failed, marked = self._bucket.delete(list(blobs), guard)
        advance(len(blobs))
        freed = sum(size for key, size in blobs.items() if key not in failed and key not in marked)
        freed += self._storage.delete_at_once(items.values(), guard)[0]
        if rest := self.contents() - items.keys():
            self._record(rest, guard)
        elif not failed:
            self._held = set()
        return freed, [Damage(key, f"the key cannot be deleted: {problem}") for key, problem in failed.items()]

    def close(self) -> None:
        """Also takes the copies of what never moved."""
        if not self._direct:
            self._storage.remove_folder(self._folder)

    def _record(self, numbers: set[int], guard: Guard) -> None:
        if not self._direct:
            guard()
            records.write_record(self._storage, self._list, {"numbers": sorted(numbers)})
        self._held = set(numbers)

    def _delete(self, items: Items, guard: Guard) -> dict[int, Damage]:
        keys = {item.file: number for number, item in items.items() if item.mtime != MISSING_FILE}
        failed = self._bucket.delete(list(keys), guard).failed
        return {keys[key]: Damage(key, f"the key cannot be deleted: {problem}") for key, problem in failed.items()}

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


def _last_push(tag: Item, history: History) -> Link:
    mtime, digest = max(((mtime, digest) for digest, mtime in history.items()), default=(0, ""))
    return Link(digest, mtime) if tag.mtime != MISSING_FILE and mtime > tag.mtime else Link(tag.target, tag.mtime)


def _of_kind(items: Items, kind: str) -> list[int]:
    return [number for number, item in items.items() if item.kind == kind]
