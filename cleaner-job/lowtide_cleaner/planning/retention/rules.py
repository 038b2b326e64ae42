"""The retention rules. Each is a function that keeps an image or passes it on, and one that passes them all expires.

To add a rule, write such a function and list it in POLICY_RULES. `lowtide why` prints the words that it returns.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lowtide.names import KEEP_LABEL, TTL_LABEL
from lowtide.policies import Policy, parse_lifetime
from lowtide.units import format_count, format_duration, format_time
from lowtide_cleaner.model.labels import Labels
from lowtide_cleaner.planning.retention.images import Image
from lowtide_cleaner.planning.rules import UNTAGGED
from lowtide_cleaner.planning.usage import Usage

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


class Case(NamedTuple):
    """One image, with all that a rule may ask about it."""

    repository: str
    image: Image
    facts: Facts
    in_use: bool = False
    # A signature or an attachment, and one whose subject is gone.
    is_referrer: bool = False
    is_orphan: bool = False
    # Whether the policy's keepLast covers it.
    is_newest: bool = False
    # Whether a tagged index holds it, and one such index that stays.
    is_child: bool = False
    holder: Image | None = None

    def is_before(self, seconds: float) -> bool:
        return self.facts.now / _NANOSECONDS < seconds

    def time_in(self, times: Times, default: float = -math.inf) -> float:
        return times.get(self.repository, {}).get(self.image.digest, default)


class Keep(NamedTuple):
    words: str
    doubt: bool = False


# A rule keeps the image, or passes it on: with the reason why it has expired by this rule, or with None.
Answer = Keep | str | None


def decide(case: Case, policy: Policy | None) -> Decision:
    """Without a policy, the image is in a profile's repository, and the cluster does not name it."""
    reasons = []
    for answer in _answers(case, policy):
        if isinstance(answer, Keep):
            return Decision(policy, False, answer.words, answer.doubt)
        if answer:
            reasons.append(answer)
    retains = " only reports it (Retain)" if policy and policy.expire_action == "Retain" else ""
    return Decision(policy, True, f"{_author(policy)}{retains}: {', '.join(reasons)}")


def _answers(case: Case, policy: Policy | None) -> Iterator[Answer]:
    if policy:
        for rule in POLICY_RULES:
            answer = rule(case, policy)
            yield answer._replace(words=f"{_author(policy)} {answer.words}") if isinstance(answer, Keep) else answer
    yield from (rule(case, policy) for rule in IMAGE_RULES)


def _author(policy: Policy | None) -> str:
    return f"policy {policy.name}" if policy else "its label"


def _keep_tags(case: Case, policy: Policy) -> Answer:
    return Keep("has its tag in keepTags") if case.image.tag and policy.keeps(case.image.tag) else None


def _may_expire(case: Case, policy: Policy) -> Answer:
    if case.is_orphan:
        kept = Keep("does not delete a signature whose subject is gone (deleteUntagged)")
        return ORPHAN if policy.delete_untagged else kept
    if not case.image.tag:
        return UNTAGGED if policy.has_rule_for(None) else Keep("does not delete untagged manifests")
    return None if policy.has_rule_for(case.image.tag) else Keep("has no rule that expires tags")


def _in_use(case: Case, policy: Policy) -> Answer:
    return Keep("never expires an image that is in use") if case.in_use else None


def _pause_image(case: Case, policy: Policy) -> Answer:
    if _is_sandbox(case.repository):
        return Keep("never expires a pause image, which every Pod needs and none names")
    return None


def _part_of_another(case: Case, policy: Policy) -> Answer:
    if case.holder:
        return Keep(f"keeps it with its index, {case.holder.tag}")
    if case.image.tag and case.is_referrer and not case.is_orphan:
        return Keep("does not expire the tag of a signature or an attachment")
    return None


def _keep_last(case: Case, policy: Policy) -> Answer:
    if not policy.keep_last or not case.image.tag or case.is_orphan:
        return None
    if case.is_newest:
        return Keep(f"keeps the newest {format_count(policy.keep_last, 'image')} (keepLast)")
    return "its index goes" if case.is_child else f"not in the last {policy.keep_last}"


def _unused_for(case: Case, policy: Policy) -> Answer:
    if not policy.unused_for:
        return None
    facts, length = case.facts, format_duration(policy.unused_for)
    seen = case.time_in(facts.last_seen, facts.now / _NANOSECONDS)
    until = max(seen, case.time_in(facts.restored), case.image.pushed / _NANOSECONDS) + policy.unused_for
    if case.is_before(until):
        return Keep(f"keeps it until {format_time(until)} (unusedFor: {length})")
    return f"unused for {length}"


def _keep_after_use(case: Case, policy: Policy) -> Answer:
    facts = case.facts
    used, restored = case.time_in(facts.last_used), case.time_in(facts.restored)
    if policy.unused_for or not case.is_before(until := max(used, restored) + facts.keep_after_use):
        return None
    how, setting = "in use" if used > restored else "restored", format_duration(facts.keep_after_use)
    return Keep(f"keeps it until {format_time(until)}, as it was {how} lately (gc.keepAfterUse: {setting})")


def _min_age(case: Case, policy: Policy) -> Answer:
    return Keep("expires nothing that is younger than gc.minAge") if case.image.pushed >= case.facts.cutoff else None


def _just_restored(case: Case, policy: Policy | None) -> Answer:
    is_young = case.time_in(case.facts.restored) * _NANOSECONDS >= case.facts.cutoff
    return Keep("it was restored within gc.minAge") if is_young else None


def _keep_label(case: Case, policy: Policy | None) -> Answer:
    labels = case.facts.labels(case.image.digest)
    if labels.problem:
        return Keep(labels.problem, doubt=True)
    values = {value.lower() for value in labels.values(KEEP_LABEL)}
    if "true" in values:
        return Keep(f"it has {KEEP_LABEL}=true")
    return Keep(f"its {KEEP_LABEL} is neither true nor false", doubt=True) if values - {"false"} else None


def _ttl(case: Case, policy: Policy | None) -> Answer:
    """The image's own label comes before the policy's field."""
    try:
        own = max(map(parse_lifetime, case.facts.labels(case.image.digest).values(TTL_LABEL)), default=None)
    except ValueError:
        return Keep(f"its {TTL_LABEL} is not a duration above zero, such as 7d", doubt=True)
    if not (ttl := own or (policy and policy.ttl)):
        return None
    length = format_duration(ttl)
    if case.is_before(until := case.image.pushed / _NANOSECONDS + ttl):
        return Keep(f"{_author(policy)} keeps it until {format_time(until)} ({TTL_LABEL if own else 'ttl'}: {length})")
    return f"older than {length} ({TTL_LABEL})" if own else f"older than {length}"


# In the order in which they are asked. The words of a `Keep` follow the policy's name.
POLICY_RULES: list[Callable[[Case, Policy], Answer]] = [
    _keep_tags,
    _may_expire,
    _in_use,
    _pause_image,
    _part_of_another,
    _keep_last,
    _unused_for,
    _keep_after_use,
    _min_age,
]
# These hold in a profile's repositories too. They come last, as labels have to be read from storage.
IMAGE_RULES: list[Callable[[Case, Policy | None], Answer]] = [_just_restored, _keep_label, _ttl]
