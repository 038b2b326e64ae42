"""What is held, restored and purged, as JSON and as text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lowtide.config import GcConfig
from lowtide.image_names import ImageRef
from lowtide.units import format_bytes, format_count, format_duration, format_time
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.quarantine.contents import HeldImage, QuarantineContents
from lowtide_cleaner.quarantine.expiry import UndoWindow, held_until
from lowtide_cleaner.quarantine.restoring import Restoration
from lowtide_cleaner.report import paragraphs, table


@dataclass
class Purge:
    outcome: Outcome
    runs: list[str]
    images: list[HeldImage] = field(default_factory=list)
    # Runs that were interrupted before their commit, and so are left for the next run to put back.
    interrupted: list[str] = field(default_factory=list)


def listing(contents: QuarantineContents, window: UndoWindow) -> dict[str, Any]:
    runs: list[dict[str, Any]] = [
        {
            "run": journal.run,
            "committed": bool(journal.commit),
            "keepUntil": journal.commit and format_time(held_until(journal.commit, window)),
            "heldBytes": journal.held_bytes() if journal.commit else 0,
        }
        for journal in reversed(contents.journals)
    ]
    images = [image._asdict() | {"whole": not contents.parts_of(image).missing} for image in contents.images()]
    return {"runs": runs, "images": images, "heldBytes": sum(run["heldBytes"] for run in runs)}


def listing_text(found: dict[str, Any]) -> str:
    if not found["runs"]:
        return "Nothing is held. Runs hold what they remove for gc.undoWindow, by default while there is room."
    runs = [
        (run["run"], format_bytes(run["heldBytes"]), run["keepUntil"])
        if run["committed"]
        else (run["run"], "-", "not committed: under way, or interrupted")
        for run in found["runs"]
    ]
    images = [
        (
            image["run"],
            ImageRef(image["repository"], image["tag"], image["digest"]),
            image["digest"],
            "yes" if image["whole"] else "no",
        )
        for image in found["images"]
    ]
    return paragraphs(
        table(("RUN", "HOLDS", "UNTIL"), runs), table(("RUN", "IMAGE", "DIGEST", "WHOLE"), images) if images else ""
    )


def restoration_json(done: Restoration, gc: GcConfig) -> dict[str, Any]:
    return {
        "result": "Succeeded",
        "message": _restoration_message(done, gc),
        "restored": [image._asdict() | {"superseded": image in done.superseded} for image in done.images],
        "displaced": [image._asdict() for image in done.displaced],
        "rolledBack": done.rolled_back,
        "restoredBytes": done.restored,
        "heldBytes": done.held,
    }


def restoration_text(done: Restoration, gc: GcConfig) -> str:
    notes = [
        f"{image.name} names another image by now, and stays so. "
        f"The held one is back as {ImageRef(image.repository, None, image.digest)}."
        for image in done.images
        if image in done.superseded
    ]
    notes += [
        f"{each.name} has been written anew, and stays so. The held signature or attachment is back as "
        f"{ImageRef(each.repository, None, each.digest)}, where clients do not look. Give it that tag to use it again."
        for each in done.displaced
    ]
    return paragraphs(images_text(done.images), "\n".join(notes), _restoration_message(done, gc))


def purge_json(done: Purge) -> dict[str, Any]:
    return {
        "result": "Succeeded",
        "message": _purge_message(done),
        "runs": done.runs,
        "purged": [image._asdict() for image in done.images],
        "interrupted": done.interrupted,
        "freedBytes": done.outcome.freed,
        "heldBytes": done.outcome.held,
        "damage": [damage._asdict() for damage in done.outcome.damage],
    }


def purge_text(done: Purge) -> str:
    return paragraphs(
        table(("PATH", "PROBLEM"), done.outcome.damage) if done.outcome.damage else "", _purge_message(done)
    )


def images_text(images: Sequence[HeldImage]) -> str:
    return table(("RUN", "IMAGE"), [(image.run or "-", image.name) for image in images]) if images else ""


def _restoration_message(done: Restoration, gc: GcConfig) -> str:
    text = "".join(f"Rolled back the interrupted run {run}. " for run in done.rolled_back)
    text += f"Restored {format_count(len(done.images), 'image')} ({format_bytes(done.restored)})."
    if done.images:
        text += (
            f" If nothing refers to them, a policy removes them again after its unusedFor, or else keepAfterUse "
            f"({format_duration(gc.keep_after_use)}), and a profile after minAge ({format_duration(gc.min_age)})."
        )
    elif not done.rolled_back:
        text += " No held image matches. For an earlier image of a tag, give the digest that `--list` shows."
    return text + _still_held(done.held)


def _purge_message(done: Purge) -> str:
    text = f"Purged {format_count(len(done.runs), 'run')} and freed {format_bytes(done.outcome.freed)}."
    text += "".join(f" The interrupted run {run} is left for the next run to put back." for run in done.interrupted)
    return text + _still_held(done.outcome.held)


def _still_held(count: int) -> str:
    return f" {format_bytes(count)} is still held for undo." if count else ""
