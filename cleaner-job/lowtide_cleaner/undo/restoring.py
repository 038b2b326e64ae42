"""Bringing images back from quarantine.

Nothing is findable before it is whole, and what stands for an image in the quarantine leaves it last. So a restore that
is cut off breaks nothing, and the same command finishes it.
"""

import logging
import re
from dataclasses import dataclass, field
from itertools import groupby

from lowtide.errors import ConfigError, Refused
from lowtide.units import format_count
from lowtide_cleaner import layout
from lowtide_cleaner.journal import Journal
from lowtide_cleaner.layout import BLOB, LAYER, TAG
from lowtide_cleaner.storage import Guard, Storage
from lowtide_cleaner.undo.holdings import Holdings, Image, Key, Part, held_bytes

log = logging.getLogger(__name__)

_REFERENCE = re.compile(f"([^:@]+)(?::({layout.TAG_PATTERN}))?(?:@({layout.DIGEST_PATTERN}))?").fullmatch
_FIRST = {BLOB: 0, LAYER: 1}


@dataclass
class Restoration:
    images: list[Image] = field(default_factory=list)
    # Those of them whose tag names another image by now.
    superseded: set[Image] = field(default_factory=set)
    rolled_back: list[str] = field(default_factory=list)
    restored: int = 0
    held: int = 0


def restore_images(storage: Storage, holder: str, wanted: list[str]) -> Restoration:
    """All of `wanted`, which names runs and images, or none."""
    done = Restoration()
    with storage.lock(holder) as guard:
        for journal in Journal.find_all(storage):
            # It may hold a newer tag, which must be back before an older one could take its place.
            if not journal.commit:
                count = journal.roll_back(guard)
                log.info("Rolled back the interrupted run %s: %s", journal.run, format_count(count, "item"))
                done.rolled_back.append(journal.run)
        holdings = Holdings(storage)
        held = holdings.images()
        chosen = {image for name in wanted if name not in done.rolled_back for image in _select(holdings, held, name)}
        # Where two runs hold one tag, the newer gets it.
        done.images = [image for image in held if image in chosen] + sorted(chosen - set(held), key=str)
        parts = _plan(holdings, done.images)
        _move(parts, guard)
        done.restored, done.held = sum(part.item.size for part in parts), held_bytes(holdings.journals)
        done.superseded = {image for image in done.images if _is_superseded(storage, image)}
    return done


def _select(holdings: Holdings, held: list[Image], name: str) -> list[Image]:
    if any(journal.run == name for journal in holdings.journals):
        return [image for image in held if image.run == name]
    if not (match := _REFERENCE(name)) or not layout.is_repository(match[1]):
        raise ConfigError(f"{name!r} is no run, REPO, REPO:TAG or REPO@DIGEST. Leave the registry's host out.")
    repository, tag, digest = match.groups()

    def matching(images: list[Image]) -> list[Image]:
        return [
            image
            for image in images
            if image.repository == repository and tag in (None, image.tag) and digest in (None, image.digest)
        ]

    found, live = matching(held), matching(holdings.live_images())
    if digest and not tag and not found and not live and holdings.has_live_manifest(repository, digest):
        live = [Image(repository, None, digest)]
    # An image in the registry may lack something that is held.
    mendable = [image for image in live if (parts := holdings.parts_of(image)).held and not parts.lacks]
    if digest and not found and not tag and holdings.holds_manifest(repository, digest):
        found = [Image(repository, None, digest)]
    if not found and not mendable:
        # Those that are whole already need nothing. The others can't be made so.
        found = [image for image in live if holdings.parts_of(image).lacks]
    if not found and not live:
        raise ConfigError(
            f"No run or image named {name} is held. `lowtide restore --list` shows what is. "
            "Runs hold what they remove only for gc.undoWindow."
        )
    return (found[:1] if tag else found) + mendable


def _plan(holdings: Holdings, images: list[Image]) -> list[Part]:
    parts: list[Part] = []
    tags: list[Part] = []
    for image in images:
        held, lacks = holdings.parts_of(image)
        if lacks:
            raise Refused(
                "NotRestorable",
                f"{image.name} cannot be made whole, so nothing was restored: {lacks[0].problem} ({lacks[0].name}). "
                "Push it again, and restore any others by name.",
            )
        parts += held
        if not holdings.live_tag(image) and (tag := holdings.tag_of(image)):
            tags.append(tag)
    once: dict[Key, Part] = {}
    for part in parts + tags:
        once.setdefault(part.item[:3], part)

    def stage(part: Part) -> tuple[int, str]:
        return (_FIRST[part.item.kind], part.journal.run) if part.item.kind in _FIRST else (len(_FIRST), "")

    return sorted(once.values(), key=stage)


def _move(parts: list[Part], guard: Guard) -> None:
    """Each batch is durable before the next begins."""
    for (journal, _), batch in groupby(parts, lambda part: (part.journal, part.item.kind)):
        items = {part.number: part.item for part in batch}
        # First, so that nothing is ever back and old, for the next run to take at once.
        journal.quarantine.touch(items, guard)
        journal.quarantine.move_out(items, guard)


def _is_superseded(storage: Storage, image: Image) -> bool:
    """Read afterwards, as a push may have taken the tag at the last moment."""
    if not image.tag:
        return False
    return layout.link_target(storage.read(layout.file_of(TAG, image.repository, image.tag)) or b"") != image.digest
