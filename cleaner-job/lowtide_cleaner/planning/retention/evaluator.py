"""What the policies say of each image of one repository: a pure function of its labels, its use and the time."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lowtide.names import KEEP_LABEL, TTL_LABEL
from lowtide.policies import Policy, parse_lifetime
from lowtide.units import format_count, format_duration, format_time
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.planning.retention.images import Image, images_of, in_use, is_orphan, with_children
from lowtide_cleaner.planning.retention.newest import newest
from lowtide_cleaner.planning.rules import UNTAGGED, subject_of
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage.labels import Labels

# By repository and digest, in seconds.
Times = Mapping[str, Mapping[str, float]]
ORPHAN = "its subject is gone"
_NANOSECONDS = 1e9
# The runtime starts each Pod with this image, and only the node's own config names it.
_is_sandbox = re.compile(r"(?:^|/)(?:mirrored-)?pause(?:-(?:amd64|arm64|arm|ppc64le|s390x))?$").search


@dataclass(frozen=True)
class Facts:
    usage: Usage
    labels: Callable[[str], Labels]
    # For unusedFor: when a run last saw the image in use, or else first saw it.
    last_seen: Times
    # Both in nanoseconds. What was pushed at the cutoff or later is within minAge.
    now: int
    cutoff: int
    keep_after_use: float = 0.0
    last_used: Times = field(default_factory=dict)
    restored: Times = field(default_factory=dict)
    # By repository and tag, in nanoseconds, where that is before the last push.
    first_pushes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)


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


class RepositoryEvaluator:
    """`policies` come with the highest priority first. It asks for labels only where they can change the answer."""

    def __init__(
        self, inventory: Inventory, repository: Repository, policies: Sequence[Policy], has_profile: bool, facts: Facts
    ) -> None:
        self._inventory, self._name, self._facts = inventory, repository.name, facts
        self._policies, self._has_profile = policies, has_profile
        self.images = images_of(inventory, repository)
        self._used = in_use(inventory, self._name, self.images, facts.usage) if policies else set()
        self._orphans = {image for image in self.images if policies and is_orphan(inventory, image)}
        # By digest, the tagged indexes that hold it.
        self._parents: dict[str, list[Image]] = defaultdict(list)
        for image in self.images if policies else ():
            if image.tag and not subject_of(image.tag, image.digest):
                for child in with_children(inventory, [image.digest]) - {image.digest}:
                    self._parents[child].append(image)
        # What each policy that has a say made of an image.
        self.votes: dict[Image, list[Decision]] = {}
        # The images that a policy would keep by keepTags, if it were not outranked.
        self.overruled: dict[Image, Policy] = {}
        # By name, the policies that select an image, and those of a higher priority that decide on it.
        self.outranked: dict[str, set[str]] = defaultdict(set)

    def decide(self) -> dict[Image, Decision]:
        selections = {image: self._select(image) for image in self.images}
        kept = self._newest({image: found for image, found in selections.items() if isinstance(found, list)})
        decisions: dict[Image, Decision] = {}
        # A child has more ancestors than any of its parents, so they come first.
        for image in sorted(selections, key=lambda image: len(self._parents.get(image.digest, ()))):
            found = selections[image]
            if isinstance(found, Decision):
                decisions[image] = found
            elif found:
                holder = next((p for p in self._parents.get(image.digest, ()) if self._stays(p, decisions)), None)
                self.votes[image] = [self._vote(image, p, image.digest in kept[p.name], holder) for p in found]
                decisions[image] = self._add_up(image, self.votes[image])
            elif not self._has_profile:
                decisions[image] = Decision(None, False, "no policy selects it")
            elif not self._is_named(image):
                decisions[image] = self._just_restored(image) or self._by_labels(image, None, [])
        return decisions

    def may_purge(self, image: Image) -> bool:
        """Whether it counts for the brake. Signatures never do."""
        policies = [vote.policy for vote in self.votes.get(image, ()) if vote.policy]
        return (
            image not in self._orphans
            and not any(policy.is_shield for policy in policies)
            and any(policy.expire_action == "Purge" and policy.has_rule_for(image.tag) for policy in policies)
        )

    def _stays(self, image: Image, decisions: Mapping[Image, Decision]) -> bool:
        return image not in decisions or not decisions[image].goes

    def _is_named(self, image: Image) -> bool:
        usage = self._facts.usage
        return bool(usage.of_tag(self._name, image.tag) if image.tag else image.digest in usage.digests)

    def _select(self, image: Image) -> list[Policy] | Decision:
        """The policies of the highest priority that select it."""
        found: list[Policy] = []
        for policy in self._policies:
            if not (policy.selects(image.tag) or (policy.delete_untagged and image in self._orphans)):
                continue
            if found and policy.priority < found[0].priority:
                self.outranked[policy.name].add(found[0].name)
                if image.tag and policy.keeps(image.tag):
                    self.overruled[image] = policy
                continue
            if policy.labels:
                labels = self._facts.labels(image.digest)
                if labels.problem:
                    return Decision(None, False, labels.problem, doubt=True)
                answers = {pairs.issuperset(policy.labels.items()) for pairs in labels.platforms}
                if len(answers) > 1:
                    words = f"only some of its platforms have the labels of policy {policy.name}"
                    return Decision(None, False, words, doubt=True)
                if True not in answers:
                    continue
            found.append(policy)
        return found

    def _has_rule(self, policy: Policy, image: Image) -> bool:
        return policy.has_rule_for(None if image in self._orphans else image.tag)

    def _protects(self, policy: Policy, image: Image) -> bool:
        return policy.is_shield or bool(image.tag and policy.keeps(image.tag))

    def _add_up(self, image: Image, votes: list[Decision]) -> Decision:
        """It goes only if all that have a rule for it agree, and none protects it."""
        if len(votes) == 1:
            return votes[0]
        counted = [
            vote
            for vote in votes
            if vote.policy and (self._has_rule(vote.policy, image) or self._protects(vote.policy, image))
        ] or votes
        if against := next((vote for vote in counted if not vote.goes), None):
            return against
        return counted[0]._replace(words="; ".join(vote.words for vote in counted))

    def _newest(self, selections: Mapping[Image, list[Policy]]) -> dict[str, set[str]]:
        """By policy, the digests that its keepLast keeps."""
        kept: dict[str, set[str]] = defaultdict(set)
        first_pushes = self._facts.first_pushes.get(self._name, {})
        for policy in (policy for policy in self._policies if policy.keep_last):
            counted = [
                image
                for image, policies in selections.items()
                if image.tag
                and any(each is policy for each in policies)
                and not (policy.keeps(image.tag) or image.digest in self._parents or self._is_referrer(image))
            ]
            # What another policy speaks for must not use up this one's places.
            own = [
                image
                for image in counted
                if not any(self._claims(other, image) for other in selections[image] if other is not policy)
            ]
            for images in [counted] if len(own) == len(counted) else [counted, own]:
                kept[policy.name] |= newest(images, policy.keep_last or 0, self._facts.labels, first_pushes)
        return kept

    def _claims(self, policy: Policy, image: Image) -> bool:
        return self._protects(policy, image) or (bool(policy.tags or policy.labels) and self._has_rule(policy, image))

    def _is_referrer(self, image: Image) -> bool:
        manifest = self._inventory.manifests.get(image.digest)
        return bool(subject_of(image.tag or "", image.digest) or (manifest and manifest.subject))

    def _vote(self, image: Image, policy: Policy, is_newest: bool, holder: Image | None) -> Decision:
        tag, facts = image.tag, self._facts
        now, is_orphan = facts.now / _NANOSECONDS, image in self._orphans

        def kept(words: str) -> Decision:
            return Decision(policy, False, f"policy {policy.name} {words}")

        if tag and policy.keeps(tag):
            return kept("has its tag in keepTags")
        if is_orphan and not policy.delete_untagged:
            return kept("does not delete a signature whose subject is gone (deleteUntagged)")
        if not self._has_rule(policy, image):
            return kept("has no rule that expires tags" if tag else "does not delete untagged manifests")
        if image.digest in self._used:
            return kept("never expires an image that is in use")
        if _is_sandbox(self._name):
            return kept("never expires a pause image, which every Pod needs and none names")
        if holder:
            return kept(f"keeps it with its index, {holder.tag}")
        if tag and not is_orphan and self._is_referrer(image):
            return kept("does not expire the tag of a signature or an attachment")
        reasons = [ORPHAN] if is_orphan else [] if tag else [UNTAGGED]
        if not reasons and policy.keep_last:
            if is_newest:
                return kept(f"keeps the newest {format_count(policy.keep_last, 'image')} (keepLast)")
            reasons.append("its index goes" if image.digest in self._parents else f"not in the last {policy.keep_last}")
        restored = self._time(facts.restored, image)
        if policy.unused_for:
            seen = self._time(facts.last_seen, image, now)
            until = max(seen, restored, image.pushed / _NANOSECONDS) + policy.unused_for
            if now < until:
                return kept(f"keeps it until {format_time(until)} (unusedFor: {format_duration(policy.unused_for)})")
            reasons.append(f"unused for {format_duration(policy.unused_for)}")
        elif now < (used := max(self._time(facts.last_used, image), restored)) + facts.keep_after_use:
            how = "restored" if used == restored else "in use"
            until = used + facts.keep_after_use
            setting = f"gc.keepAfterUse: {format_duration(facts.keep_after_use)}"
            return kept(f"keeps it until {format_time(until)}, as it was {how} lately ({setting})")
        if image.pushed >= facts.cutoff:
            return kept("expires nothing that is younger than gc.minAge")
        return self._just_restored(image, policy) or self._by_labels(image, policy, reasons)

    def _time(self, times: Times, image: Image, default: float = -math.inf) -> float:
        return times.get(self._name, {}).get(image.digest, default)

    def _just_restored(self, image: Image, policy: Policy | None = None) -> Decision | None:
        if self._time(self._facts.restored, image) * _NANOSECONDS >= self._facts.cutoff:
            return Decision(policy, False, "it was restored within gc.minAge")
        return None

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
