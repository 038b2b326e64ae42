"""Which images the policies expire: a pure function of a repository, its labels, its use and the time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lowtide.names import KEEP_LABEL, TTL_LABEL
from lowtide.policies import Policy, in_force, parse_lifetime
from lowtide.units import format_count, format_duration, format_time
from lowtide_cleaner.inventory import Inventory, Repository
from lowtide_cleaner.labels import Labels
from lowtide_cleaner.layout import image_name
from lowtide_cleaner.manifests import subject_of_tag
from lowtide_cleaner.planning.plan import top_manifests
from lowtide_cleaner.planning.rules import UNTAGGED, Judge, Verdict, follows_subject, subject_of
from lowtide_cleaner.planning.usage import Owner, Usage, Use

# By repository and digest, when a run last saw the image in use, in seconds.
LastSeen = Mapping[str, Mapping[str, float]]
_NANOSECONDS = 1e9


@dataclass(frozen=True)
class Facts:
    usage: Usage
    labels: Callable[[str], Labels]
    last_seen: LastSeen
    # Both in nanoseconds. What was pushed at the cutoff or later is within minAge.
    now: int
    cutoff: int


class Image(NamedTuple):
    """A tag that is no referrer's, or a manifest that nothing in its repository holds."""

    tag: str | None
    digest: str
    pushed: int


class Decision(NamedTuple):
    # None leaves the image to its repository's profile, if it has one.
    policy: Policy | None
    expired: bool
    words: str
    # Whether it stays because something is wrong, which its owner should hear of.
    doubt: bool = False

    @property
    def goes(self) -> bool:
        return self.expired and (not self.policy or self.policy.expire_action == "Purge")


@dataclass
class Tally:
    policy: Policy
    matched: int = 0
    expired: list[str] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        return {"matched": self.matched, "kept": self.matched - len(self.expired), "expired": len(self.expired)}


class Retention:
    """Judges the repositories of one inventory, each once. `platforms` is the profiles' judge."""

    def __init__(self, policies: Iterable[Policy], platforms: Judge, facts: Facts) -> None:
        self._policies, self._platforms, self._facts = in_force(policies), platforms, facts
        self._verdicts: dict[str, Verdict] = {}
        self.tallies = {policy.name: Tally(policy) for policy in self._policies}
        self.doubts: list[str] = []
        # For each repository in which a policy removes images: all that were judged, and those that go.
        self._expiring: dict[str, tuple[list[Image], dict[Image, Policy]]] = {}

    def judge(self, inventory: Inventory, repository: Repository) -> Verdict | None:
        name = repository.name
        if known := self._verdicts.get(name):
            return known
        policies = [policy for policy in self._policies if policy.covers(name)]
        platform = self._platforms(inventory, repository)
        if not policies and (not platform or self._facts.usage.of_repository(name)):
            return platform
        decisions = _Decider(inventory, repository, policies, bool(platform), self._facts).decide()
        for image, decision in decisions.items():
            if decision.policy:
                self.tallies[decision.policy.name].matched += 1
                if decision.expired:
                    self.tallies[decision.policy.name].expired.append(image_name(name, image.tag, image.digest))
            if decision.doubt:
                self.doubts.append(f"{image_name(name, image.tag, image.digest)} stays, as {decision.words}.")
        if going := {image: found.policy for image, found in decisions.items() if found.goes and found.policy}:
            self._expiring[name] = images_of(inventory, repository), going
        self._verdicts[name] = _verdict(inventory, repository, decisions, platform)
        return self._verdicts[name]

    def spare_used(self, inventory: Inventory, usage: Usage) -> None:
        """Adds to a later `usage` the expired images that are now in use. A mark alone keeps only the name in use."""
        for name, (images, going) in self._expiring.items():
            used = in_use(inventory, name, images, usage)
            used |= _with_children(inventory, [image.digest for image in images if image.tag and image.digest in used])
            for (tag, digest, _), policy in going.items():
                if digest in used:
                    use = Use(Owner("policy", "", policy.name), "as it came into use during the run")
                    if tag and (name, tag) not in usage.tags:
                        usage.add(usage.tags, (name, tag), use)
                    elif not tag and digest not in usage.digests:
                        usage.add(usage.digests, digest, use)


def images_of(inventory: Inventory, repository: Repository) -> list[Image]:
    tags = repository.tags
    found = [Image(tag, *link) for tag, link in tags.items() if link.target and not follows_subject(repository, tag)]
    for digest in top_manifests(inventory, repository.manifests, {link.target for link in tags.values()}):
        if inventory.manifests[digest].subject not in repository.manifests:
            found.append(Image(None, digest, repository.manifests[digest]))
    return found


