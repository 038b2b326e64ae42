"""How the things in a store hang together.

A tag points to a manifest. A manifest needs its blobs, and an index its children. A referrer, such as a signature, is
attached to its subject: by a field in its manifest, or by a tag that is named after the subject's digest.
"""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.layout import MANIFEST
from lowtide_cleaner.model.manifests import subject_of_tag


class Referrer(NamedTuple):
    # Its tag, if that is what names the subject.
    tag: str
    digest: str


def closure(inventory: Inventory, digest: str, seen: set[str], receipts: Mapping[str, list[str]] = {}) -> Iterator[str]:
    """A digest and all that it needs, with their `receipts`, except what is in `seen`, to which they are added."""
    pending = [digest]
    while pending:
        digest = pending.pop()
        if digest not in seen:
            seen.add(digest)
            yield digest
            if manifest := inventory.manifests.get(digest):
                pending += manifest.children + manifest.blobs
                if digest in receipts:
                    pending += receipts[digest]


def top_manifests(inventory: Inventory, digests: Collection[str], tagged: Container[str]) -> list[str]:
    """Those among `digests` that are readable, untagged, no child of another and no receipt."""
    manifests = inventory.manifests
    children = {child for digest in digests if digest in manifests for child in manifests[digest].children}
    tops = (digest for digest in digests if digest in manifests and digest not in tagged and digest not in children)
    return [digest for digest in tops if not manifests[digest].is_receipt]


def with_children(inventory: Inventory, digests: Iterable[str]) -> set[str]:
    return _reach(digests, lambda digest: found.children if (found := inventory.manifests.get(digest)) else ())


def with_followers(inventory: Inventory, repository: Repository, digests: set[str]) -> set[str]:
    """With their children and their referrers in this repository, at any depth."""
    referrers = referrers_in(inventory, repository) if digests else {}

    def following(digest: str) -> list[str]:
        manifest = inventory.manifests.get(digest) if digest in repository.manifests else None
        return [*(manifest.children if manifest else ()), *(each.digest for each in referrers.get(digest, ()))]

    return _reach(digests, following)


def referrers_in(inventory: Inventory, repository: Repository) -> dict[str, list[Referrer]]:
    """By subject, which need not be in this repository. An image that is tagged with its own digest is among them."""
    referrers: dict[str, list[Referrer]] = {}
    for digest in repository.manifests:
        if (manifest := inventory.manifests.get(digest)) and manifest.subject:
            referrers.setdefault(manifest.subject, []).append(Referrer("", digest))
    for tag, link in repository.tags.items():
        if link.target and (subject := subject_of_tag(tag)):
            referrers.setdefault(subject, []).append(Referrer(tag, link.target))
    return referrers


def subject_of(inventory: Inventory, tag: str | None, digest: str) -> str:
    """The digest that a tag, or else a manifest, is attached to, or ""."""
    if tag:
        # Some tools tag an image with its own digest. That is just a tag.
        return "" if (subject := subject_of_tag(tag)) == digest else subject
    return manifest.subject if (manifest := inventory.manifests.get(digest)) else ""


def follows_subject(repository: Repository, tag: str) -> bool:
    """Whether a tag is a referrer's, of a subject that is or was here. One of an image kept elsewhere is just a tag."""
    subject = subject_of_tag(tag)
    if subject in ("", repository.tags[tag].target):
        return False
    return subject in repository.manifests or (MANIFEST, subject) in repository.anomalies.missing_links


def _reach(start: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    seen, pending = set(), list(start)
    while pending:
        if (digest := pending.pop()) not in seen:
            seen.add(digest)
            pending += following(digest)
    return seen
