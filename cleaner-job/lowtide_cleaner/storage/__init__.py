"""A registry's storage: the interfaces that each back end implements, and Lowtide's own files in it.

Callers ask for the least that they need: `Catalog` to read images, `Files` for Lowtide's records, and `Storage` to
change anything else. Paths are relative to the storage's root, and failures are OSErrors.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import NamedTuple, Protocol

from lowtide_cleaner.model.inventory import Damage, Inventory, Link, Stat
from lowtide_cleaner.model.layout import Item
from lowtide_cleaner.runtime.progress import Advance
from lowtide_cleaner.storage.room import Room

# A run's items by their numbers in its journal.
Items = Mapping[int, Item]
# Called before each change to storage; raises if the run must stop.
Guard = Callable[[], None]


class Capacity(NamedTuple):
    total: int
    used: int
    available: int

    def as_json(self) -> dict[str, int]:
        return {"totalBytes": self.total, "usedBytes": self.used, "availableBytes": self.available}


class Isolation(Enum):
    """How far a run can keep writers off."""

    STOPPED = auto()
    READ_ONLY = auto()
    ONLINE = auto()


class Precautions(NamedTuple):
    """What a back end needs of a run, to be safe."""

    # Pushes go on between the move and the purge, so the run must wait for them and look again.
    racing: bool
    # A manifest's link may go only together with its data.
    links_only_with_data: bool = False


class Catalog(Protocol):
    """The registry's content, for reading."""

    location: str

    @property
    def keeps_deleted(self) -> bool:
        """Whether deleted data goes on taking room, as in a versioned bucket."""

    def capacity(self) -> Capacity | None:
        """None if it has no fixed size."""

    def scan(self, advance: Advance) -> Inventory:
        """Lists blobs and reads links, and feeds them to an `InventoryBuilder`. Reads no manifest."""

    def read_blobs(self, digests: Collection[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        """At most `limit` bytes of each. FileNotFoundError only for data that surely does not exist."""

    def stream_blob(self, digest: str) -> Iterator[bytes]:
        """All of its data, in pieces. Several threads may call it at once."""

    def stat_blobs(self, digests: Collection[str], inventory: Inventory) -> dict[str, Stat]:
        """Leaves out those that can't be judged, and notes why in the inventory."""

    def exists(self, path: str) -> bool: ...


class Files(Protocol):
    """Small files of Lowtide's own."""

    location: str

    def room(self) -> Room:
        """What a run may use for them."""

    def exists(self, path: str) -> bool: ...

    def read(self, path: str) -> bytes | None: ...

    def write(self, path: str, data: bytes) -> None:
        """Whole or not at all, and durable on return."""

    def remove(self, path: str, up_to: str) -> None:
        """Removes a file if it is there, and the folders that this empties below `up_to`."""

    def children(self, folder: str) -> list[str]: ...


class Quarantine(Protocol):
    """Where one run keeps what it took out of the registry's sight."""

    def contents(self) -> set[int]: ...

    def in_place(self) -> set[int]:
        """Those of its contents that still lie in the registry's tree."""
        return set()

    def links(self, items: Items) -> dict[int, Link]:
        """The moved links as they are now: a racing push may have written into one."""

    def read_blob(self, number: int, item: Item, limit: int) -> bytes: ...

    def move_out(self, items: Items, guard: Guard, as_new: bool = False) -> None:
        """In the given order, durably, and never over something newer. With `as_new`, they count as written now."""

    def purge(self, items: Items, guard: Guard, advance: Advance) -> tuple[int, list[Damage]]:
        """Returns the bytes freed, and what could not be deleted."""

    def close(self) -> None:
        """Removes the quarantine itself, which must be empty."""


class NewQuarantine(Quarantine, Protocol):
    """One that a sweep is filling. It calls these in their order, and a back end needs only `move_in`."""

    def prepare(self, items: Items, guard: Guard) -> None:
        """Does what can be done before the window."""
        return

    def move_in(self, items: Items, guard: Guard, advance: Advance) -> tuple[set[int], list[Damage]]:
        """In the given order. Returns which ones moved, and why others could not."""

    def finish_move(self, items: Items, guard: Guard) -> tuple[set[int], list[Damage]] | None:
        """Moves what had to wait for a rescan. Returns which stay and what failed, or None if nothing had to wait."""
        return None

    def sync(self) -> None:
        """Makes the moves durable."""
        return


class Storage(Catalog, Files, Protocol):
    """All that a run needs."""

    def precautions(self, isolation: Isolation) -> Precautions: ...

    def lock(self, holder: str) -> AbstractContextManager[Guard]:
        """Excludes every other collector, or refuses. The guard raises once the lock is lost."""

    def now(self) -> int:
        """The time that a file written now would get. Needs the lock."""

    def quarantine(self, folder: str) -> Quarantine:
        """That of an earlier run."""

    def new_quarantine(self, folder: str, racing: bool, undo: bool) -> NewQuarantine:
        """Pushes may be `racing` the move, and there may be an `undo` after the run."""

    def delete_at_once(self, items: Iterable[Item], guard: Guard) -> tuple[int, list[Damage]]:
        """In the order of removal, and without needing any room. Stops after a kind of link of which one stays.

        Returns the bytes freed, and what could not be deleted.
        """

    def tidy(self, items: Iterable[Item], repositories: Iterable[str], guard: Guard) -> None:
        """Drops the removed manifests from tags' histories, and the folders of repositories that hold nothing."""

    def housekeep(self, cutoff: int, guard: Guard) -> None:
        """What it needs after a run, such as room set aside for one on a full disk. It spares what is young."""

    def remove_own(self) -> bool:
        """Removes the lock and what else the storage keeps for itself. Whether that left nothing of Lowtide's."""
