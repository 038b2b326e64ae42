"""Finding broken and missing images. It takes no lock, so it reports only what two looks agree on."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from lowtide.errors import ConfigError, Refused
from lowtide.image_names import ImageRef
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.completeness import MissingPart, missing_parts
from lowtide_cleaner.model.graph import closure
from lowtide_cleaner.model.inventory import Damage, Inventory, Repository
from lowtide_cleaner.model.layout import BLOB, MANIFEST, TAG
from lowtide_cleaner.planning.references.stored import Tags
from lowtide_cleaner.planning.usage import Usage, Use
from lowtide_cleaner.quarantine.contents import QuarantineContents
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.quarantine.needs import held_tags
from lowtide_cleaner.storage import Storage, survey
from lowtide_cleaner.verify.hashing import rehash

log = logging.getLogger(__name__)

# Given the store and the tags in quarantine: who uses what, and which images are surely expected here.
ReadCluster = Callable[[Inventory, Tags], tuple[Usage, dict[ImageRef, list[Use]]]]
# Lets a push, or a run's moves, get past what the first look saw.
_SECOND_LOOK_SECONDS = 1.0


@dataclass
class Finding:
    users: list[Use]
    missing: list[MissingPart] = field(default_factory=list)
    # Whether `lowtide restore` would make it whole.
    restorable: bool = False


@dataclass
class Findings:
    checked: int = 0
    hashed: int = 0
    broken: dict[ImageRef, Finding] = field(default_factory=dict)
    missing: dict[ImageRef, Finding] = field(default_factory=dict)
    damage: set[Damage] = field(default_factory=set)

    @property
    def is_damaged(self) -> bool:
        return bool(self.broken or self.missing or self.damage)


def no_cluster(inventory: Inventory, held: Tags) -> tuple[Usage, dict[ImageRef, list[Use]]]:
    return Usage(), {}


class Verification:
    """No `repositories` means all."""

    def __init__(self, storage: Storage, read_cluster: ReadCluster, repositories: Collection[str], deep: bool) -> None:
        self._storage, self._read_cluster, self._only, self._deep = storage, read_cluster, set(repositories), deep
        self._hashed: dict[str, int] = {}
        self._corrupt: dict[str, str] = {}

    def execute(self) -> Findings:
        first = self._check_once()
        if not first.is_damaged:
            return first
        time.sleep(_SECOND_LOOK_SECONDS)
        found = self._check_once()
        for image, finding in found.broken.items():
            earlier = first.broken[image].missing if image in first.broken else []
            finding.missing = [part for part in finding.missing if part in earlier]
        found.broken = {image: finding for image, finding in found.broken.items() if finding.missing}
        found.missing = {name: finding for name, finding in found.missing.items() if name in first.missing}
        found.damage &= first.damage
        if found.broken or found.missing:
            self._look_in_quarantine(found)
        return found

    def _check_once(self) -> Findings:
        inventory = survey.survey(self._storage)
        journals = self._journals()
        usage, expected = self._read_cluster(inventory, held_tags(journals, forced_too=True))
        expected = _held_and_used(journals, usage) | expected
        survey.read_named_blobs(inventory, list(usage.digests), self._storage.read_blobs)
        known = inventory.repositories.keys() | {reference.repository for reference in expected}
        if (unknown := self._only - known) and not inventory.listing_incomplete:
            raise ConfigError(f"There is no repository {min(unknown)!r}. Give its name without host or tag.")
        repositories = [each for name, each in sorted(inventory.repositories.items()) if self._covers(name)]
        images = {image: users for each in repositories for image, users in _images(inventory, each, usage)}
        needs = {image: _data_of(inventory, image) for image in images}
        self._check_data(inventory, set().union(*needs.values()))
        found = Findings(len(images), sum(self._hashed.values()))
        for image, users in images.items():
            if lacking := self._missing_parts(inventory, image, needs[image]):
                found.broken[image] = Finding(users, lacking)
        # Where links can't be listed, their absence says nothing.
        for reference, users in sorted(expected.items(), key=lambda entry: str(entry[0])):
            if (
                self._covers(reference.repository)
                and not inventory.listing_incomplete
                and not _is_stored(inventory, reference)
            ):
                found.missing[reference] = Finding(users)
        folders = tuple(f"{layout.REPOSITORIES}/{name}/_" for name in self._only)
        found.damage = {each for each in inventory.damage if not folders or each.path.startswith(folders)}
        return found

    def _covers(self, repository: str) -> bool:
        return not self._only or repository in self._only

    def _check_data(self, inventory: Inventory, digests: set[str]) -> None:
        """A listing shows a blob's folder, which may lack its data."""
        stats = self._storage.stat_blobs(digests & inventory.blobs, inventory)
        sizes = {digest: status.size for digest, status in stats.items() if not status.missing_file}
        inventory.blobs -= digests - sizes.keys()
        if self._deep:
            # Manifests were hashed as they were read.
            done = self._hashed.keys() | inventory.manifests.keys() | inventory.unreadable.keys()
            fresh = {digest: size for digest, size in sizes.items() if digest not in done}
            self._corrupt |= rehash(self._storage, fresh)
            self._hashed |= fresh

    def _missing_parts(self, inventory: Inventory, image: ImageRef, needs: set[str]) -> list[MissingPart]:
        if not image.digest:
            return [MissingPart(TAG, image.repository, image.tag or "", "the tag's link is damaged")]
        found = list(missing_parts(inventory, inventory.repositories[image.repository], image.digest))
        corrupt = (digest for digest in sorted(needs) if digest in self._corrupt and digest in inventory.blobs)
        return list(dict.fromkeys(found + [MissingPart(BLOB, "", digest, self._corrupt[digest]) for digest in corrupt]))

    def _journals(self) -> list[Journal]:
        try:
            return Journal.find_all(self._storage)
        except Refused as error:
            log.warning("Cannot tell what is held in quarantine: %s", error)
            return []

    def _look_in_quarantine(self, found: Findings) -> None:
        contents = QuarantineContents(self._storage, self._journals())
        for image, finding in found.broken.items():
            if image.digest and not any(part.name in self._corrupt for part in finding.missing):
                held, lacking = contents.parts_of(image)
                finding.restorable = bool(held) and not lacking
        newest = {(image.repository, image.tag): image.digest for image in reversed(contents.images())}
        for (repository, tag, digest), finding in found.missing.items():
            if (digest := digest or newest.get((repository, tag), "")) and contents.journals:
                finding.restorable = not contents.parts_of(ImageRef(repository, tag, digest)).missing


