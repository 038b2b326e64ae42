"""The room that is left for a run's own files."""

import errno
import sys
from typing import NamedTuple

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class Room(NamedTuple):
    bytes: int
    inodes: int

    def is_nearly_full(self, size: int = 0, items: int = 0) -> bool:
        """Whether it is too little for a run, with that much to spare. An item takes a folder and a file."""
        return self.bytes < LEAST.bytes + size or self.inodes < LEAST.inodes + 2 * items

    def is_plenty(self, size: int = 0) -> bool:
        """Whether that much can be written without touching the reserve, which is for the journal."""
        return self.bytes >= 2 * RESERVE.bytes + size and self.inodes >= 2 * RESERVE.inodes


UNLIMITED = Room(sys.maxsize, sys.maxsize)
# The lock, the canary, the cluster's identity and a run's folders and records, each in a block of its own.
LEAST = Room(bytes=128 << 10, inodes=20)
# What a filesystem sets aside for a run on a full disk.
RESERVE = Room(bytes=1 << 20, inodes=32)
