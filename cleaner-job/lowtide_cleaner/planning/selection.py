"""Images that a user names: which links may go for them, and what stands in the way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from lowtide.errors import ConfigError, Reason, Refused
from lowtide.image_names import ImageRef
from lowtide_cleaner.model.graph import closure, referrers_in
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.layout import BLOB, MISSING_FILE, TAG, UPLOAD
from lowtide_cleaner.planning.mark import Deletable, Kept, mark_repository
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.planning.rules import Rules, Verdict
from lowtide_cleaner.planning.usage import Usage, Use

NAMED = "deleted by name"


def parse(name: str) -> ImageRef:
    """An image without a tag stands for its manifest with all its tags."""
    ref = ImageRef.parse(name.removeprefix("docker://"))
    if not ref.is_valid() or not (ref.tag or ref.digest):
        raise ConfigError(f"{name[:300]!r} names no image. Write [HOST/]REPO:TAG or [HOST/]REPO@DIGEST.")
    return ref


def find(inventory: Inventory, name: str) -> ImageRef | None:
    """Only in the very repository that is named, with or without the host: deleting makes no guesses."""
    ref, stored = parse(name), inventory.repositories
    if not (repository := stored.get(ref.repository) or stored.get(ref.without_host().repository)):
        return None
    if not ref.tag:
        return ImageRef(repository.name, None, ref.digest) if ref.digest in repository.manifests else None
    link = repository.tags.get(ref.tag)
    return ImageRef(repository.name, ref.tag, link.target) if link and ref.digest in ("", link.target) else None


@dataclass(frozen=True)
class NamedRules(Rules):
    """Every link that is not one of the named images' is a root, however old or unused."""

    links: Mapping[str, Deletable] = field(default_factory=dict)

    def deletable_in(self, inventory: Inventory, repository: Repository, verdict: Verdict | None) -> Deletable:
        return self.links.get(repository.name, Deletable())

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


class Selection:
    """Links from before `now` may go. A layer linked since `cutoff` may be another push's."""

    def __init__(self, inventory: Inventory, images: Iterable[ImageRef], cutoff: int, now: int) -> None:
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

    def _links(self, repository: Repository, named: list[ImageRef]) -> Deletable:
        inventory, whole = self._inventory, {image.digest for image in named if not image.tag}
        tags = {image.tag for image in named if image.tag}
        tags.update(tag for tag, link in repository.tags.items() if link.target in whole)
        referrers, parts, pending = referrers_in(inventory, repository), set[str](), [image.digest for image in named]
        while pending:
            for part in closure(inventory, pending.pop(), parts):
                # Some builds tag an image with its own digest. That is a tag like any other.
                attached = [referrer for referrer in referrers.get(part, ()) if referrer.digest != part]
                tags.update(referrer.tag for referrer in attached if referrer.tag)
                pending += [referrer.digest for referrer in attached]
        manifests = {digest for digest in parts if repository.manifests.get(digest, self._now) < self._now}
        # A push links its layers before its manifest, so a later link is that of a push that may still be under way.
        pushed = max((repository.manifests[digest] for digest in manifests), default=0)
        limit = max(pushed + 1, self._cutoff)
        return Deletable(
            {tag for tag in tags if repository.tags[tag].mtime < self._now},
            manifests,
            {digest for digest in parts if repository.layers.get(digest, limit) < limit},
        )

    def obstacle(self, image: ImageRef) -> Refused | None:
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

    def uses(self, image: ImageRef, usage: Usage) -> list[Use]:
        """Of what would go for it. The use of a digest that another tag keeps is no hindrance."""
        name, kept = image.repository, self._kept[image.repository]
        tags = [image.tag] if image.tag else self._tags_of(image)
        found = [usage.of_repository(name), *(usage.of_tag(name, tag) for tag in tags)]
        for part in closure(self._inventory, image.digest, set()):
            if part in self.links[name].manifests and part not in kept.digests:
                found.append(usage.digests.get(part))
        return list({use.who: use for uses in found for use in uses or ()}.values())

    def _tags_of(self, image: ImageRef) -> Iterator[str]:
        tags = self._inventory.repositories[image.repository].tags
        return (tag for tag in self.links[image.repository].tags if tags[tag].target == image.digest)


def needed(image: ImageRef, because: str) -> Refused:
    return Refused(Reason.IMAGE_NEEDED, f"{image} cannot go: {because}.")
