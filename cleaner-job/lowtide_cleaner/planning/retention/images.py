"""The images of a repository, as policies count them, and which of them are in use."""

from collections.abc import Sequence
from typing import NamedTuple

from lowtide_cleaner.model.graph import follows_subject, subject_of, top_manifests, with_children
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.manifests import SIGNATURE_SUFFIXES, subject_of_tag
from lowtide_cleaner.planning.usage import Usage


class Image(NamedTuple):
    """A tag that is no referrer's, or a manifest that nothing in its repository holds."""

    tag: str | None
    digest: str
    pushed: int


def images_of(inventory: Inventory, repository: Repository) -> list[Image]:
    found = [
        Image(tag, link.target, repository.pushed(tag))
        for tag, link in repository.tags.items()
        if link.target and not follows_subject(repository, tag)
    ]
    for digest in top_manifests(inventory, repository.manifests, {link.target for link in repository.tags.values()}):
        if inventory.manifests[digest].subject not in repository.manifests:
            found.append(Image(None, digest, repository.manifests[digest]))
    return found


def in_use(inventory: Inventory, repository: str, images: Sequence[Image], usage: Usage) -> set[str]:
    """The digests of those that are used: under any tag, by digest, as part of an index, or by one of their parts.

    A signature that is stored apart from its subject is used if that is.
    """
    if usage.of_repository(repository):
        return {image.digest for image in images}
    named = {
        digest
        for tag, digest, _ in images
        if digest in usage.digests or (tag and (usage.of_tag(repository, tag) or subject_of_tag(tag) in usage.digests))
    }
    held = with_children(inventory, named)
    return {
        digest
        for _, digest, _ in images
        if digest in held or (usage.digests and not usage.digests.keys().isdisjoint(with_children(inventory, [digest])))
    }


def is_orphan(inventory: Inventory, image: Image) -> bool:
    """Whether it is surely a signature or an attachment, of a subject that is surely nowhere in the store."""
    if not image.tag or not (subject := subject_of(inventory, image.tag, image.digest)) or inventory.listing_incomplete:
        return False
    if subject in inventory.blobs or subject in inventory.unreadable:
        return False
    # Without a suffix, it is the index that stands in for the referrers API.
    parts = found.children or [image.digest] if (found := inventory.manifests.get(image.digest)) else [image.digest]
    return image.tag.endswith(SIGNATURE_SUFFIXES) or all(
        (part := inventory.manifests.get(digest)) and part.subject == subject for digest in parts
    )
