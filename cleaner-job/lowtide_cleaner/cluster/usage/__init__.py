"""The cluster as a run's surroundings."""

import logging
import time
from collections.abc import Callable, Sequence

from lowtide.errors import LowtideError, Reason, Refused
from lowtide.policies import Policy
from lowtide.units import first_few, format_duration
from lowtide.window import POSTPONING, Phase
from lowtide_cleaner.cluster.barrier.cleanup_run import LISTED, CleanupRun
from lowtide_cleaner.cluster.barrier.maintenance import Maintenance
from lowtide_cleaner.cluster.barrier.registry_control import RegistryControl
from lowtide_cleaner.cluster.cluster import Cluster, or_refuse
from lowtide_cleaner.cluster.rules.evaluator import PolicyEvaluator
from lowtide_cleaner.cluster.rules.policies import Policies
from lowtide_cleaner.cluster.usage.identity import NOTHING_NEW, Accepted, Identity, ServedKinds
from lowtide_cleaner.cluster.usage.reader import Reader
from lowtide_cleaner.cluster.usage.unread import unread_refusal
from lowtide_cleaner.cluster.usage.writers import Writers
from lowtide_cleaner.gc.ports import Surroundings
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.model.layout import MANIFEST, TAG
from lowtide_cleaner.planning import brake, keepers
from lowtide_cleaner.planning.ownership import Ownership
from lowtide_cleaner.planning.plan import Plan, make_plan
from lowtide_cleaner.planning.references.stored import Tags
from lowtide_cleaner.planning.retention import Tally
from lowtide_cleaner.planning.rules import Rules, manage_nothing
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.registry.client import Registry
from lowtide_cleaner.storage import Storage

log = logging.getLogger(__name__)

_DRAIN_POLL_SECONDS = 0.25


