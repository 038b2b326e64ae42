"""Deleting held quarantines before their time, and what stands against deleting one."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field

from lowtide.errors import Refused
from lowtide_cleaner.inventory import Damage, Inventory
from lowtide_cleaner.journal import Journal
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


def mendable_tags(storage: Storage, inventory: Inventory, runs: Container[str]) -> list[Damage]:
    """The broken tags that what these runs hold can make whole."""
    broken = {
        Image(repository.name, tag, link.target): lack
        for repository in inventory.repositories.values()
        for tag, link in repository.tags.items()
        if link.target and (lack := next(lacks(inventory, repository, link.target), None))
    }
    if not broken:
        return []
    holdings, found = Holdings(storage), []
    for image, lack in broken.items():
        held, lost = holdings.parts_of(image)
        if not lost and any(part.journal.run in runs for part in held):
            fix = f"The quarantine stays past its undo window until `lowtide restore {image.name}` has mended it"
            found.append(Damage(lack.path, f"{lack.problem} ({image.name}). {fix}"))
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
