"""Which kits stay and which go: a pure decision."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lowtide.image_names import ImageRef

UNUSED = "nothing uses it"


def image_of(text: str) -> ImageRef | None:
    """Without the host, as a registry has many names."""
    image = ImageRef.parse(text).without_host()
    return image if image.repository else None


@dataclass(frozen=True)
class Kit:
    namespace: str
    name: str
    uid: str
    resource_version: str
    created: float
    removable: bool
    image: ImageRef | None
    base: ImageRef | None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Tree:
    """`held` says why a kit stays whatever its place, such as who uses it. Those made after `cutoff` stay too."""

    def __init__(self, kits: Iterable[Kit], held: Mapping[Kit, str], cutoff: float) -> None:
        self.kits = sorted(kits, key=str)
        self._by_image: dict[str, list[Kit]] = defaultdict(list)
        for kit in self.kits:
            for key in _keys(kit.image):
                self._by_image[key].append(kit)
        # Several kits may have one image, and then each counts as the parent.
        self.parents = {kit: [each for each in self._having(kit.base) if each != kit] for kit in self.kits}
        self.children: dict[Kit, list[Kit]] = {kit: [] for kit in self.kits}
        for kit, parents in self.parents.items():
            for parent in parents:
                self.children[parent].append(kit)
        self.kept = {kit: reason for kit in self.kits if (reason := held.get(kit) or _own_reason(kit, cutoff))}
        pending = list(self.kept)
        for kit in pending:
            for parent in self.parents[kit]:
                if parent not in self.kept:
                    self.kept[parent] = f"{kit} is built on it"
                    pending.append(parent)

    def to_delete(self) -> list[Kit]:
        """Children first, so that wherever the pruning stops, each kit that is left has its parent."""
        waiting = {kit: len(self.children[kit]) for kit in self.kits if kit not in self.kept}
        order, ready = [], [kit for kit, children in waiting.items() if not children]
        while waiting:
            # What is left at the end is a cycle, or lies above one.
            kit = ready.pop() if ready else self._in_a_cycle(waiting)
            del waiting[kit]
            order.append(kit)
            for parent in self.parents[kit]:
                if parent in waiting:
                    waiting[parent] -= 1
                    if not waiting[parent]:
                        ready.append(parent)
        return order

    def images_of(self, gone: Sequence[Kit]) -> list[ImageRef]:
        """Those that no other kit has."""
        without = set(gone)
        images = {kit.image for kit in gone if kit.image and without.issuperset(self._having(kit.image))}
        return [image.as_pulled() for image in sorted(images, key=lambda image: image._replace(tag=image.tag or ""))]

    def walk(self) -> Iterator[tuple[Kit, int]]:
        """Each kit once, below one of its parents, with its depth."""
        seen: set[Kit] = set()
        for root in sorted(self.kits, key=lambda kit: bool(self.parents[kit])):
            stack = [(root, 0)]
            while stack:
                kit, depth = stack.pop()
                if kit not in seen:
                    seen.add(kit)
                    yield kit, depth
                    stack += [(child, depth + 1) for child in reversed(self.children[kit])]

    def _having(self, image: ImageRef | None) -> list[Kit]:
        near = dict.fromkeys(kit for key in _keys(image) for kit in self._by_image.get(key, ()))
        return [kit for kit in near if image and kit.image and _may_be(image, kit.image)]

    def _in_a_cycle(self, waiting: Mapping[Kit, int]) -> Kit:
        kit, seen = next(iter(waiting)), set()
        while kit not in seen:
            seen.add(kit)
            kit = next(child for child in self.children[kit] if child in waiting)
        return kit


def _own_reason(kit: Kit, cutoff: float) -> str:
    if not kit.removable:
        return "not a platform kit"
    # Whoever asked for it may not name it yet.
    return "younger than minAge" if kit.created > cutoff else ""


def _may_be(one: ImageRef, other: ImageRef) -> bool:
    """Only the registry knows a tag's digest, so within a repository a tag may be any digest."""
    if one.digest and other.digest:
        return one.digest == other.digest
    return one.repository == other.repository and (one.tag == other.tag or not (one.tag and other.tag))


def _keys(image: ImageRef | None) -> list[str]:
    return [key for key in (image.repository, image.digest) if key] if image else []
