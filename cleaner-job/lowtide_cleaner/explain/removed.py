"""Who removed an image: the run, its rule, and whether the image can still come back."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from lowtide.errors import Refused
from lowtide.image_names import ImageRef, bare
from lowtide_cleaner.model.layout import MANIFEST, MISSING_FILE, TAG, Key
from lowtide_cleaner.quarantine import removals
from lowtide_cleaner.quarantine.expiry import UndoWindow, held_until
from lowtide_cleaner.quarantine.journal import Chooser, Journal
from lowtide_cleaner.quarantine.removals import Removals, RemovedImage
from lowtide_cleaner.storage import Storage

_SHORTEST_DIGEST = len("sha256:") + 7


class Removed(NamedTuple):
    name: ImageRef
    run: str
    time: float
    by: Chooser
    reason: str
    # None once its space is freed.
    held_until: float | None


def find_removed(storage: Storage, text: str, window: UndoWindow) -> list[Removed]:
    """The last removal of each image that `text` names, the newest first."""
    journals: dict[str, Journal] = {}
    with suppress(Refused):
        journals = {journal.run: journal for journal in Journal.find_all(storage)}
    held = {run: {item.key for item in journal.held().values()} for run, journal in journals.items()}
    runs = dict(_unrecorded(journals)) | dict(removals.read_all(storage))
    wanted, found = _parse(bare(text)), dict[ImageRef, Removed]()
    for run, record in sorted(runs.items(), key=lambda entry: -entry[1].time):
        commit = journals[run].commit if run in journals else None
        for image in (image for image in record.images if _is_named(image, wanted)):
            name = ImageRef(image.repository, image.tag, image.digests[0])
            until = held_until(commit, window) if commit and _key(image) in held[run] else None
            # A run that has not committed is under way, or will be rolled back.
            if commit or run not in journals:
                key = name if wanted.digest or not name.tag else name._replace(digest="")
                found.setdefault(key, Removed(name, run, record.time, record.by, image.reason, until))
    return list(found.values())


def _unrecorded(journals: dict[str, Journal]) -> Iterator[tuple[str, Removals]]:
    """What the journals alone tell, for a run that had no room for its record or holds for longer than that lasts."""
    for run, journal in journals.items():
        items = [item for item in journal.held().values() if item.mtime != MISSING_FILE]
        images = [RemovedImage(each.repository, each.name, [each.target], "") for each in items if each.kind == TAG]
        tagged = {(image.repository, image.digests[0]) for image in images}
        images += [
            RemovedImage(each.repository, None, [each.name], "")
            for each in items
            if each.kind == MANIFEST and (each.repository, each.name) not in tagged
        ]
        yield run, Removals(journal.commit.time if journal.commit else 0.0, journal.by, images)


def _parse(text: str) -> ImageRef:
    return ImageRef("", None, text) if text.startswith(("sha256:", "sha384:", "sha512:")) else ImageRef.parse(text)


def _is_named(image: RemovedImage, wanted: ImageRef) -> bool:
    if wanted.repository and image.repository not in wanted.repositories():
        return False
    if wanted.digest:
        return len(wanted.digest) >= _SHORTEST_DIGEST and any(each.startswith(wanted.digest) for each in image.digests)
    return bool(wanted.repository) and wanted.tag in (None, image.tag)


def _key(image: RemovedImage) -> Key:
    return (TAG, image.repository, image.tag) if image.tag else (MANIFEST, image.repository, image.digests[0])