def in_use(inventory: Inventory, repository: str, images: Sequence[Image], usage: Usage) -> set[str]:
    """The digests of those that are used: under any tag, by digest, as part of an index, or by one of their parts."""
    if usage.of_repository(repository):
        return {image.digest for image in images}
    named = {digest for tag, digest, _ in images if digest in usage.digests or (tag and usage.of_tag(repository, tag))}
    held = _with_children(inventory, named)
    return {
        digest
        for _, digest, _ in images
        if digest in held or not usage.digests.keys().isdisjoint(_with_children(inventory, [digest]))
    }


class _Decider:
    """Decides on one repository's images. It asks for labels only where they can change the answer."""

    def __init__(
        self, inventory: Inventory, repository: Repository, policies: Sequence[Policy], has_profile: bool, facts: Facts
    ) -> None:
        self._inventory, self._name, self._facts = inventory, repository.name, facts
        self._policies, self._has_profile = policies, has_profile
        self._images = images_of(inventory, repository)
        self._used = in_use(inventory, self._name, self._images, facts.usage) if policies else set()
        # By digest, the tagged indexes that hold it.
        self._parents: dict[str, list[Image]] = defaultdict(list)
        for image in self._images if policies else ():
            if image.tag and not subject_of(image.tag, image.digest):
                for child in _with_children(inventory, [image.digest]) - {image.digest}:
                    self._parents[child].append(image)

    def decide(self) -> dict[Image, Decision]:
        chosen = {image: self._select(image) for image in self._images}
        newest = self._newest({image: found for image, found in chosen.items() if isinstance(found, Policy)})
        decisions: dict[Image, Decision] = {}
        # A child has more ancestors than any of its parents, so they come first.
        for image in sorted(chosen, key=lambda image: len(self._parents.get(image.digest, ()))):
            found = chosen[image]
            if isinstance(found, Decision):
                decisions[image] = found
            elif found:
                holder = next((p for p in self._parents.get(image.digest, ()) if self._stays(p, decisions)), None)
                decisions[image] = self._by_policy(image, found, (found.name, image.digest) in newest, holder)
            elif not self._has_profile:
                decisions[image] = Decision(None, False, "no policy selects it")
            elif not self._is_named(image):
                decisions[image] = self._by_labels(image, None, [])
        return decisions

    def _stays(self, image: Image, decisions: Mapping[Image, Decision]) -> bool:
        return image not in decisions or not decisions[image].goes

    def _is_named(self, image: Image) -> bool:
        usage = self._facts.usage
        return bool(usage.of_tag(self._name, image.tag) if image.tag else image.digest in usage.digests)

    def _select(self, image: Image) -> Policy | Decision | None:
        for policy in self._policies:
            if not policy.selects(image.tag):
                continue
            if not policy.labels:
                return policy
            labels = self._facts.labels(image.digest)
            if labels.problem:
                return Decision(None, False, labels.problem, doubt=True)
            answers = {pairs.issuperset(policy.labels.items()) for pairs in labels.platforms}
            if answers == {True}:
                return policy
            if True in answers:
                words = f"only some of its platforms have the labels of policy {policy.name}"
                return Decision(None, False, words, doubt=True)
        return None

    def _newest(self, chosen: Mapping[Image, Policy]) -> set[tuple[str, str]]:
        """Policies' names, each with the digests that its keepLast keeps. Equal times can't be ranked, so all stay."""
        pushes: dict[tuple[str, int], dict[str, int]] = defaultdict(dict)
        for (tag, digest, pushed), policy in chosen.items():
            if (
                policy.keep_last
                and tag
                and not (policy.keeps(tag) or digest in self._parents or self._is_referrer(tag, digest))
            ):
                times = pushes[policy.name, policy.keep_last]
                times[digest] = max(pushed, times.get(digest, pushed))
        newest = set()
        for (name, count), times in pushes.items():
            oldest = sorted(times.values())[-count:][0]
            newest |= {(name, digest) for digest, pushed in times.items() if pushed >= oldest}
        return newest

    def _is_referrer(self, tag: str, digest: str) -> bool:
        manifest = self._inventory.manifests.get(digest)
        return bool(subject_of(tag, digest) or (manifest and manifest.subject))

    def _by_policy(self, image: Image, policy: Policy, is_newest: bool, holder: Image | None) -> Decision:
        tag, facts = image.tag, self._facts

        def kept(words: str) -> Decision:
            return Decision(policy, False, f"policy {policy.name} {words}")

        if not policy.has_rule_for(tag):
            return kept("has no rule that expires tags" if tag else "does not delete untagged manifests")
        if tag and policy.keeps(tag):
            return kept("has its tag in keepTags")
        if image.digest in self._used:
            return kept("never expires an image that is in use")
        if holder:
            return kept(f"keeps it with its index, {holder.tag}")
        if tag and self._is_referrer(tag, image.digest):
            return kept("does not expire the tag of a signature or an attachment")
        reasons = [] if tag else [UNTAGGED]
        if tag and policy.keep_last:
            if is_newest:
                return kept(f"keeps the newest {format_count(policy.keep_last, 'image')} (keepLast)")
            reasons.append("its index goes" if image.digest in self._parents else f"not in the last {policy.keep_last}")
        if policy.unused_for:
            now = facts.now / _NANOSECONDS
            seen = facts.last_seen.get(self._name, {}).get(image.digest, now)
            until = max(seen, image.pushed / _NANOSECONDS) + policy.unused_for
            if now < until:
                return kept(f"keeps it until {format_time(until)} (unusedFor: {format_duration(policy.unused_for)})")
            reasons.append(f"unused for {format_duration(policy.unused_for)}")
        if image.pushed >= facts.cutoff:
            return kept("expires nothing that is younger than gc.minAge")
        return self._by_labels(image, policy, reasons)

    def _by_labels(self, image: Image, policy: Policy | None, reasons: list[str]) -> Decision:
        """For an image that all but its labels and its age would let go."""
        labels = self._facts.labels(image.digest)
        if labels.problem:
            return Decision(policy, False, labels.problem, doubt=True)
        keep = {value.lower() for value in labels.values(KEEP_LABEL)}
        if "true" in keep:
            return Decision(policy, False, f"it has {KEEP_LABEL}=true")
        if keep - {"false"}:
            return Decision(policy, False, f"its {KEEP_LABEL} is neither true nor false", doubt=True)
        try:
            own = max(map(parse_lifetime, sorted(labels.values(TTL_LABEL))), default=None)
        except ValueError:
            return Decision(policy, False, f"its {TTL_LABEL} is not a duration above zero, such as 7d", doubt=True)
        by = f"policy {policy.name}" if policy else "its label"
        if ttl := own or (policy and policy.ttl):
            rule = f"{TTL_LABEL if own else 'ttl'}: {format_duration(ttl)}"
            if self._facts.now / _NANOSECONDS < (until := image.pushed / _NANOSECONDS + ttl):
                return Decision(policy, False, f"{by} keeps it until {format_time(until)} ({rule})")
            reasons = [*reasons, f"older than {format_duration(ttl)}" + f" ({TTL_LABEL})" * bool(own)]
        if policy and policy.expire_action == "Retain":
            return Decision(policy, True, f"{by} only reports it (Retain): {', '.join(reasons)}")
        return Decision(policy, True, f"{by}: {', '.join(reasons)}")


