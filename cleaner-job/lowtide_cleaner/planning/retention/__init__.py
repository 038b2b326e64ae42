"""Which images of a store the policies expire, and what each policy made of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from lowtide.image_names import ImageRef
from lowtide.policies import Policy, in_force
from lowtide.units import first_few
from lowtide_cleaner.model.graph import with_children, with_followers
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.planning.retention.evaluator import RepositoryEvaluator
from lowtide_cleaner.planning.retention.images import Image, in_use
from lowtide_cleaner.planning.retention.rules import Decision, Facts
from lowtide_cleaner.planning.rules import UNTAGGED, Judge, Verdict
from lowtide_cleaner.planning.usage import Owner, Usage, Use


@dataclass
class Tally:
    policy: Policy
    matched: int = 0
    expired: list[str] = field(default_factory=list)
    # The policies that decide on images which this one selects.
    outranked_by: set[str] = field(default_factory=set)
    # The images in its keepTags that those remove.
    overruled: list[str] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        return {"matched": self.matched, "kept": self.matched - len(self.expired), "expired": len(self.expired)}

    @property
    def remark(self) -> str:
        """Why it protects less than it seems to, or decides nothing."""
        if self.overruled:
            return (
                f"The policy {self.policy.name} has {first_few(sorted(self.overruled))} in keepTags, to no effect: "
                f"{first_few(sorted(self.outranked_by))} has a higher priority. Equal priorities add up."
            )
        if self.matched:
            return ""
        why = (
            f"{first_few(sorted(self.outranked_by))}, with a higher priority, takes all that it selects"
            if self.outranked_by
            else "it selects no stored image"
        )
        return f"The policy {self.policy.name} decides nothing: {why}."


class Retention:
    """Judges the repositories of one inventory, each once. `platforms` is the profiles' judge."""

    def __init__(self, policies: Iterable[Policy], platforms: Judge, facts: Facts) -> None:
        self._policies, self._platforms, self._facts = in_force(policies), platforms, facts
        self._verdicts: dict[str, Verdict] = {}
        self.tallies = {policy.name: Tally(policy) for policy in self._policies}
        self.doubts: list[str] = []
        # By repository, the images that go, each with the policy that says so or None for a profile.
        self.to_delete: dict[str, dict[Image, Policy | None]] = {}
        # All images of the repositories in which a policy removes some.
        self._judged: dict[str, list[Image]] = {}
        # The last usage that was widened, and its version before that.
        self._widened = facts.usage.version, facts.usage

    def judge(self, inventory: Inventory, repository: Repository) -> Verdict | None:
        name = repository.name
        if known := self._verdicts.get(name):
            return known
        policies = [policy for policy in self._policies if policy.covers(name)]
        platform = self._platforms(inventory, repository)
        if not policies and (not platform or self._facts.usage.of_repository(name)):
            return platform
        evaluator = RepositoryEvaluator(inventory, repository, policies, bool(platform), self._facts)
        decisions = evaluator.decide()
        self._count(name, evaluator, decisions)
        if to_delete := {image: found.policy for image, found in decisions.items() if found.goes}:
            self.to_delete[name] = to_delete
            if any(to_delete.values()):
                self._judged[name] = evaluator.images
        selected = 0 if platform else sum(map(evaluator.may_purge, decisions))
        self._verdicts[name] = _verdict(inventory, repository, decisions, platform, selected)
        return self._verdicts[name]

    def widen(self, inventory: Inventory, usage: Usage) -> Usage:
        """Adds to a later `usage` the expired images that are now in use. A mark alone keeps only the name in use."""
        if usage.version != self._widened[0]:
            self._widened = usage.version, usage
            self._spare_used(inventory, usage)
        return self._widened[1]

    def _spare_used(self, inventory: Inventory, usage: Usage) -> None:
        for name, images in self._judged.items():
            used = in_use(inventory, name, images, usage)
            used |= with_children(inventory, [image.digest for image in images if image.tag and image.digest in used])
            for (tag, digest, _), policy in self.to_delete[name].items():
                if policy and digest in used:
                    use = Use(Owner("policy", "", policy.name), "as it came into use during the run")
                    if tag and (name, tag) not in usage.tags:
                        usage.add(usage.tags, (name, tag), use)
                    elif not tag and digest not in usage.digests:
                        usage.add(usage.digests, digest, use)

    def _count(self, repository: str, evaluator: RepositoryEvaluator, decisions: Mapping[Image, Decision]) -> None:
        for name, others in evaluator.outranked.items():
            self.tallies[name].outranked_by |= others
        for image, decision in decisions.items():
            name = str(ImageRef(repository, image.tag, image.digest))
            for vote in evaluator.votes.get(image, ()):
                if vote.policy:
                    self.tallies[vote.policy.name].matched += 1
                    # What another policy holds back has not expired.
                    if vote.expired and (decision.goes or not vote.goes):
                        self.tallies[vote.policy.name].expired.append(name)
            if decision.goes and image in evaluator.overruled:
                self.tallies[evaluator.overruled[image].name].overruled.append(name)
            if decision.doubt:
                self.doubts.append(f"{name} stays, as {decision.words}.")


def _verdict(
    inventory: Inventory,
    repository: Repository,
    decisions: Mapping[Image, Decision],
    platform: Verdict | None,
    selected: int,
) -> Verdict:
    kept = {image.tag or image.digest: decision.words for image, decision in decisions.items() if not decision.goes}
    to_delete = {image: decision.words for image, decision in decisions.items() if decision.goes and decision.policy}
    tags = {image.tag: words for image, words in to_delete.items() if image.tag}
    manifests = {image.digest: words for image, words in to_delete.items() if not image.tag}
    parts = with_followers(inventory, repository, {image.digest for image in to_delete})
    deletable = {digest: manifests.get(digest, UNTAGGED) for digest in parts if digest in repository.manifests}
    if not platform:
        return Verdict(tags, deletable, kept.get, selected)
    # A platform need not speak for all in its repository: a Dataset speaks only for its copies.
    return Verdict(
        {tag: words for tag, words in {**platform.tags, **tags}.items() if tag not in kept},
        {key: words for key, words in {**platform.manifests, **deletable}.items() if key not in kept},
        lambda key: kept.get(key) or platform.kept_because(key),
    )
