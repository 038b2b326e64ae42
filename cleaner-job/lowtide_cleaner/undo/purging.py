"""Deleting held quarantines before their time, and what stands against deleting one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from lowtide.errors import Refused
from lowtide_cleaner.inventory import Damage, Inventory
from lowtide_cleaner.journal import Journal
from lowtide_cleaner.last_check import staying
from lowtide_cleaner.layout import BLOB, Item, blob_file
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.planning.wholeness import lacks
from lowtide_cleaner.storage import Storage
from lowtide_cleaner.undo.holdings import Holdings, Image, held_bytes


@dataclass
class Purge:
    runs: list[str] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    # Runs that were interrupted before their commit, and so are left for the next run to put back.
    interrupted: list[str] = field(default_factory=list)
    freed: int = 0
    held: int = 0
    damage: list[Damage] = field(default_factory=list)


def purge_runs(storage: Storage, holder: str, runs: list[str], confirm: Callable[[list[Image], int], None]) -> Purge:
    """No `runs` means all that are committed. `confirm` is given the images and the bytes, and raises to refuse."""
    with storage.lock(holder) as guard:
        holdings = Holdings(storage)
        for run in runs:
            if not holdings.journal(run).commit:
                raise Refused(
                    "RunUnfinished",
                    f"The run {run} was interrupted, and may hold images that are in use. "
                    f"`lowtide restore {run}` puts them back, as does the next run.",
                )
        going = [journal for journal in holdings.journals if journal.commit and (not runs or journal.run in runs)]
        done = Purge([journal.run for journal in going])
        done.interrupted = [journal.run for journal in holdings.journals if not journal.commit]
        done.images = [image for image in holdings.images() if image.run in done.runs]
        if going:
            _refuse_if_needed(storage, holdings, done.runs)
            confirm(done.images, held_bytes(going))
            # Pushes went on while the question stood.
            _refuse_if_needed(storage, Holdings(storage), done.runs)
        # Oldest first, so that one which is cut off leaves the later runs' images whole.
        for journal in going:
            # On S3, an interrupted run still needs the tags' histories.
            if storage.renames or not done.interrupted:
                journal.tidy(guard)
            freed, damage = journal.purge(guard)
            done.freed += freed
            done.damage += damage
        done.held = held_bytes(Journal.find_all(storage))
        storage.housekeep(0, guard)
    return done


def mendable(
    storage: Storage, journals: list[Journal], inventory: Inventory, usage: Usage, going: Iterable[Item]
) -> list[Damage]:
    """The broken images that stay, and that what these runs hold can make whole."""
    held_blobs = {item.name for journal in journals for item in journal.held().values() if item.kind == BLOB}
    # The inventory lists blobs by their folders.
    if hollow := {digest for digest in held_blobs & inventory.blobs if not storage.exists(blob_file(digest))}:
        inventory = replace(inventory, blobs=inventory.blobs - hollow)
    gone = {item[:3] for item in going}
    broken = [
        (name, Image(repository.name, None, digest), lack)
        for repository in inventory.repositories.values()
        for name, digest in staying(repository, usage, gone)
        if (lack := next(lacks(inventory, repository, digest), None))
    ]
    if not broken:
        return []
    holdings, runs, found = Holdings(storage), {journal.run for journal in journals}, []
    for name, image, lack in broken:
        held, lost = holdings.parts_of(image)
        if not lost and any(part.journal.run in runs for part in held):
            fix = f"The quarantine stays past its undo window until `lowtide restore {name}` has mended it"
            found.append(Damage(lack.path, f"{lack.problem} ({name}). {fix}"))
    return found


def _refuse_if_needed(storage: Storage, holdings: Holdings, runs: list[str]) -> None:
    after = None
    for image in holdings.live_images() + [image for image in holdings.images() if image.run not in runs]:
        held, lost = holdings.parts_of(image)
        if lost or not (needed := [part.journal.run for part in held if part.journal.run in runs]):
            continue
        # Another run may hold a copy.
        after = after or Holdings(storage, without=runs)
        left = after.parts_of(image)
        # A held image must keep its signatures too, which share parts as images do.
        if left.lacks or (image.run and {part.item[:3] for part in held} - {part.item[:3] for part in left.held}):
            which, fix = (
                (f"{image.name}, which the run {image.run} holds,", "Purge that run too, or restore the image.")
                if image.run
                else (f"{image.name} is broken, and", f"Mend it first: `lowtide restore {image.name}`.")
            )
            raise Refused("QuarantineNeeded", f"{which} needs what the run {needed[0]} holds. {fix}")
