"""The quarantine on a filesystem: each item's folder is renamed to its number in the journal.

A rename takes no room, is whole or not at all, and carries along what a racing push writes into the folder.
"""

import errno
import logging
import os
import re
import shutil
from contextlib import suppress
from functools import partial

from lowtide_cleaner.model import layout
from lowtide_cleaner.model.inventory import Damage, Link
from lowtide_cleaner.model.layout import BLOB, MISSING_FILE, TAG, UPLOAD, Item
from lowtide_cleaner.runtime.parallel import in_parallel_if_slow
from lowtide_cleaner.runtime.progress import Advance
from lowtide_cleaner.storage import Guard, Items, NewQuarantine
from lowtide_cleaner.storage.filesystem import folders
from lowtide_cleaner.storage.filesystem.reserve import Reserve
from lowtide_cleaner.storage.filesystem.volumes import on_another_volume
from lowtide_cleaner.storage.filesystem.walk import read_file, read_link
from lowtide_cleaner.storage.room import NO_ROOM

log = logging.getLogger(__name__)

_is_number = re.compile("0|[1-9][0-9]*").fullmatch


class RenameQuarantine(NewQuarantine):
    def __init__(self, root: str, folder: str, reserve: Reserve) -> None:
        self._root, self._folder, self._reserve = root, folder, reserve

    def move_in(self, items: Items, guard: Guard, advance: Advance) -> tuple[set[int], list[Damage]]:
        self._reserve.spending(lambda: folders.make_folders(self._folder))
        moved, damage, real = set(), [], set[str]()
        for number, item in items.items():
            guard()
            try:
                source = f"{self._root}/{item.folder}"
                if (parent := source.rpartition("/")[0]) not in real:
                    folders.require_real(parent, real)
                self._reserve.spending(partial(os.rename, source, f"{self._folder}/{number}"))
                moved.add(number)
            except FileNotFoundError:
                pass
            except OSError as error:
                if error.errno in NO_ROOM:
                    raise
                if error.errno == errno.EXDEV:
                    raise on_another_volume(source) from None
                damage.append(Damage(item.folder, f"the folder cannot be moved: {error.strerror}"))
            advance(1)
        return moved, damage

    def contents(self) -> set[int]:
        try:
            return {int(name) for name in os.listdir(folders.require_real(self._folder)) if _is_number(name)}
        except FileNotFoundError:
            return set()

    def links(self, items: Items) -> dict[int, Link]:
        return {
            number: read_link(f"{self._folder}/{number}", item.kind, item.name)[0] or Link("", MISSING_FILE)
            for number, item in items.items()
            if item.kind not in (BLOB, UPLOAD)
        }

    def read_blob(self, number: int, item: Item, limit: int) -> bytes:
        return read_file(f"{self._folder}/{number}/data", limit)[0]

    def move_out(self, items: Items, guard: Guard, as_new: bool = False) -> None:
        parents = set()
        for number, item in items.items():
            guard()
            if as_new:
                os.utime(f"{self._folder}/{number}/{layout.FILES[item.kind]}", follow_symlinks=False)
            parents.add(self._reserve.spending(partial(self._put_back, f"{self._folder}/{number}", item)))
        for parent in parents:
            folders.sync_folder(parent)

    def sync(self) -> None:
        folders.sync_folder(self._folder)

    def purge(self, items: Items, guard: Guard, advance: Advance) -> tuple[int, list[Damage]]:
        damage, real = [], set[str]()

        def delete(number: int) -> int:
            guard()
            item, folder, freed = items[number], f"{self._folder}/{number}", 0
            try:
                folders.require_real(folder, real)
                if item.kind != TAG:
                    try:
                        os.unlink(f"{folder}/{layout.FILES[item.kind]}")
                        freed = item.size
                    except FileNotFoundError:
                        pass
                self._remove_rest(folder, item)
            except OSError as error:
                damage.append(Damage(folder[len(self._root) + 1 :], f"the folder cannot be deleted: {error.strerror}"))
            return freed

        total = 0
        for freed in in_parallel_if_slow(delete, items):
            total += freed
            advance(1)
        return total, sorted(damage)

    def close(self) -> None:
        with suppress(FileNotFoundError):
            if (names := os.listdir(self._folder)) and not any(map(_is_number, names)):
                log.warning("Left alone: unknown files in %s", self._folder)
            else:
                os.rmdir(self._folder)

    def _remove_rest(self, folder: str, item: Item) -> None:
        if item.kind != TAG and folders.remove_if_empty(folder):
            return
        if not folders.remove_known(folder):
            log.warning("Left alone: unknown files in %s", item.folder)
            self._put_back(folder, item)

    def _put_back(self, source: str, item: Item) -> str:
        target = f"{self._root}/{item.folder}"
        parent = os.path.dirname(target)
        folders.require_real(source)
        folders.make_folders(parent)
        try:
            os.rename(source, target)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            # An upload that went on without its data is beyond repair. Its client has been told.
            if item.kind != UPLOAD:
                _merge(source, target, by_content=item.kind != TAG)
            shutil.rmtree(source)
        return parent


def _merge(source: str, target: str, by_content: bool) -> None:
    """Adds what a folder that a push has made anew still lacks."""
    folders.make_folders(target)
    with os.scandir(source) as scan:
        entries = list(scan)
    for entry in entries:
        path = f"{target}/{entry.name}"
        if entry.is_dir(follow_symlinks=False):
            _merge(entry.path, path, by_content)
            continue
        try:
            # Unlike a rename, a hard link can't overwrite what a push writes at this moment.
            if not os.path.lexists(path):
                os.link(entry.path, path, follow_symlinks=False)
        except FileExistsError:
            pass
        # The name fixes the content, so a shorter file is one whose write failed.
        if by_content and os.lstat(path).st_size < entry.stat(follow_symlinks=False).st_size:
            # Or one that a push is writing now, which must count as young in the next run.
            os.utime(entry.path, follow_symlinks=False)
            os.replace(entry.path, path)
    folders.sync_folder(target)