class ClusterView(Surroundings):
    """Only reads, so it can plan and no more."""

    def __init__(
        self,
        cluster: Cluster,
        registry: Registry | None = None,
        writers: Writers | None = None,
        previewed: Sequence[Policy] = (),
    ) -> None:
        super().__init__(manage_nothing, registry.url if registry else "", registry.has_blob if registry else None)
        self._cluster, self._writers = cluster, writers
        self._reader: Reader | None = None
        self._previewed = previewed
        self._evaluator: PolicyEvaluator | None = None
        self._accepted = NOTHING_NEW
        self._served_kinds: ServedKinds | None = None
        # The repositories of the kits that this run has pruned.
        self._pruned: set[str] = set()

    def races(self, storage: Storage) -> bool:
        """Without renames, ReadOnly mode keeps its barrier up until the purge, so that nothing needs copying."""
        return storage.renames or self._cluster.config.gc.mode != "ReadOnly"

    def whose(self, storage: Storage) -> Refused | None:
        """The refusal, if the store is another cluster's."""
        self._identity = Identity(self._cluster.kube, storage, self._accepted)
        return self._identity.refusal()

    def identify(self, storage: Storage) -> None:
        if refusal := self.whose(storage):
            raise refusal

    def read_usage(self, inventory: Inventory, held: Tags) -> None:
        self.stop()
        self._inventory, self._held, self._evaluator, self._served_kinds = inventory, held, None, None
        stored = {name: frozenset(repository.tags) for name, repository in inventory.repositories.items()}
        self._reader = Reader(self._cluster, stored, self._writers, held=held)
        self.refresh_usage(thorough=True)

    def refresh_usage(self, thorough: bool) -> None:
        if self._reader:
            self._reader.list_all() if thorough else self._reader.catch_up()
            usage = self._reader.usage()
            self.usage = self._evaluator.widened(usage) if self._evaluator else usage

    def read_policies(self, storage: Storage, inventory: Inventory, now: int) -> None:
        policies = self._valid(Policies(self._cluster, self._previewed))
        self._evaluator = PolicyEvaluator(
            policies, storage, inventory, self._held, now, self._cluster.config.gc.keep_after_use
        )

    def _valid(self, policies: Policies) -> Policies:
        if refusal := policies.refusal():
            self._note_invalid(policies)
            raise refusal
        return policies

    def _note_invalid(self, policies: Policies) -> None:
        """A view writes nothing."""

    def warnings(self) -> list[str]:
        unread = [str(refusal)] if (refusal := self._unread()) else []
        return unread + (self._evaluator.warnings() if self._evaluator else [])

    def tallies(self) -> dict[str, Tally]:
        return self._evaluator.retention.tallies if self._evaluator and self._evaluator.retention else {}

    def rules(self, cutoff: int) -> Rules:
        ownership = Ownership(self._cluster.profiles, self.usage)
        if not self._evaluator:
            return Rules(ownership.judge, cutoff, ownership.owner_of)
        judge = self._evaluator.judge(ownership.judge, self.usage, cutoff)
        # Some slips show only against what is stored.
        self._valid(self._evaluator.policies)
        return Rules(judge, cutoff, ownership.owner_of)

    def bytes_by_kind(self, storage: Storage, cutoff: int) -> dict[str, int]:
        inventory = self._inventory
        if not self._evaluator or not any(keepers.uses_in(inventory, self.usage, self._is_managed())):
            return {}
        judge = self._evaluator.judge_if_unused(Ownership(self._cluster.profiles, Usage()).judge, cutoff)
        plan = make_plan(inventory, Usage(), Rules(judge, cutoff), lambda blobs: storage.stat_blobs(blobs, Inventory()))
        return keepers.bytes_by_kind(inventory, self.usage, plan)

    @property
    def served_kinds(self) -> ServedKinds:
        """As it was when the plan was made."""
        if not self._served_kinds:
            uses = keepers.uses_in(self._inventory, self.usage, self._is_managed())
            keeping = {(use.cluster, use.user.kind) for _, users in uses for use in users}
            self._served_kinds = (
                self._reader.served_kinds(self._identity.earlier_kinds, keeping) if self._reader else ServedKinds()
            )
        return self._served_kinds

    def doubt_of(self, plan: Plan) -> Refused | None:
        """Whether the plan more likely comes from an incomplete cluster than from garbage."""
        ownership = Ownership(self._cluster.profiles, self.usage)
        return self.doubt_of_use([image.repository for image in plan.candidates]) or brake.too_many(
            plan, self._cluster.config.gc.max_delete_percent, ownership, self._pruned
        )

    def doubt_of_use(self, repositories: Sequence[str]) -> Refused | None:
        """In a profile's repositories the platform's own kinds decide, so others need not be readable."""
        if not repositories:
            return None
        is_owned = Ownership(self._cluster.profiles, self.usage).manages
        missing = self._identity.missing_kinds(self.served_kinds, self._cluster.profiles, repositories)
        return missing or (None if all(map(is_owned, repositories)) else self._unread())

    def _unread(self) -> Refused | None:
        return unread_refusal(unread) if self._reader and (unread := self._reader.unread()) else None

    def _is_managed(self) -> Callable[[str], bool]:
        """Before the policies are read, any repository may be."""
        if not self._evaluator:
            return lambda name: True
        is_owned, policies = Ownership(self._cluster.profiles, self.usage).manages, self._evaluator.policies.in_force
        return lambda name: is_owned(name) or any(policy.covers(name) for policy in policies)

    def stop(self) -> None:
        if self._reader:
            self._reader.stop()


