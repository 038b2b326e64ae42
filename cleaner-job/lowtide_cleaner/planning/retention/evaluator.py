"""Which policies have a say on each image of one repository, and how their votes add up."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from lowtide.policies import Policy
from lowtide_cleaner.model.graph import subject_of, with_children
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.planning.retention.images import Image, images_of, in_use, is_orphan
from lowtide_cleaner.planning.retention.newest import newest
from lowtide_cleaner.planning.retention.rules import Case, Decision, Facts, decide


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
            if image.tag and not subject_of(inventory, image.tag, image.digest):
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
                decisions[image] = decide(Case(self._name, image, self._facts), None)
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
        return any(subject_of(self._inventory, tag, image.digest) for tag in (image.tag, None))

    def _vote(self, image: Image, policy: Policy, is_newest: bool, holder: Image | None) -> Decision:
        case = Case(
            self._name,
            image,
            self._facts,
            in_use=image.digest in self._used,
            is_referrer=self._is_referrer(image),
            is_orphan=image in self._orphans,
            is_newest=is_newest,
            is_child=image.digest in self._parents,
            holder=holder,
        )
        return decide(case, policy)
