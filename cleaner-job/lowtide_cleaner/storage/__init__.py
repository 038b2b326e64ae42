"""The interface to a registry's storage. Paths are relative to its root; failures are OSErrors."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from lowtide_cleaner.model.inventory import Damage, Inventory, Link, Stat
from lowtide_cleaner.model.layout import Item
from lowtide_cleaner.runtime.progress import Advance

# A run's items by their numbers in its journal.
Items = Mapping[int, Item]
# Called before each change to storage; raises if the run must stop.
Guard = Callable[[], None]


class Capacity(NamedTuple):
    total: int
    used: int
    available: int


class Room(NamedTuple):
    bytes: int
    inodes: int


class Quarantine(Protocol):
    """Where one run keeps what it took out of the registry's sight."""

    def prepare(self, items: Items, racing: bool, undo: bool, guard: Guard) -> None:
        """Does what it can before the window. Pushes may be `racing` the move, and there may be an `undo` later."""

    def move_in(self, items: Items, guard: Guard, advance: Advance) -> tuple[set[int], list[Damage]]:
        """In the given order. Returns which ones moved, and why others could not."""

    def in_place(self) -> set[int]:
        """Those that count as moved, but still lie in the registry's tree."""

    def finish_move(self, items: Items, guard: Guard) -> tuple[set[int], list[Damage]] | None:
        """Moves what had to wait for a look. Returns which stay and what failed, or None if nothing had to wait."""

    def contents(self) -> set[int]: ...

    def links(self, items: Items) -> dict[int, Link]:
        """The moved links as they are now: a racing push may have written into one."""

    def read_blob(self, number: int, item: Item, limit: int) -> bytes: ...

    def touch(self, items: Items, guard: Guard) -> None:
        """Makes them count as written now, once they are moved out."""

    def move_out(self, items: Items, guard: Guard) -> None:
        """In the given order, durably, and never over something newer."""

    def sync(self) -> None:
        """Makes the moves durable."""

    def purge(self, items: Items, guard: Guard, advance: Advance) -> tuple[int, list[Damage]]:
        """Returns the bytes freed, and what could not be deleted."""

    def close(self) -> None:
        """Removes the quarantine itself, which must be empty."""


class Storage(Protocol):
    location: str
    # Whether it can rename, which takes along what a racing push writes.
    renames: bool

    @property
    def keeps_deleted(self) -> bool:
        """Whether deleted data goes on taking room, as in a versioned bucket."""

    def lock(self, holder: str) -> AbstractContextManager[Guard]:
        """Excludes every other collector, or refuses. The guard raises once the lock is lost."""

    def now(self) -> int:
        """The time that a file written now would get. Needs the lock."""

    def capacity(self) -> Capacity | None: ...

    def room(self) -> Room | None:
        """What a run may use for its own files. None if there is no telling."""

    def housekeep(self, cutoff: int, guard: Guard) -> None:
        """What it needs after a run, such as room set aside for one on a full disk. It spares what is young."""

    def delete_at_once(self, items: Iterable[Item], guard: Guard) -> tuple[int, list[Damage]]:
        """In the order of removal, and without needing any room. Stops after a kind of link of which one stays.

        Returns the bytes freed, and what could not be deleted.
        """

    def scan(self, advance: Advance) -> Inventory:
        """Lists blobs and reads links. Reads no manifest."""

    def read_blobs(self, digests: Collection[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        """At most `limit` bytes of each. FileNotFoundError only for data that surely does not exist."""

    def stream_blob(self, digest: str) -> Iterator[bytes]:
        """All of its data, in pieces. Several threads may call it at once."""

    def stat_blobs(self, digests: Collection[str], inventory: Inventory) -> dict[str, Stat]:
        """Leaves out those that can't be judged, and notes why in the inventory."""

    def quarantine(self, folder: str) -> Quarantine: ...

    def tidy(self, items: Iterable[Item], repositories: Iterable[str], guard: Guard) -> None:
        """Drops the removed manifests from tags' histories, and the folders of repositories that hold nothing."""

    def exists(self, path: str) -> bool: ...

    def read(self, path: str) -> bytes | None: ...

    def write(self, path: str, data: bytes) -> None:
        """Whole or not at all, and durable on return."""

    def remove(self, path: str, up_to: str) -> None:
        """Removes a file if it is there, and the folders that this empties below `up_to`."""

    def children(self, folder: str) -> list[str]: ...

    def remove_own(self) -> bool:
        """Removes the lock and what else the storage keeps for itself. Whether that left nothing of Lowtide's."""
