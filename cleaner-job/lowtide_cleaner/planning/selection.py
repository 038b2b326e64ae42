"""Images that a user names: which links may go for them, and what stands in the way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lowtide.errors import ConfigError, Reason, Refused
from lowtide.image_names import is_digest, is_repository, is_tag
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.layout import BLOB, MISSING_FILE, TAG, UPLOAD, image_name
from lowtide_cleaner.model.manifests import subject_of_tag
from lowtide_cleaner.planning.mark import Deletable, Kept, mark_repository
from lowtide_cleaner.planning.plan import Plan, closure
from lowtide_cleaner.planning.rules import Rules, Verdict
from lowtide_cleaner.planning.usage import Usage, Use

NAMED = "deleted by name"


class Image(NamedTuple):
    repository: str
    # Without one, the manifest goes with all its tags.
    tag: str | None
    digest: str

    @property
    def name(self) -> str:
        return image_name(*self)


def parse(name: str) -> tuple[list[str], str | None, str]:
    """The repositories that it may mean, likeliest first, its tag and its digest."""
    path, at, digest = name.removeprefix("docker://").partition("@")
    before, colon, tag = path.rpartition(":")
    path, given = (before, tag) if colon and "/" not in tag else (path, None)
    host, _, rest = path.partition("/")
    readings = [path, rest] if "." in host or ":" in host or host == "localhost" else [path]
    repositories = list(filter(is_repository, readings))
    if not repositories or not (at or given) or (at and not is_digest(digest)) or not (given is None or is_tag(given)):
        raise ConfigError(f"{name[:300]!r} names no image. Write [HOST/]REPO:TAG or [HOST/]REPO@DIGEST.")
    return repositories, given, digest


def find(inventory: Inventory, name: str) -> Image | None:
    repositories, tag, digest = parse(name)
    repository = next((inventory.repositories[each] for each in repositories if each in inventory.repositories), None)
    if not repository:
        return None
    if not tag:
        return Image(repository.name, None, digest) if digest in repository.manifests else None
    link = repository.tags.get(tag)
    return Image(repository.name, tag, link.target) if link and digest in ("", link.target) else None


@dataclass(frozen=True)
class NamedRules(Rules):
    """Every link that is not one of the named images' is a root, however old or unused."""

    links: Mapping[str, Deletable] = field(default_factory=dict)

    def deletable_in(self, inventory: Inventory, repository: Repository, verdict: Verdict | None) -> Deletable:
        return self.links.get(repository.name, Deletable())


class Selection:
    """Links from before `now` may go. A layer linked since `cutoff` may be another push's."""

    def __init__(self, inventory: Inventory, images: Iterable[Image], cutoff: int, now: int) -> None:
        self._inventory, self._cutoff, self._now = inventory, cutoff, now
        self.images = list(dict.fromkeys(images))
        by_repository = defaultdict(list)
        for image in self.images:
            by_repository[image.repository].append(image)
        self.links: dict[str, Deletable] = {}
        # What would stay if the cluster used nothing.
        self._kept: dict[str, Kept] = {}
        for name, named in by_repository.items():
            repository = inventory.repositories[name]
            self.links[name] = self._links(repository, named)
            self._kept[name] = mark_repository(inventory, repository, self.links[name], Usage(), ())

    def judge(self, inventory: Inventory, repository: Repository) -> Verdict | None:
        links = self.links.get(repository.name)
        return links and Verdict(dict.fromkeys(links.tags, NAMED), dict.fromkeys(links.manifests, NAMED))

    def _links(self, repository: Repository, named: list[Image]) -> Deletable:
        inventory, whole = self._inventory, {image.digest for image in named if not image.tag}
        tags = {image.tag for image in named if image.tag}
        referrers = defaultdict(list)
        for digest in repository.manifests:
            if (manifest := inventory.manifests.get(digest)) and manifest.subject:
                referrers[manifest.subject].append(digest)
        subjects = {}
        for tag, link in repository.tags.items():
            if link.target in whole:
                tags.add(tag)
            # Some builds tag an image with its own digest. That is a tag like any other.
            if (subject := subject_of_tag(tag)) and subject != link.target:
                subjects[tag] = subject
                referrers[subject].append(link.target)
        parts: set[str] = set()
        pending = [image.digest for image in named]
        while pending:
            for part in closure(inventory, pending.pop(), parts):
                pending += referrers.get(part, ())
        tags.update(tag for tag, subject in subjects.items() if subject in parts)
        manifests = {digest for digest in parts if repository.manifests.get(digest, self._now) < self._now}
        # A push links its layers before its manifest, so a later link is that of a push that may still be under way.
        pushed = max((repository.manifests[digest] for digest in manifests), default=0)
        limit = max(pushed + 1, self._cutoff)
        return Deletable(
            {tag for tag in tags if repository.tags[tag].mtime < self._now},
            manifests,
            {digest for digest in parts if repository.layers.get(digest, limit) < limit},
        )

    def obstacle(self, image: Image) -> Refused | None:
        """Why it cannot go even by force."""
        kept = self._kept[image.repository]
        why = kept.tags.get(image.tag) if image.tag else kept.digests.get(image.digest)
        if kept.keep_all:
            return needed(image, "its repository is damaged. `lowtide verify` says where: repair that first")
        if not why:
            return None
        if why[0] in ("child", "blob"):
            return needed(image, f"it is part of {image.repository}@{why[1]}, which stays. Name that as well")
        if why[0] == "subject":
            return needed(image, f"it is attached to {image.repository}@{why[1]}, and goes only with that")
        return needed(image, "it was written just now, or its link is damaged. Try again, or run `lowtide verify`")

    def uses(self, image: Image, usage: Usage) -> list[Use]:
        """Of what would go for it. The use of a digest that another tag keeps is no hindrance."""
        name, kept = image.repository, self._kept[image.repository]
        tags = [image.tag] if image.tag else self._tags_of(image)
        found = [usage.of_repository(name), *(usage.of_tag(name, tag) for tag in tags)]
        for part in closure(self._inventory, image.digest, set()):
            if part in self.links[name].manifests and part not in kept.digests:
                found.append(usage.digests.get(part))
        return list({use.who: use for uses in found for use in uses or ()}.values())

    def _tags_of(self, image: Image) -> Iterator[str]:
        tags = self._inventory.repositories[image.repository].tags
        return (tag for tag in self.links[image.repository].tags if tags[tag].target == image.digest)

    def narrow(self, plan: Plan) -> None:
        """Takes out the garbage that any plan finds besides, as it may be a push under way."""
        links = [item for item in plan.items if item.kind not in (BLOB, UPLOAD) and item.mtime != MISSING_FILE]
        data = {item.target or item.name for item in links if item.kind != TAG}
        own = {*links, *(item for item in plan.items if item.kind == BLOB and item.name in data)}
        unfinished = {item.repository for item in plan.items if item not in own}
        plan.items = [item for item in plan.items if item in own]
        plan.emptied = [name for name in plan.emptied if name in self.links and name not in unfinished]
        plan.leftovers.clear()
        plan.leftover_bytes.clear()


def needed(image: Image, because: str) -> Refused:
    return Refused(Reason.IMAGE_NEEDED, f"{image.name} cannot go: {because}.")