class ClusterSurroundings(ClusterView):
    def __init__(
        self,
        cluster: Cluster,
        control: RegistryControl,
        maintenance: Maintenance,
        record: CleanupRun,
        accepted: Accepted,
    ) -> None:
        self._all_writers = Writers(cluster.profiles)
        super().__init__(cluster, control.registry, self._all_writers)
        self._control = control
        self._maintenance, self._record, self._accepted = maintenance, record, accepted
        # Whether the barrier is to stand until the purge, and whether it stands now.
        self._read_only_until_purge = self._sealed = False
        # The repositories that lose images.
        self._affected: set[str] = set()

    def guard(self) -> None:
        self._maintenance.lease.check()
        if self._sealed:
            self._control.check_barrier()

    def enter(self, phase: Phase, waiting_for: tuple[str, ...] = ()) -> None:
        if self._sealed and phase not in POSTPONING:
            return
        self._record.update(phase=phase, waitingFor=waiting_for[:LISTED] or None)
        self._maintenance.enter(phase, waiting_for)

    def identify(self, storage: Storage) -> None:
        self._maintenance.resume_leftovers()
        super().identify(storage)
        if refusal := self._cluster.other_collector():
            raise refusal

    def preflight(self, storage: Storage) -> None:
        self._control.preflight(storage)
        self._read_only_until_purge = not self.races(storage)

    def prune_platforms(self) -> bool:
        from lowtide_cleaner.kits.scheduled import prune_for_run

        pruned = prune_for_run(self._cluster, self.doubt_of_use)
        self._pruned = pruned or set()
        return pruned is not None

    def read_policies(self, storage: Storage, inventory: Inventory, now: int) -> None:
        super().read_policies(storage, inventory, now)
        self._record_use()

    def _record_use(self) -> None:
        if self._evaluator:
            self.guard()
            self._evaluator.record_use(self.usage)

    def finish(self) -> None:
        if self._evaluator and not self._evaluator.history.save():
            log.warning("There is no room to note what is in use, so gc.keepAfterUse does not count from this run")

    def _note_invalid(self, policies: Policies) -> None:
        policies.write_status({})

    def approve(self, plan: Plan) -> bool:
        self._affected = {item.repository for item in plan.items if item.kind in (TAG, MANIFEST)}
        if self._evaluator:
            self._evaluator.policies.write_status(self.tallies())
        if refusal := self.doubt_of(plan):
            raise refusal
        # Only now, so that a mistaken first run from another cluster does not make the store its own.
        self._identity.claim(self.served_kinds)
        return False

    def drain(self) -> bool:
        timeout = self._cluster.config.gc.drain_timeout
        deadline, told = time.monotonic() + timeout, tuple[str, ...]()
        self.enter(Phase.DRAINING)
        log.info("Draining: new work is postponed")
        while waiting := self._active_writers():
            if time.monotonic() >= deadline:
                raise Refused(
                    Reason.DRAIN_TIMEOUT,
                    f"Still writing after {format_duration(timeout)}: {first_few(waiting)}. "
                    "Run again when they are done, remove what is stuck, or raise gc.drainTimeout.",
                )
            if waiting != told:
                log.info("Waiting for %s", first_few(waiting))
                self.enter(Phase.DRAINING, told := waiting)
            self.guard()
            time.sleep(_DRAIN_POLL_SECONDS)
        self.enter(Phase.SWEEPING)
        self._check_others()
        self._control.before_move()
        self._sealed = self._read_only_until_purge
        return bool(told) or self._control.read_only

    def after_move(self, cacheable: bool) -> None:
        if not self._sealed:
            self._control.after_move(cacheable)

    def after_purge(self) -> None:
        if self._sealed:
            self._sealed = False
            try:
                self._control.after_move(cacheable=True)
            except Refused as refusal:
                raise LowtideError(f"The garbage is deleted, but the registry needs attention. {refusal}") from None
            self.enter(Phase.PURGING)

    def before_commit(self) -> None:
        self._record_use()
        self._check_others()
        if refusal := self._unread() and self.doubt_of_use(sorted(self._affected)):
            raise refusal
        planned = self._evaluator.policies if self._evaluator and self._affected else None
        if planned and (refusal := self._valid(Policies(self._cluster)).change_since(planned, self._affected)):
            raise refusal

    def _check_others(self) -> None:
        if refusal := self._cluster.other_collector():
            raise refusal
        if self._sealed:
            self._control.require_read_only()

    def _active_writers(self) -> tuple[str, ...]:
        if self._reader:
            self._reader.catch_up()
        with or_refuse("the writer Pods"):
            return tuple(self._all_writers.active(self._cluster.kube))
