"""Reading a store: its links, then the manifests behind them."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator

from lowtide_cleaner.model import manifests
from lowtide_cleaner.model.inventory import EMPTY_LINK, Inventory
from lowtide_cleaner.model.manifests import MAX_INDEX_DEPTH, MAX_MANIFEST_BYTES, Manifest, Unreadable
from lowtide_cleaner.runtime.progress import progress
from lowtide_cleaner.storage import Catalog

ReadBlobs = Callable[[Collection[str], int], Iterator[tuple[str, bytes | OSError]]]
# Far longer than the registry takes between truncating a link and writing it.
_REWRITE_SECONDS = 0.05


def scan(storage: Catalog) -> Inventory:
    """Before 3.1 the registry rewrites a link in place, so one that is seen empty gets a second look."""
    with progress("Reading repositories") as advance:
        inventory = storage.scan(advance)
    if any(damage.path.endswith("/link") for damage in inventory.damage):
        time.sleep(_REWRITE_SECONDS)
        with progress("Reading repositories again") as advance:
            before = set(inventory.damage)
            del inventory
            inventory = storage.scan(advance)
        # A busy registry is rewriting another by now. That one keeps all it might need, but is no damage.
        inventory.damage = [found for found in inventory.damage if found in before or found.problem != EMPTY_LINK]
    return inventory


def survey(storage: Catalog, known: Inventory | None = None) -> Inventory:
    """Manifests are named by their content, so those of an earlier survey need no second read."""
    inventory = scan(storage)
    if known:
        inventory.manifests = known.manifests
    read_manifests(inventory, storage.read_blobs)
    return inventory


def read_manifests(inventory: Inventory, read: ReadBlobs) -> None:
    """Every manifest that is linked or tagged, and their children at any depth."""
    wanted: set[str] = set()
    for repository in inventory.repositories.values():
        wanted |= repository.manifest_digests()
    _read_with_children(inventory, wanted, read)


def read_named_blobs(inventory: Inventory, digests: Iterable[str], read: ReadBlobs) -> None:
    """Digests that the cluster names, and that no manifest link does: 2.8 also serves a manifest linked as a layer."""
    wanted = {d for d in digests if d in inventory.blobs and d not in inventory.manifests} - inventory.unreadable.keys()
    _read_with_children(inventory, wanted, read)
    for digest in wanted:
        if (found := inventory.unreadable.get(digest)) and (found.malformed or found.missing):
            del inventory.unreadable[digest]


def _read_with_children(inventory: Inventory, wanted: set[str], read: ReadBlobs) -> None:
    level, seen = wanted, set(wanted)
    while level:
        unread = [digest for digest in level if digest not in inventory.manifests]
        with progress("Reading manifests", len(unread)) as advance:
            for digest, data in read(unread, MAX_MANIFEST_BYTES + 1):
                if isinstance(found := _parse(digest, data), Manifest):
                    inventory.manifests[digest] = found
                else:
                    inventory.unreadable[digest] = found
                advance(1)
        level = {child for digest in level if (known := inventory.manifests.get(digest)) for child in known.children}
        level -= seen
        seen |= level
    _flag_deep_indexes(inventory, seen)


def _parse(digest: str, data: bytes | OSError) -> Manifest | Unreadable:
    if isinstance(data, FileNotFoundError):
        return manifests.MISSING
    if isinstance(data, OSError):
        return Unreadable(f"the manifest cannot be read: {data.strerror}")
    return manifests.parse(digest, data)


def _flag_deep_indexes(inventory: Inventory, digests: set[str]) -> None:
    """After n rounds, `deep` holds the indexes with more than n levels of indexes in them, themselves included."""
    deep = {digest for digest in digests if (found := inventory.manifests.get(digest)) and found.children}
    for _ in range(MAX_INDEX_DEPTH):
        deep = {digest for digest in deep if not deep.isdisjoint(inventory.manifests[digest].children)}
    for digest in deep:
        inventory.unreadable[digest] = Unreadable(f"the index is nested deeper than the limit of {MAX_INDEX_DEPTH}")
