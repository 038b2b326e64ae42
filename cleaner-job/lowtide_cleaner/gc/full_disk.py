"""Getting by on a full disk, which is the usual reason for a run."""

from dataclasses import replace

from lowtide.errors import Reason, Refused
from lowtide.units import format_bytes, format_count
from lowtide_cleaner.model.graph import closure
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.model.layout import TAG, UPLOAD, Item
from lowtide_cleaner.planning import rescue
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage import Catalog, Files, Storage, survey
from lowtide_cleaner.storage.room import LEAST, Room

# The next run takes its lock before it measures the room, so the least would not do.
_ASKED = Room(2 * LEAST.bytes, 2 * LEAST.inodes)
# In the compressed journal and in the quarantine's folder together, with a margin.
_BYTES_PER_ITEM = 100


def is_full(storage: Storage) -> bool:
    """As `df` would say."""
    capacity = storage.capacity()
    return bool(capacity and (capacity.available * 99 < capacity.used or not storage.room().is_plenty()))


def abandoned_uploads(storage: Catalog, cutoff: int) -> Plan:
    """All that needs no journal: no image holds an upload, and a client that comes back to one gets an error."""
    plan = Plan()
    for repository in survey.scan(storage).repositories.values():
        for name, status in repository.anomalies.uploads.items():
            item = Item(UPLOAD, repository.name, name, status.mtime, size=status.size)
            if status.mtime < cutoff and item.is_valid():
                plan.items.append(item)
    plan.leftovers[UPLOAD], plan.leftover_bytes[UPLOAD] = len(plan.items), plan.bytes
    return plan


def storage_full(storage: Files, freed: int, held: int = 0) -> Refused:
    room = storage.room()
    lacks = [format_bytes(_ASKED.bytes - room.bytes)] if room.bytes < _ASKED.bytes else []
    if room.inodes < _ASKED.inodes:
        lacks.append(format_count(_ASKED.inodes - room.inodes, "inode"))
    so_far = f" The {format_bytes(freed)} that this run has freed is not enough." if freed else ""
    if held:
        so_far += f" {format_bytes(held)} is held for undo, which `lowtide purge` frees."
    return Refused(
        Reason.STORAGE_FULL,
        f"{storage.location} has no room for a journal, without which no image can go safely. Free "
        f"{' and '.join(lacks) or format_bytes(_ASKED.bytes)} there, or grow the volume or its quota, and run again."
        f"{so_far}",
    )


def part_that_fits(plan: Plan, inventory: Inventory, usage: Usage, room: Room) -> Plan:
    """The plan, or as much of it as a journal has room for, largest first."""
    if len(plan.items) <= (most := max(room.bytes - LEAST.bytes // 2, 0) // _BYTES_PER_ITEM):
        return plan
    by_name: dict[str, list[Item]] = {}
    for item in plan.items:
        by_name.setdefault(f"{item.repository}:{item.name}" if item.kind == TAG else item.name, []).append(item)
    seen: set[str] = set()
    units = [(image.bytes, [image.name, *closure(inventory, image.digest, set())]) for image in plan.candidates]
    seen.update(name for _, names in units for name in names)
    units += [(items[-1].size, [name]) for name, items in by_name.items() if name not in seen]
    chosen: set[Item] = set()
    for _, names in sorted(units, key=lambda unit: -unit[0]):
        # A layer that many repositories share would fill the journal with its links alone.
        more = {item for name in names if len(items := by_name.get(name, [])) <= most // 4 for item in items} - chosen
        if len(chosen) + len(more) <= most:
            chosen |= more
    numbered = {number: item for number, item in enumerate(plan.items) if item in chosen}
    needed = rescue.needed_after_all(inventory, usage, numbered, set(numbered))
    items = [item for number, item in numbered.items() if number not in needed]
    keys = {item.key for item in items}
    return replace(plan, items=items, candidates=[image for image in plan.candidates if image.key in keys])
