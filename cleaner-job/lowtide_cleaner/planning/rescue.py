"""Which of a plan's items are needed after all.

No clock takes part. An item may still go only if it is exactly as the plan saw it. Every other link is a root,
whenever it was written.
"""

from collections import defaultdict
from collections.abc import Mapping

from lowtide_cleaner.model.inventory import Inventory, Link
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, MISSING_FILE, TAG, UPLOAD, Item
from lowtide_cleaner.planning.mark import Deletable, mark
from lowtide_cleaner.planning.usage import Usage

_NO_LINK = Link("", MISSING_FILE)


def unchanged_in_place(inventory: Inventory, items: Mapping[int, Item]) -> set[int]:
    """Before the move: the links and uploads that a fresh inventory shows as the plan did."""
    unchanged = set()
    for number, item in items.items():
        if repository := inventory.repositories.get(item.repository):
            if item.kind == UPLOAD:
                same = (status := repository.anomalies.uploads.get(item.name)) and status.mtime == item.mtime
            else:
                same = (repository.link(item.kind, item.name) or _NO_LINK) == _planned(item)
            if same:
                unchanged.add(number)
    return unchanged


def overlay(inventory: Inventory, items: Mapping[int, Item], held: Mapping[int, Link]) -> set[int]:
    """After the move: adds the quarantined links to a fresh inventory, and returns the items that are unchanged."""
    # An upload that was moved can't be completed, and its client gets an error.
    unchanged = {number for number, item in items.items() if item.kind == UPLOAD}
    for number, link in held.items():
        item = items[number]
        repository = inventory.repository(item.repository)
        if not repository.link(item.kind, item.name):
            if link != _NO_LINK:
                repository.add_link(item.kind, item.name, link)
            if link == _planned(item):
                unchanged.add(number)
    inventory.blobs.update(item.name for item in items.values() if item.kind == BLOB)
    return unchanged


def needed_after_all(inventory: Inventory, usage: Usage, items: Mapping[int, Item], unchanged: set[int]) -> set[int]:
    deletable: dict[str, dict[str, set[str]]] = defaultdict(lambda: {TAG: set(), MANIFEST: set(), LAYER: set()})
    for number in unchanged:
        item = items[number]
        if item.kind not in (UPLOAD, BLOB) and item.mtime != MISSING_FILE:
            deletable[item.repository][item.kind].add(item.name)
    marks = mark(inventory, usage, lambda repository: Deletable(*deletable.get(repository.name, {}).values()))
    to_delete = {
        (kind, name, link)
        for name, links in marks.to_delete.items()
        for kind, names in zip((TAG, MANIFEST, LAYER), links, strict=True)
        for link in names
    }

    def is_needed(number: int, item: Item) -> bool:
        if item.kind == BLOB:
            return inventory.listing_incomplete or item.name in marks.needed
        if number not in unchanged:
            return True
        return item.kind != UPLOAD and item.mtime != MISSING_FILE and item.key not in to_delete

    return {number for number, item in items.items() if is_needed(number, item)}


def _planned(item: Item) -> Link:
    return _NO_LINK if item.mtime == MISSING_FILE else Link(item.target or item.name, item.mtime)
