"""What profiles and policies let go: the `RuleSource` of `gc check` and of the scheduled run."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from lowtide.errors import Refused
from lowtide.policies import Policy
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.cluster.rules.evaluator import PolicyEvaluator
from lowtide_cleaner.cluster.rules.policies import Policies
from lowtide_cleaner.cluster.usage import ClusterUsage
from lowtide_cleaner.gc.planner import Planned
from lowtide_cleaner.gc.ports import RuleSource, Snapshot
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.layout import MANIFEST, TAG
from lowtide_cleaner.planning import brake, keepers
from lowtide_cleaner.planning.ownership import Ownership
from lowtide_cleaner.planning.plan import Plan, make_plan
from lowtide_cleaner.planning.rules import Rules, Verdict
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage import Guard, Storage

log = logging.getLogger(__name__)

# Deletes the unused kits. Returns the repositories of their images, or None if it deleted none.
PruneKits = Callable[[], set[str] | None]


class PolicyRules(RuleSource):
    """It only reads. Each of `previewed` takes the place of any other policy of its name."""

    def __init__(
        self, cluster: Cluster, storage: Storage, usage: ClusterUsage, previewed: Sequence[Policy] = ()
    ) -> None:
        self._cluster, self._storage, self._usage, self._previewed = cluster, storage, usage, previewed
        # The repositories of the kits that this run has pruned.
        self._pruned: set[str] = set()

    def rules(self, snapshot: Snapshot) -> Rules:
        self._policies = policies = self._valid(Policies(self._cluster, self._previewed))
        self._ownership = ownership = Ownership(self._cluster.profiles, snapshot.usage)
        self._usage.is_managed = lambda name: ownership.manages(name) or policies.cover(name)
        self._evaluator = self._evaluator_for(snapshot)
        self.retention = self._evaluator.evaluate(self._ownership.judge)
        # Some slips show only against what is stored.
        self._valid(policies)
        warnings = [*self._usage.warnings(), *self._evaluator.warnings(self.retention)]
        widen = partial(self.retention.widen, snapshot.inventory)
        return Rules(self.retention.judge, snapshot.cutoff, self._ownership.owner_of, widen, warnings=warnings)

    def doubt(self, plan: Plan) -> Refused | None:
        """Whether the plan more likely comes from an incomplete cluster than from garbage."""
        return self._usage.doubt([image.repository for image in plan.candidates]) or brake.too_many(
            plan, self._cluster.config.gc.max_delete_percent, self._ownership, self._pruned
        )

    def bytes_by_kind(self, planned: Planned) -> dict[str, int]:
        inventory = planned.inventory
        if not any(keepers.uses_in(inventory, planned.usage, self._usage.is_managed)):
            return {}
        judge = self._evaluator.evaluate_if_unused(self._ownership.judge).judge
        stat_blobs = partial(self._storage.stat_blobs, inventory=Inventory())
        if_unused = make_plan(inventory, Usage(), Rules(judge, planned.rules.cutoff), stat_blobs)
        return keepers.bytes_by_kind(inventory, planned.usage, if_unused)

    def _evaluator_for(self, snapshot: Snapshot) -> PolicyEvaluator:
        return PolicyEvaluator(self._policies, self._storage, snapshot, self._cluster.config.gc.keep_after_use)

    def _valid(self, policies: Policies) -> Policies:
        if refusal := policies.refusal():
            raise refusal
        return policies


class ScheduledRules(PolicyRules):
    """It adds what a run writes: the record of use, the policies' status and the store's owner."""

    def __init__(self, cluster: Cluster, storage: Storage, usage: ClusterUsage, guard: Guard, prune: PruneKits) -> None:
        super().__init__(cluster, storage, usage)
        self._guard, self._prune = guard, prune

    def approve(self, plan: Plan) -> None:
        self._policies.write_status(self.retention.tallies)
        if refusal := self.doubt(plan):
            raise refusal
        # Only now, so that a mistaken first run from another cluster does not make the store its own.
        self._is_claimed = self._usage.claim()

    def prune(self) -> bool:
        pruned = self._prune()
        self._pruned = pruned or set()
        return pruned is not None

    def reapprove(self, plan: Plan, usage: Usage) -> None:
        self._guard()
        self._evaluator.record_use(usage)
        affected = sorted({item.repository for item in plan.items if item.kind in (TAG, MANIFEST)})
        if self._usage.unread() and (refusal := self._usage.doubt(affected)):
            raise refusal
        if affected and (refusal := self._valid(Policies(self._cluster)).change_since(self._policies, affected)):
            raise refusal

    def finish(self) -> None:
        if not self._is_claimed:
            self._usage.claim()
        if not self._evaluator.history.save():
            log.warning("There is no room to note what is in use, so gc.keepAfterUse does not count from this run")

    def _evaluator_for(self, snapshot: Snapshot) -> PolicyEvaluator:
        evaluator = super()._evaluator_for(snapshot)
        self._guard()
        evaluator.record_use(snapshot.usage)
        return evaluator

    def _valid(self, policies: Policies) -> Policies:
        if policies.refusal():
            policies.write_status({})
        return super()._valid(policies)


class UntaggedRules(ScheduledRules):
    """A cleanup that spares every tag."""

    def rules(self, snapshot: Snapshot) -> Rules:
        rules = super().rules(snapshot)

        def judge(inventory: Inventory, repository: Repository) -> Verdict | None:
            verdict = rules.judge(inventory, repository)
            return verdict and verdict._replace(tags={})

        return replace(rules, judge=judge)
