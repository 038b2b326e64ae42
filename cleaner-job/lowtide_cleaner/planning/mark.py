"""Reachability: what must stay, given what is allowed to go.

The plan and every later look before the purge are this one computation. They differ only in what is exposed.
"""

from collections.abc import Callable, Collection, Container
from dataclasses import dataclass, field
from typing import NamedTuple

from lowtide_cleaner.model import layout
from lowtide_cleaner.model.graph import referrers_in
from lowtide_cleaner.model.inventory import Damage, Inventory, Repository
from lowtide_cleaner.planning.usage import Usage


class Deletable(NamedTuple):
    """The links of one repository that go unless something needs them. All its others are roots."""

    tags: Collection[str] = ()
    manifests: Collection[str] = ()
    layers: Collection[str] = ()


# Why something stays: a cause, and what the cause refers to.
Why = tuple[str, object]
ROOT: Why = ("root", None)
DAMAGE: Why = ("damage", None)


@dataclass(slots=True)
class Kept:
    """What stays in one repository. A needed digest keeps both its manifest link and its layer link."""

    tags: dict[str, Why] = field(default_factory=dict)
    digests: dict[str, Why] = field(default_factory=dict)
    # Subjects of referrers here that are not in this repository, such as in one that holds only signatures.
    foreign_subjects: set[str] | None = None
    damaged: list[str] | None = None
    keep_all: bool = False


@dataclass
class Marks:
    # By repository, for those that lose something.
    to_delete: dict[str, Deletable] = field(default_factory=dict)
    # Blob data is shared by all repositories.
    needed: set[str] = field(default_factory=set)
    keep_all: set[str] = field(default_factory=set)
    damage: set[Damage] = field(default_factory=set)


def mark(inventory: Inventory, usage: Usage, deletable_in: Callable[[Repository], Deletable]) -> Marks:
    marks = Marks()
    waiting: dict[str, set[str]] = {}
    pending: Collection[str] = inventory.repositories
    while pending:
        for name in pending:
            repository = inventory.repositories[name]
            deletable = deletable_in(repository)
            kept = mark_repository(inventory, repository, deletable, usage, marks.needed)
            if kept.foreign_subjects:
                waiting[name] = kept.foreign_subjects - marks.needed
            marks.needed.update(kept.digests)
            to_delete = Deletable(
                [tag for tag in deletable.tags if tag not in kept.tags],
                [digest for digest in deletable.manifests if digest not in kept.digests],
                [digest for digest in deletable.layers if digest not in kept.digests],
            )
            if any(to_delete):
                marks.to_delete[name] = to_delete
            else:
                marks.to_delete.pop(name, None)
            if kept.keep_all:
                marks.keep_all.add(name)
            if kept.damaged:
                marks.damage.update(damage_of(inventory, name, kept))
        # A repository that was marked later may keep such a subject.
        pending = [name for name, subjects in waiting.items() if not subjects.isdisjoint(marks.needed)]
    return marks


def mark_repository(
    inventory: Inventory, repository: Repository, deletable: Deletable, usage: Usage, kept_elsewhere: Container[str]
) -> Kept:
    kept = Kept()
    digests, manifests, aliases = kept.digests, inventory.manifests, repository.anomalies.aliases
    referrers = referrers_in(inventory, repository)

    def need(digest: str, why: Why) -> None:
        pending = [(digest, why)]
        while pending:
            digest, why = pending.pop()
            if digest in digests:
                continue
            digests[digest] = why
            if manifest := manifests.get(digest):
                as_child, as_blob = ("child", digest), ("blob", digest)
                for child in manifest.children:
                    pending.append((child, as_child))
                for blob in manifest.blobs:
                    if aliases or blob in manifests or blob in referrers:
                        pending.append((blob, as_blob))
                    elif blob not in digests:
                        # It leads to nothing more.
                        digests[blob] = as_blob
            if aliases:
                pending += [(b if a == digest else a, why) for a, b in aliases.items() if digest in (a, b)]
            if digest in referrers:
                pending += keep_referrers(digest)

    def keep_referrers(subject: str) -> list[tuple[str, Why]]:
        why = ("subject", subject)
        for tag, _ in referrers[subject]:
            if tag:
                kept.tags.setdefault(tag, why)
        return [(digest, why) for _, digest in referrers[subject]]

    def keep_tag(tag: str, why: Why) -> None:
        kept.tags.setdefault(tag, why)
        if target := repository.tags[tag].target:
            need(target, ("tag", tag))

    def keep_everything(why: Why) -> None:
        for tag in repository.tags:
            keep_tag(tag, why)
        for digest in (*repository.manifests, *repository.layers):
            need(digest, why)

    # The order only decides which cause is told: the cluster's first, as the most useful.
    for tag in repository.tags:
        if uses := usage.of_tag(repository.name, tag):
            keep_tag(tag, ("use", uses))
    if usage.digests:
        for digest in (*repository.manifests, *repository.layers):
            if uses := usage.digests.get(digest):
                need(digest, ("use", uses))
    if uses := usage.of_repository(repository.name):
        for tag in repository.tags:
            keep_tag(tag, ("use", uses))
        for digest in repository.manifests:
            need(digest, ("use", uses))
    for tag in repository.tags:
        if tag not in deletable.tags:
            keep_tag(tag, ROOT)
    for links, may_go in ((repository.manifests, deletable.manifests), (repository.layers, deletable.layers)):
        for digest in links:
            if digest not in digests and digest not in may_go:
                need(digest, ROOT)
    for digest in repository.anomalies.damaged_links:
        need(digest, DAMAGE)
    if referrers:
        kept.foreign_subjects = referrers.keys() - repository.manifests.keys()
        for subject in kept.foreign_subjects:
            if subject in kept_elsewhere or subject in usage.digests or inventory.listing_incomplete:
                for digest, why in keep_referrers(subject):
                    need(digest, why)

    if repository.anomalies.keep_all or (inventory.unreadable and _unreadable(inventory, repository, kept)):
        kept.keep_all = True
        keep_everything(DAMAGE)
        kept.damaged = _unreadable(inventory, repository, kept)
        for digest in kept.damaged:
            for mentioned in inventory.unreadable[digest].mentions:
                need(mentioned, DAMAGE)
    if inventory.unreadable and (lost := _lost(inventory, repository, kept)):
        kept.damaged = [*(kept.damaged or ()), *lost]
        # Any layer that no other manifest explains may be theirs. With those, pushing the manifest again mends one.
        explained = {blob for digest in repository.manifests if digest in manifests for blob in manifests[digest].blobs}
        for digest in repository.layers.keys() - explained:
            need(digest, DAMAGE)
    return kept


def damage_of(inventory: Inventory, repository: str, kept: Kept) -> list[Damage]:
    """The manifests that make a repository keep more than it seems to need."""
    problems = {digest: inventory.unreadable[digest].problem for digest in kept.damaged or ()}
    return [Damage(layout.blob_file(digest), f"{problem} ({repository})") for digest, problem in problems.items()]


def _unreadable(inventory: Inventory, repository: Repository, kept: Kept) -> list[str]:
    """Manifests that may be there, and so might refer to anything here."""
    return [
        digest
        for digest in repository.manifest_digests() | kept.digests.keys()
        if (found := inventory.unreadable.get(digest)) and not found.missing
    ]


def _lost(inventory: Inventory, repository: Repository, kept: Kept) -> list[str]:
    """Manifests that stay, and whose data is surely gone. A child without a link is none: an index may be sparse."""
    return [
        digest
        for digest in repository.manifest_digests() & kept.digests.keys()
        if (found := inventory.unreadable.get(digest)) and found.missing
    ]
