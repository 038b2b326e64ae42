"""Which links a run is allowed to remove, if nothing needs them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from lowtide_cleaner.model.graph import follows_subject
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.manifests import subject_of_tag
from lowtide_cleaner.planning.mark import Deletable
from lowtide_cleaner.planning.usage import Owner, Usage

if TYPE_CHECKING:
    from lowtide_cleaner.planning.plan import Plan

UNTAGGED = "untagged"
SUBJECT_GOES = "its subject goes"


class Verdict(NamedTuple):
    """The tags and the manifests that may go in a managed repository, each with its reason."""

    tags: Mapping[str, str]
    manifests: Mapping[str, str]
    # For `lowtide why`: the rule that keeps a tag or a digest, in words, where there is one.
    kept_because: Callable[[str], str | None] = lambda tag_or_digest: None
    # Where only policies manage the repository: how many of its images they might remove.
    selected: int | None = None

    def lets_go(self, repository: Repository, tag: str) -> bool:
        if tag in self.tags:
            return True
        return follows_subject(repository, tag) and (self.selected is None or subject_of_tag(tag) in self.manifests)


# None for a repository that is not managed.
Judge = Callable[[Inventory, Repository], Verdict | None]


def manage_nothing(inventory: Inventory, repository: Repository) -> None:
    return None


def delete_untagged(inventory: Inventory, repository: Repository) -> Verdict:
    return Verdict({}, dict.fromkeys(repository.manifests, UNTAGGED))


@dataclass(frozen=True)
class Rules:
    judge: Judge
    # Whatever was written or linked at this time or later stays.
    cutoff: int
    owner_of: Callable[[str, str | None], Owner | None] = lambda repository, tag: None
    # Adds to a later usage what these rules keep because of it.
    widen: Callable[[Usage], Usage] = lambda usage: usage
    # As with `lowtide delete --force`.
    ignores_use: bool = False
    # What came up in judging.
    warnings: Sequence[str] = ()

    def heeded(self, usage: Usage) -> Usage:
        """The uses that keep images from these rules."""
        return Usage() if self.ignores_use else self.widen(usage)

    def narrow(self, plan: "Plan") -> None:
        """Takes out of a finished plan what these rules did not ask for."""

    def deletable_in(self, inventory: Inventory, repository: Repository, verdict: Verdict | None) -> Deletable:
        cutoff = self.cutoff
        tags: set[str] = set()
        manifests: set[str] = set()
        if verdict:
            tags = {
                tag for tag, link in repository.tags.items() if link.mtime < cutoff and verdict.lets_go(repository, tag)
            }
            manifests = {digest for digest in verdict.manifests if repository.manifests[digest] < cutoff}
        if inventory.unreadable:
            # A link to data that is gone is stale, in any repository.
            manifests.update(
                digest
                for digest, mtime in repository.manifests.items()
                if mtime < cutoff and (found := inventory.unreadable.get(digest)) and found.missing
            )
        return Deletable(tags, manifests, {digest for digest, mtime in repository.layers.items() if mtime < cutoff})
