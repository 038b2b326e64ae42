"""The shallow check before the purge. It shares no reasoning with the mark, so that one fault can't fool both."""

from collections.abc import Collection, Iterator

from lowtide.errors import LowtideError
from lowtide.image_names import ImageRef
from lowtide_cleaner.model.completeness import missing_parts
from lowtide_cleaner.model.graph import closure
from lowtide_cleaner.model.inventory import Damage, Inventory, Repository
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, MISSING_FILE, TAG, Item, Key
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage import Catalog


def check_before_purge(
    storage: Catalog, inventory: Inventory, usage: Usage, to_delete: Collection[Item]
) -> list[Damage]:
    """Fails if an image that stays needs something that goes. Returns what such images lack for other reasons.

    `inventory` still shows what goes. It covers the repositories that lose something, and every user of a blob.
    """
    gone: set[Key] = {item.key for item in to_delete if item.mtime != MISSING_FILE}
    touched = {repository for _, repository, _ in gone}
    blobs = {name for kind, _, name in gone if kind == BLOB}
    names = {name for _, _, name in gone}
    damage = set()
    for repository in inventory.repositories.values():
        for image, digest in staying(repository, usage, gone):
            for needed in closure(inventory, digest, set()):
                if needed in names and (
                    needed in blobs
                    or (MANIFEST, repository.name, needed) in gone
                    or (LAYER, repository.name, needed) in gone
                ):
                    raise LowtideError(f"{image} needs {needed}, which was about to go. Please report this fault.")
            if repository.name in touched:
                for part in missing_parts(inventory, repository, digest):
                    # A listing is not one moment, so a push may have overtaken it.
                    if not storage.exists(part.path):
                        damage.add(Damage(part.path, f"{part.problem} ({image})"))
    return sorted(damage)


def staying(repository: Repository, usage: Usage, gone: set[Key]) -> Iterator[tuple[ImageRef, str]]:
    """The name and digest of each image that keeps its tag, or that the cluster uses."""
    name = repository.name
    for tag, link in repository.tags.items():
        if link.target and ((TAG, name, tag) not in gone or usage.of_tag(name, tag)):
            yield ImageRef(name, tag), link.target
    if usage.digests:
        yield from (
            (ImageRef(name, None, digest), digest) for digest in repository.manifests if digest in usage.digests
        )
