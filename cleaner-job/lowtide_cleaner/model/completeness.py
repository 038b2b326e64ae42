"""Whether an image has all that a client needs to pull it, as far as an inventory shows."""

from collections.abc import Iterator
from typing import NamedTuple

from lowtide_cleaner.model import layout
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, Key


class MissingPart(NamedTuple):
    """The kind, repository and name of an item that is missing or unusable."""

    kind: str
    repository: str
    name: str
    problem: str

    @property
    def key(self) -> Key:
        return self.kind, self.repository, self.name

    @property
    def path(self) -> str:
        return layout.file_of(*self.key)


def missing_parts(inventory: Inventory, repository: Repository, digest: str) -> Iterator[MissingPart]:
    name, aliases, damaged_links = repository.name, repository.anomalies.aliases, repository.anomalies.damaged_links
    pending, seen = [digest], {digest}
    while pending:
        digest = pending.pop()
        # Distribution 2.8 also serves a manifest that is linked as a layer.
        if digest in damaged_links or (digest not in repository.manifests and digest not in repository.layers):
            yield MissingPart(MANIFEST, name, digest, "the manifest's link is missing or damaged")
        digest = aliases.get(digest, digest)
        manifest = inventory.manifests.get(digest)
        if digest not in inventory.blobs:
            yield MissingPart(BLOB, "", digest, "the manifest's data is missing")
        elif unreadable := inventory.unreadable.get(digest):
            yield MissingPart(BLOB, "", digest, unreadable.problem)
        if not manifest:
            continue
        pending += [child for child in manifest.children if child not in seen]
        seen.update(manifest.children)
        for blob in manifest.blobs:
            if blob in manifest.foreign:
                continue
            if blob in damaged_links or blob not in repository.layers:
                yield MissingPart(LAYER, name, blob, "the layer's link is missing or damaged")
            if aliases.get(blob, blob) not in inventory.blobs:
                yield MissingPart(BLOB, "", blob, "the layer's data is missing")
