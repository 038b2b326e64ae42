"""The plan: one value that `gc check` prints, a run carries out and its record reports."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lowtide.image_names import ImageRef
from lowtide_cleaner.model.graph import closure, follows_subject, subject_of, top_manifests
from lowtide_cleaner.model.inventory import Damage, Inventory, Repository, Stat
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, MISSING_FILE, REMOVAL_ORDER, TAG, UPLOAD, Item, Key
from lowtide_cleaner.model.receipts import receipts_among
from lowtide_cleaner.planning.mark import Deletable, Marks, mark
from lowtide_cleaner.planning.rules import SUBJECT_GOES, UNTAGGED, Rules, Verdict
from lowtide_cleaner.planning.usage import Owner, Usage


class Candidate(NamedTuple):
    """A tag that goes, or a manifest that no tag or index of its repository holds."""

    repository: str
    tag: str | None
    digest: str
    reason: str
    # Blobs that several candidates share count for the first.
    bytes: int = 0
    owner: Owner | None = None
    is_referrer: bool = False

    @property
    def name(self) -> str:
        return str(ImageRef(self.repository, self.tag, self.digest))

    @property
    def key(self) -> Key:
        """The kind, repository and name of the item that stands for it."""
        return (TAG, self.repository, self.tag) if self.tag else (MANIFEST, self.repository, self.digest)


@dataclass
class Plan:
    # In the order of removal.
    items: list[Item] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    # Repositories that hold nothing afterwards.
    emptied: list[str] = field(default_factory=list)
    # What goes without being part of a candidate, by kind of item.
    leftovers: Counter[str] = field(default_factory=Counter)
    leftover_bytes: Counter[str] = field(default_factory=Counter)
    # By repository, how many images might go: in those of a profile, and in those that only policies manage.
    owned: dict[str, int] = field(default_factory=dict)
    selected: dict[str, int] = field(default_factory=dict)
    # Manifests that stay only because their data does.
    shared_manifests: int = 0
    damage: list[Damage] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)

    @property
    def bytes(self) -> int:
        return sum(item.size for item in self.items)


def make_plan(
    inventory: Inventory,
    usage: Usage,
    rules: Rules,
    stat_blobs: Callable[[Collection[str]], Mapping[str, Stat]],
    only_with_data: bool = False,
) -> Plan:
    """`stat_blobs` is asked only about the blobs that nothing needs.

    With `only_with_data`, a manifest's link goes only if its data does.
    """
    owned: dict[str, int] = {}
    selected: dict[str, int] = {}
    shared: dict[str, set[str]] = {}

    def deletable_in(repository: Repository) -> Deletable:
        verdict = rules.judge(inventory, repository)
        if verdict and verdict.selected is not None:
            selected[repository.name] = verdict.selected
        elif verdict:
            owned[repository.name] = count_images(inventory, repository)
        deletable = rules.deletable_in(inventory, repository, verdict)
        if staying := shared.get(repository.name):
            return deletable._replace(manifests=set(deletable.manifests) - staying)
        return deletable

    while True:
        marks = mark(inventory, usage, deletable_in)
        stats = {} if inventory.listing_incomplete else stat_blobs(inventory.blobs - marks.needed)
        blobs = {digest: stats[digest] for digest in sorted(stats) if stats[digest].mtime < rules.cutoff}
        if not only_with_data or not (more := list(_links_to(inventory, marks, inventory.blobs - blobs.keys()))):
            break
        for name, digest in more:
            shared.setdefault(name, set()).add(digest)
    plan = Plan(owned=owned, selected=selected, shared_manifests=sum(map(len, shared.values())))
    unclaimed = {digest: status.size for digest, status in blobs.items()}
    by_kind: dict[str, list[Item]] = {kind: [] for kind in REMOVAL_ORDER}

    for name in sorted(inventory.repositories.keys() - marks.keep_all):
        repository = inventory.repositories[name]
        anomalies = repository.anomalies
        if name not in marks.to_delete and not anomalies.missing_links and not anomalies.uploads and repository.size():
            continue
        items = list(_items(repository, marks, rules.cutoff))
        covered: set[str] = set()
        if to_delete := marks.to_delete.get(name):
            receipts = receipts_among(inventory, to_delete.manifests)
            for candidate in _candidates(inventory, repository, to_delete, rules.judge(inventory, repository)):
                parts = closure(inventory, candidate.digest, covered, receipts)
                size = sum(unclaimed.pop(digest, 0) for digest in parts)
                plan.candidates.append(candidate._replace(bytes=size, owner=rules.owner_of(name, candidate.tag)))
        for item in items:
            by_kind[item.kind].append(item)
            if item.mtime == MISSING_FILE or (item.kind != TAG and item.name not in covered):
                plan.leftovers[item.kind] += 1
                plan.leftover_bytes[item.kind] += item.size
        if len(items) == repository.size() and not anomalies.has_unknown_files and anomalies.mtime < rules.cutoff:
            plan.emptied.append(name)

    by_kind[BLOB] = [Item(BLOB, "", digest, status.mtime, size=status.size) for digest, status in blobs.items()]
    plan.leftovers[BLOB], plan.leftover_bytes[BLOB] = len(unclaimed), sum(unclaimed.values())
    plan.items = [item for kind in REMOVAL_ORDER for item in by_kind[kind]]
    plan.damage = sorted({*inventory.damage, *marks.damage})
    plan.unknown = sorted(set(inventory.unknown))
    rules.narrow(plan)
    return plan


def count_images(inventory: Inventory, repository: Repository) -> int:
    tops = top_manifests(inventory, repository.manifests, {link.target for link in repository.tags.values()})
    tags = sum(not subject_of(inventory, tag, link.target) for tag, link in repository.tags.items())
    return tags + sum(not inventory.manifests[digest].subject for digest in tops)


def _links_to(inventory: Inventory, marks: Marks, data: Container[str]) -> Iterator[tuple[str, str]]:
    for name, to_delete in marks.to_delete.items():
        aliases = inventory.repositories[name].anomalies.aliases
        yield from ((name, digest) for digest in to_delete.manifests if aliases.get(digest, digest) in data)


def _items(repository: Repository, marks: Marks, cutoff: int) -> Iterator[Item]:
    name, anomalies = repository.name, repository.anomalies
    if to_delete := marks.to_delete.get(name):
        for tag in sorted(to_delete.tags):
            yield Item(TAG, name, tag, repository.tags[tag].mtime, repository.tags[tag].target)
        for kind, digests, links in (
            (MANIFEST, to_delete.manifests, repository.manifests),
            (LAYER, to_delete.layers, repository.layers),
        ):
            for digest in sorted(digests):
                yield Item(kind, name, digest, links[digest], anomalies.aliases.get(digest, ""))
    for (kind, folder), mtime in anomalies.missing_links.items():
        if mtime < cutoff:
            yield Item(kind, name, folder, MISSING_FILE)
    for upload, status in anomalies.uploads.items():
        if status.mtime < cutoff:
            yield Item(UPLOAD, name, upload, status.mtime, size=status.size)


def _candidates(
    inventory: Inventory, repository: Repository, to_delete: Deletable, verdict: Verdict | None
) -> Iterable[Candidate]:
    if not verdict:
        return []
    name, found = repository.name, []
    for tag in to_delete.tags:
        reason = SUBJECT_GOES if follows_subject(repository, tag) else verdict.tags[tag]
        target = repository.tags[tag].target
        found.append(Candidate(name, tag, target, reason, is_referrer=bool(subject_of(inventory, tag, target))))
    for digest in top_manifests(inventory, to_delete.manifests, {candidate.digest for candidate in found}):
        subject = inventory.manifests[digest].subject
        reason = SUBJECT_GOES if subject in repository.manifests else verdict.manifests.get(digest, UNTAGGED)
        found.append(Candidate(name, None, digest, reason, is_referrer=bool(subject)))
    return sorted(found, key=lambda candidate: (candidate.is_referrer, not candidate.tag, candidate.name))