def _verdict(
    inventory: Inventory, repository: Repository, decisions: Mapping[Image, Decision], platform: Verdict | None
) -> Verdict:
    kept = {image.tag or image.digest: decision.words for image, decision in decisions.items() if not decision.goes}
    going = {image: decision.words for image, decision in decisions.items() if decision.goes and decision.policy}
    tags = {image.tag: words for image, words in going.items() if image.tag}
    manifests = {image.digest: words for image, words in going.items() if not image.tag}
    if platform:
        return Verdict(
            {tag: tags.get(tag, words) for tag, words in platform.tags.items() if tag not in kept},
            {key: manifests.get(key, words) for key, words in platform.manifests.items() if key not in kept},
            kept.get,
        )
    parts = _with_followers(inventory, repository, {image.digest for image in going})
    return Verdict(
        tags,
        {digest: manifests.get(digest, UNTAGGED) for digest in parts if digest in repository.manifests},
        kept.get,
        sum(
            bool(policy and policy.expire_action == "Purge" and policy.has_rule_for(image.tag))
            for image, (policy, *_) in decisions.items()
        ),
    )


def _with_children(inventory: Inventory, digests: Iterable[str]) -> set[str]:
    return _reach(digests, lambda digest: found.children if (found := inventory.manifests.get(digest)) else ())


def _with_followers(inventory: Inventory, repository: Repository, digests: set[str]) -> set[str]:
    """With their children and referrers. The mark then keeps those that something else needs."""
    followers: dict[str, list[str]] = defaultdict(list)
    for digest in repository.manifests if digests else ():
        if manifest := inventory.manifests.get(digest):
            followers[digest] += manifest.children
            followers[manifest.subject].append(digest)
    for tag, link in repository.tags.items():
        if subject := subject_of_tag(tag):
            followers[subject].append(link.target)
    return _reach(digests, followers.__getitem__)


def _reach(start: Iterable[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    seen, pending = set(), list(start)
    while pending:
        if (digest := pending.pop()) not in seen:
            seen.add(digest)
            pending += following(digest)
    return seen
