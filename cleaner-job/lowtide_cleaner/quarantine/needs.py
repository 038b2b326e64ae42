"""What is held and needed: by the cluster, by a broken image, or by an image that another run holds."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from lowtide_cleaner.model.completeness import MissingPart, missing_parts
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, MISSING_FILE, TAG, Item, Key, blob_file
from lowtide_cleaner.model.manifests import subject_of_tag
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.quarantine.contents import HeldImage, HeldPart, QuarantineContents
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.storage import Storage

IN_USE, BROKEN, DELETED = "is in use", "is broken", "was deleted by name, but is in use"


class Need(NamedTuple):
    image: HeldImage
    # In words that follow the image's name.
    why: str
    # What must come back, and what is nowhere.
    parts: list[HeldPart]
    missing: list[MissingPart]

    @property
    def can_be_met(self) -> bool:
        """A broken image gets whatever is held of it. Any other comes back whole or not at all."""
        return self.why == BROKEN or (self.why == IN_USE and not self.missing)

    @property
    def runs(self) -> set[str]:
        return {part.journal.run for part in self.parts}


def held_tags(journals: Sequence[Journal], forced_too: bool = False) -> dict[str, set[str]]:
    """By repository. Whoever gave `lowtide delete --force` has said that no use counts."""
    tags = defaultdict(set)
    for journal in journals:
        for item in journal.held().values() if forced_too or journal.by != "force" else ():
            if item.kind == TAG and item.mtime != MISSING_FILE:
                tags[item.repository].add(item.name)
    return dict(tags)


def find_needs(storage: Storage, journals: Sequence[Journal], inventory: Inventory, usage: Usage) -> list[Need]:
    """The journals alone show that most runs need nothing, so the held manifests are read only for the others."""
    # The newest copy of each.
    held = {item.key: (journal, item) for journal in journals for item in journal.held().values()}
    if not held:
        return []
    wanted = list(_wanted(held, inventory, usage))
    broken = list(_broken(storage, held.keys(), inventory))
    if not wanted and not broken:
        return []
    contents, needs = QuarantineContents(storage, journals, inventory), []
    deletions = {journal.run for journal in journals if journal.by == "name"}
    for image, item in wanted:
        if item.kind == LAYER:
            parts, lost = contents.parts_of_layer(image)
        else:
            parts, lost = contents.parts_of(image)
            parts += filter(None, [contents.tag_of(image)])
        needs.append(Need(image, DELETED if image.run in deletions else IN_USE, parts, lost))
    needs += [Need(image, BROKEN, *contents.parts_of(image)) for image in broken]
    return [need for need in needs if need.parts]


def needed_by_others(storage: Storage, journals: Sequence[Journal], to_delete: Collection[str]) -> list[Need]:
    """The images that the other runs hold, with their parts in those that are `to_delete`.

    A later run takes the layers that an image shared with one that stayed.
    """
    first_staying = next((place for place, each in enumerate(journals) if each.run not in to_delete), len(journals))
    if not any(journal.run in to_delete for journal in journals[first_staying:]):
        return []
    now, after, needs = QuarantineContents(storage, journals), None, []
    for image in (image for image in now.images() if image.run not in to_delete):
        held, lost = now.parts_of(image)
        if not lost and (parts := [part for part in held if part.journal.run in to_delete]):
            # Another run may hold a copy. The image must keep its signatures too, which share parts as images do.
            after = after or QuarantineContents(
                storage, [each for each in journals if each.run not in to_delete], now.live
            )
            left = {part.item.key for part in after.parts_of(image).held}
            if parts := [part for part in parts if part.item.key not in left]:
                needs.append(Need(image, f"is held by the run {image.run}", parts, []))
    return needs


def _wanted(
    held: dict[Key, tuple[Journal, Item]], inventory: Inventory, usage: Usage
) -> Iterator[tuple[HeldImage, Item]]:
    """What would not have gone, had the cluster referred to it then as it does now."""
    tagged = {
        link.target
        for name, tag in usage.tags
        if name in inventory.repositories and (link := inventory.repositories[name].tags.get(tag))
    }
    for (kind, name, _), (journal, item) in held.items():
        if kind not in (TAG, MANIFEST, LAYER) or item.mtime == MISSING_FILE or journal.by == "force":
            continue
        live = inventory.repositories.get(name) or Repository(name)
        if kind == TAG:
            # A signature is wanted with a subject that is in use here, or that was never stored beside it.
            subject = subject_of_tag(item.name)
            is_signature = (subject in tagged or subject in usage.digests) and (
                subject in live.manifests or (MANIFEST, name, subject) not in held
            )
            by_digest = item.target in usage.digests and item.target not in live.manifests
            is_wanted = usage.of_tag(name, item.name) or usage.of_repository(name) or by_digest or is_signature
            if is_wanted and item.name not in live.tags:
                yield HeldImage(name, item.name, item.target, journal.run), item
        elif item.name in usage.digests or (
            # One that was pushed again still lacks its referrers.
            kind == MANIFEST and (usage.of_repository(name) or (item.name in tagged and item.name in live.manifests))
        ):
            yield HeldImage(name, None, item.name, journal.run), item


def _broken(storage: Storage, held: Collection[Key], inventory: Inventory) -> Iterator[HeldImage]:
    """The images in the registry that lack something which is held."""
    # The inventory lists blobs by their folders.
    listed = (digest for kind, _, digest in held if kind == BLOB and digest in inventory.blobs)
    if missing_file := {digest for digest in listed if not storage.exists(blob_file(digest))}:
        inventory = replace(inventory, blobs=inventory.blobs - missing_file)
    for name, repository in inventory.repositories.items():
        tags = {link.target: tag for tag, link in repository.tags.items() if link.target}
        for digest in tags.keys() | repository.manifests.keys():
            if any(part.key in held for part in missing_parts(inventory, repository, digest)):
                yield HeldImage(name, tags.get(digest), digest)
