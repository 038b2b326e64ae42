"""Room that is set aside, so that a run can write its journal on a full disk.

It is in pieces, each an inode and some bytes, and they are given up one by one: the registry would take the rest.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from lowtide_cleaner.storage.filesystem import folders
from lowtide_cleaner.storage.room import NO_ROOM, RESERVE, Room

PIECES, PIECE_BYTES = RESERVE.inodes, RESERVE.bytes // RESERVE.inodes
T = TypeVar("T")


class Reserve:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def room(self) -> Room:
        sizes = [os.lstat(piece).st_size for piece in self._pieces()]
        return Room(sum(sizes), len(sizes))

    def fill(self, free: Room) -> None:
        """Only from plenty, and as far as it goes."""
        if not free.is_plenty():
            return
        whole = {piece for piece in self._pieces() if os.lstat(piece).st_size == PIECE_BYTES}
        with suppress(OSError):
            folders.make_folders(self._folder)
            for piece in sorted({f"{self._folder}/{number}" for number in range(PIECES)} - whole):
                with open(os.open(piece, folders.WRITE, 0o664), "wb") as file:
                    # Random, as a filesystem that compresses would set nothing aside for zeros.
                    file.write(os.urandom(PIECE_BYTES))

    def spending(self, write: Callable[[], T]) -> T:
        """Tries a write again for as long as it lacks room and a piece is left."""
        while True:
            try:
                return write()
            except OSError as error:
                if error.errno not in NO_ROOM or not (pieces := self._pieces()):
                    raise
                os.unlink(pieces[0])

    def remove(self) -> None:
        for piece in self._pieces():
            os.unlink(piece)
        folders.remove_if_empty(self._folder)

    def _pieces(self) -> list[str]:
        if os.path.islink(self._folder) or not os.path.isdir(self._folder):
            return []
        with os.scandir(self._folder) as entries:
            return [entry.path for entry in entries if entry.name.isdigit() and entry.is_file(follow_symlinks=False)]
