"""Every image, with its size, its namespaces and its fate."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lowtide.image_names import ImageRef
from lowtide_cleaner.explain.causes import Answer, Cause, Causes
from lowtide_cleaner.gc.preview import Preview
from lowtide_cleaner.model.graph import closure, subject_of
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.model.receipts import receipts_among
from lowtide_cleaner.planning.usage import Owner, Use
from lowtide_cleaner.storage import Catalog

OWNER, USERS = "owner", "users"


class ListedImage(NamedTuple):
    """A tag, or a manifest that no tag or index holds."""

    repository: str
    tag: str | None
    digest: str
    bytes: int
    # What no other image has.
    unique_bytes: int
    # Its part of what a run frees, as `gc check` gives it.
    frees: int
    # In seconds since the epoch.
    pushed: float
    goes: bool
    # The root of the chain that `lowtide why` prints.
    cause: Cause
    reason: str
    owner: Owner | None
    uses: list[Use]
    is_referrer: bool

    @property
    def name(self) -> str:
        return str(ImageRef(self.repository, self.tag, self.digest))

    @property
    def namespaces(self) -> list[str]:
        """Its owner's, else those of the objects that use it. A cluster-wide object has an empty one."""
        if self.owner:
            return [self.owner.namespace]
        return sorted({(f"{use.cluster}/" if use.cluster else "") + use.user.namespace for use in self.uses})

    @property
    def namespaces_from(self) -> str | None:
        return OWNER if self.owner else USERS if self.uses else None


class Listing:
    def __init__(self, found: Preview, storage: Catalog) -> None:
        self.found, inventory = found, found.inventory
        # What can't be measured is noted in an inventory, and the preview's must stay as the plan saw it.
        self.sizes = {digest: stat.size for digest, stat in storage.stat_blobs(inventory.blobs, Inventory()).items()}
        self._receipts = {
            name: receipts
            for name, repository in inventory.repositories.items()
            if (receipts := receipts_among(inventory, repository.manifests))
        }
        causes = Causes(found)
        names = [name for _, each in sorted(inventory.repositories.items()) for name in causes.images_in(each)]
        holders = Counter(digest for name in names for digest in self.blobs_of(name, set()))
        self.images = [self._image(causes.explain(name), holders) for name in names]

    def blobs_of(self, image: ListedImage | ImageRef, seen: set[str]) -> Iterator[str]:
        """Its stored data, except what is in `seen`, to which that is added."""
        inventory = self.found.inventory
        aliases = inventory.repositories[image.repository].anomalies.aliases
        for digest in closure(inventory, image.digest, seen, self._receipts.get(image.repository, {})):
            if digest in self.sizes:
                yield digest
            elif digest in aliases:
                yield from filter(self.sizes.__contains__, closure(inventory, aliases[digest], seen))

    def _image(self, answer: Answer, holders: Counter[str]) -> ListedImage:
        name, root, inventory = answer.name, answer.chain[-1], self.found.inventory
        repository = inventory.repositories[name.repository]
        blobs = list(self.blobs_of(name, set()))
        return ListedImage(
            *name,
            bytes=sum(self.sizes[digest] for digest in blobs),
            unique_bytes=sum(self.sizes[digest] for digest in blobs if holders[digest] == 1),
            frees=answer.frees,
            pushed=(repository.pushed(name.tag) if name.tag else repository.manifests[name.digest]) / 1e9,
            goes=answer.goes,
            cause=root.cause,
            reason=_reason(answer),
            owner=self.found.rules.owner_of(name.repository, name.tag),
            uses=answer.uses,
            is_referrer=bool(subject_of(inventory, name.tag, name.digest)),
        )


def _reason(answer: Answer) -> str:
    lead = "with its subject: " if answer.chain[0].cause is Cause.SUBJECT else ""
    return lead + answer.chain[-1].text
