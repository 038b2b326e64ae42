"""Where the space is: by repository or by namespace, so that the parts add up to what is stored."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container
from typing import NamedTuple

from lowtide_cleaner.explain.listing import ListedImage, Listing

# No namespace can have these names.
NO_NAMESPACE, CLUSTER_WIDE = "(none)", "(cluster)"


def namespaces_of(image: ListedImage) -> list[str]:
    return [name or CLUSTER_WIDE for name in image.namespaces] or [NO_NAMESPACE]


GROUPINGS: dict[str, Callable[[ListedImage], list[str]]] = {
    "repository": lambda image: [image.repository],
    "namespace": namespaces_of,
}


class Group(NamedTuple):
    name: str
    images: int
    # What no other group has, and what another has too.
    unique: int
    shared: int
    frees: int
    # Whether owners or users put images in this namespace.
    sources: list[str]

    @property
    def bytes(self) -> int:
        return self.unique + self.shared


class Totals(NamedTuple):
    """Each stored byte is in exactly one of these."""

    unique: int
    shared: int
    # Only in repositories that were not asked for.
    elsewhere: int
    # Blobs of no image.
    loose: int
    uploads: int


class Space(NamedTuple):
    by: str
    # The largest first.
    groups: list[Group]
    totals: Totals
    # By a run, in the whole store.
    reclaimable: int

    @property
    def stored(self) -> int:
        return sum(self.totals)


def measure(listing: Listing, by: str, repositories: Container[str]) -> Space:
    sizes, found = listing.sizes, listing.found
    # The images that were not asked for are a group too, under None: what they have is not unique to another.
    members: dict[str | None, list[ListedImage]] = defaultdict(list)
    for image in listing.images:
        for name in GROUPINGS[by](image) if image.repository in repositories else [None]:
            members[name].append(image)
    blobs = {name: _blobs(listing, images) for name, images in members.items()}
    holders = Counter(digest for digests in blobs.values() for digest in digests)
    unique = {name: sum(sizes[digest] for digest in blobs[name] if holders[digest] == 1) for name in blobs}
    groups = [
        Group(
            name,
            len(images),
            unique[name],
            sum(sizes[digest] for digest in blobs[name]) - unique[name],
            sum(image.frees for image in images),
            sorted({source for image in images if by == "namespace" and (source := image.namespaces_from)}),
        )
        for name, images in members.items()
        if name is not None
    ]
    totals = Totals(
        unique=sum(group.unique for group in groups),
        shared=sum(sizes[digest] for digest, count in holders.items() if count > 1),
        elsewhere=unique.get(None, 0),
        loose=sum(size for digest, size in sizes.items() if digest not in holders),
        uploads=sum(
            stat.size for each in found.inventory.repositories.values() for stat in each.anomalies.uploads.values()
        ),
    )
    return Space(by, sorted(groups, key=lambda group: (-group.bytes, group.name)), totals, found.plan.bytes)


def _blobs(listing: Listing, images: list[ListedImage]) -> list[str]:
    seen: set[str] = set()
    return [digest for image in images for digest in listing.blobs_of(image, seen)]
