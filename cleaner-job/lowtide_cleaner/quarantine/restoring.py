"""Which parts bring an image back from quarantine, and in which order.

Nothing is findable before it is whole, and what stands for an image in the quarantine leaves it last. So a restore that
is cut off breaks nothing, and the same command finishes it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from lowtide.errors import ConfigError, Reason, Refused
from lowtide.image_names import ImageRef, bare, is_repository
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.layout import BLOB, LAYER, TAG, Key
from lowtide_cleaner.quarantine.contents import HeldImage, HeldPart, QuarantineContents
from lowtide_cleaner.storage import Files, Guard

_FIRST = {BLOB: 0, LAYER: 1}


@dataclass
class Restoration:
    images: list[HeldImage] = field(default_factory=list)
    # Those of them whose tag names another image by now.
    superseded: set[HeldImage] = field(default_factory=set)
    # Their signatures and attachments that came back by digest only.
    displaced: list[HeldImage] = field(default_factory=list)
    rolled_back: list[str] = field(default_factory=list)
    restored: int = 0
    held: int = 0


def select(contents: QuarantineContents, wanted: Sequence[str]) -> list[HeldImage]:
    """`wanted` names runs and images."""
    held = contents.images()
    chosen = {image for name in wanted for image in _select(contents, held, name)}
    # Where two runs hold one tag, the newer gets it.
    from_runs = [image for image in held if image in chosen]
    # One that was pushed again is in the registry too, and counts once.
    others = chosen - {*from_runs, *(image._replace(run="") for image in from_runs)}
    return from_runs + sorted(others, key=str)


def without_parts(images: Iterable[HeldImage]) -> list[HeldImage]:
    """Each once, and none by digest that is there by tag too."""
    once = dict.fromkeys(images)
    tagged = {(image.repository, image.digest) for image in once if image.tag}
    return [image for image in once if image.tag or (image.repository, image.digest) not in tagged]


def _select(contents: QuarantineContents, held: list[HeldImage], name: str) -> list[HeldImage]:
    if any(journal.run == name for journal in contents.journals):
        return [image for image in held if image.run == name]
    _, tag, digest = ref = ImageRef.parse(bare(name))
    if not ref.is_valid():
        raise ConfigError(f"{name!r} is no run, [HOST/]REPO, [HOST/]REPO:TAG or [HOST/]REPO@DIGEST.")
    known = {image.repository for image in held}.union(contents.live.repositories)
    possible = list(filter(is_repository, ref.repositories()))
    repository = next((each for each in possible if each in known), possible[0])

    def matching(images: list[HeldImage]) -> list[HeldImage]:
        return [
            image
            for image in images
            if image.repository == repository and tag in (None, image.tag) and digest in ("", image.digest)
        ]

    found, live = matching(held), matching(contents.live_images())
    if digest and not tag and not found and not live and contents.has_live_manifest(repository, digest):
        live = [HeldImage(repository, None, digest)]
    # An image in the registry may lack something that is held.
    repairable = [image for image in live if (parts := contents.parts_of(image)).held and not parts.missing]
    if digest and not found and not tag and contents.holds_manifest(repository, digest):
        found = [HeldImage(repository, None, digest)]
    if not found and not repairable:
        # Those that are whole already need nothing. The others can't be made so.
        found = [image for image in live if contents.parts_of(image).missing]
    if not found and not live:
        raise ConfigError(
            f"No run or image named {name} is held. `lowtide restore --list` shows what is. "
            "Runs hold what they remove only for gc.undoWindow."
        )
    return (found[:1] if tag else found) + repairable


def parts_for(contents: QuarantineContents, images: list[HeldImage]) -> list[HeldPart]:
    parts: list[HeldPart] = []
    tags: list[HeldPart] = []
    for image in images:
        held, missing = contents.parts_of(image)
        if missing:
            raise Refused(
                Reason.NOT_RESTORABLE,
                f"{image.name} cannot be made whole, so nothing was restored: "
                f"{missing[0].problem} ({missing[0].name}). Push it again, and restore any others by name.",
            )
        parts += held
        if not contents.live_tag(image) and (tag := contents.tag_of(image)):
            tags.append(tag)
    return parts + tags


def in_order(parts: Iterable[HeldPart]) -> list[HeldPart]:
    """Each once, and data before the links to it."""
    once: dict[Key, HeldPart] = {}
    for part in parts:
        once.setdefault(part.item.key, part)

    def stage(part: HeldPart) -> tuple[int, str]:
        return (_FIRST[part.item.kind], part.journal.run) if part.item.kind in _FIRST else (len(_FIRST), "")

    return sorted(once.values(), key=stage)


def move(parts: list[HeldPart], guard: Guard) -> None:
    """Each batch is durable before the next begins."""
    for (journal, kind), batch in groupby(parts, lambda part: (part.journal, part.item.kind)):
        items = {part.number: part.item for part in batch}
        # So that the next run leaves the parts of a restore that was cut off. A tag's time is that of its push.
        journal.quarantine.move_out(items, guard, as_new=kind != TAG)


def is_superseded(storage: Files, image: HeldImage) -> bool:
    """Read afterwards, as a push may have taken the tag at the last moment."""
    if not image.tag:
        return False
    return layout.link_target(storage.read(layout.file_of(TAG, image.repository, image.tag)) or b"") != image.digest
