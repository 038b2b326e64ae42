"""Whether an image has all that a client needs to pull it, as far as an inventory shows."""

from collections.abc import Iterator
from typing import NamedTuple

from lowtide_cleaner.model import layout
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST


class Lack(NamedTuple):
    """The kind, repository and name of an item that is missing or unusable."""

    kind: str
    repository: str
    name: str
    problem: str

    @property
    def path(self) -> str:
        return layout.file_of(self.kind, self.repository, self.name)


def lacks(inventory: Inventory, repository: Repository, digest: str) -> Iterator[Lack]:
    name, aliases, pinned = repository.name, repository.odd.aliases, repository.odd.pinned
    pending, seen = [digest], {digest}
    while pending:
        digest = pending.pop()
        # Distribution 2.8 also serves a manifest that is linked as a layer.
        if digest in pinned or (digest not in repository.manifests and digest not in repository.layers):
            yield Lack(MANIFEST, name, digest, "the manifest's link is missing or damaged")
        digest = aliases.get(digest, digest)
        manifest = inventory.manifests.get(digest)
        if digest not in inventory.blobs:
            yield Lack(BLOB, "", digest, "the manifest's data is missing")
        elif unreadable := inventory.unreadable.get(digest):
            yield Lack(BLOB, "", digest, unreadable.problem)
        if not manifest:
            continue
        pending += [child for child in manifest.children if child not in seen]
        seen.update(manifest.children)
        for blob in manifest.blobs:
            if blob in manifest.foreign:
                continue
            if blob in pinned or blob not in repository.layers:
                yield Lack(LAYER, name, blob, "the layer's link is missing or damaged")
            if aliases.get(blob, blob) not in inventory.blobs:
                yield Lack(BLOB, "", blob, "the layer's data is missing")