def _held_and_used(journals: list[Journal], usage: Usage) -> dict[ImageRef, list[Use]]:
    """That a run took it from here shows that this registry is meant, whatever host the object gives."""
    found = {}
    for kind, repository, name, *_ in (item for journal in journals for item in journal.held().values()):
        if kind == TAG and (uses := usage.tags.get((repository, name))):
            found[ImageRef(repository, name)] = uses
        elif kind == MANIFEST and (uses := usage.digests.get(name)):
            found[ImageRef(repository, None, name)] = uses
    return found


def _images(inventory: Inventory, repository: Repository, usage: Usage) -> Iterator[tuple[ImageRef, list[Use]]]:
    """The tagged ones, and the others that the cluster names, with their users."""
    name, tagged = repository.name, set()
    for tag, link in sorted(repository.tags.items()):
        uses = [*(usage.of_tag(name, tag) or ()), *usage.digests.get(link.target, ())]
        tagged.add(link.target)
        users = {use.who: use for use in reversed(uses or usage.of_repository(name) or [])}
        yield ImageRef(name, tag, link.target), sorted(users.values())
    as_layers = repository.layers.keys() & inventory.manifests.keys()
    for digest in sorted((repository.manifests.keys() | as_layers) - tagged):
        if digest in usage.digests:
            yield ImageRef(name, None, digest), usage.digests[digest]


def _data_of(inventory: Inventory, image: ImageRef) -> set[str]:
    aliases = inventory.repositories[image.repository].anomalies.aliases
    top = aliases.get(image.digest, image.digest)
    return {aliases.get(digest, digest) for digest in closure(inventory, top, set())} - {""}


def _is_stored(inventory: Inventory, reference: ImageRef) -> bool:
    if not (repository := inventory.repositories.get(reference.repository)):
        return False
    if reference.digest:
        return reference.digest in repository.manifests or reference.digest in repository.layers
    return reference.tag in repository.tags
