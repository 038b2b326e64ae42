"""The cluster as a run's surroundings."""

import logging
import time
from collections.abc import Sequence
from functools import cached_property

from lowtide.errors import LowtideError, Refused
from lowtide.policies import Policy
from lowtide.units import first_few, format_duration
from lowtide.window import POSTPONING, Phase
from lowtide_cleaner.cluster.cluster import Cluster, or_refuse
from lowtide_cleaner.cluster.identity import Accepted, Census, Identity
from lowtide_cleaner.cluster.judging import Judging
from lowtide_cleaner.cluster.maintenance import Maintenance
from lowtide_cleaner.cluster.policies import Policies
from lowtide_cleaner.cluster.reading import Reader
from lowtide_cleaner.cluster.record import LISTED, Record
from lowtide_cleaner.cluster.registry_control import RegistryControl
from lowtide_cleaner.cluster.writers import Writers
from lowtide_cleaner.inventory import Inventory
from lowtide_cleaner.layout import MANIFEST, TAG
from lowtide_cleaner.planning import brake
from lowtide_cleaner.planning.ownership import Ownership
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.planning.retention import Tally
from lowtide_cleaner.planning.rules import Rules, manage_nothing
from lowtide_cleaner.registry import Registry
from lowtide_cleaner.storage import Storage
from lowtide_cleaner.surroundings import Surroundings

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
        self._judging: Judging | None = None

    def races(self, storage: Storage) -> bool:
        """Without renames, ReadOnly mode keeps its barrier up until the purge, so that nothing needs copying."""
        return storage.renames or self._cluster.config.gc.mode != "ReadOnly"

    def read_usage(self, inventory: Inventory) -> None:
        self._judging = None
        self._reader = Reader(self._cluster, inventory.repositories, self._writers)
        self.refresh_usage(thorough=True)

    def refresh_usage(self, thorough: bool) -> None:
        if self._reader:
            self._reader.list_all() if thorough else self._reader.catch_up()
            usage = self._reader.usage()
            self.usage = self._judging.widened(usage) if self._judging else usage

    def read_policies(self, storage: Storage, inventory: Inventory, now: int) -> None:
        self._judging = Judging(self._valid_policies(), storage, inventory, now)

    def _valid_policies(self) -> Policies:
        policies = Policies(self._cluster, self._previewed)
        if refusal := policies.refusal():
            self._note_invalid(policies)
            raise refusal
        return policies

    def _note_invalid(self, policies: Policies) -> None:
        """A view writes nothing."""

    def warnings(self) -> list[str]:
        return self._judging.warnings() if self._judging else []

    def tallies(self) -> dict[str, Tally]:
        return self._judging.retention.tallies if self._judging and self._judging.retention else {}

    def rules(self, cutoff: int) -> Rules:
        ownership = Ownership(self._cluster.profiles, self.usage)
        judge = self._judging.judge(ownership.judge, self.usage, cutoff) if self._judging else ownership.judge
        return Rules(judge, cutoff, ownership.owner_of)

    @cached_property
    def census(self) -> Census:
        """As it was when the plan was made."""
        return self._reader.census() if self._reader else {}

    def doubt_of(self, plan: Plan, identity: Identity) -> Refused | None:
        """Whether the plan more likely comes from an incomplete cluster than from garbage."""
        losing = [image.repository for image in plan.candidates]
        return self.missing_kinds(losing, identity) or brake.too_many(plan, self._cluster.config.gc.max_delete_percent)

    def missing_kinds(self, losing: Sequence[str], identity: Identity) -> Refused | None:
        return identity.missing_kinds(self.census, self._cluster.profiles, losing) if losing else None

    def stop(self) -> None:
        if self._reader:
            self._reader.stop()


class ClusterSurroundings(ClusterView):
    def __init__(
        self, cluster: Cluster, control: RegistryControl, maintenance: Maintenance, record: Record, accepted: Accepted
    ) -> None:
        self._all_writers = Writers(cluster.profiles)
        super().__init__(cluster, control.registry, self._all_writers)
        self._control = control
        self._maintenance, self._record, self._accepted = maintenance, record, accepted
        # Whether the barrier is to stand until the purge, and whether it stands now.
        self._seals = self._sealed = False
        # The repositories that lose images.
        self._losing: set[str] = set()

    def guard(self) -> None:
        self._maintenance.lease.check()
        if self._sealed:
            self._control.check_barrier()

    def enter(self, phase: Phase, waiting_for: tuple[str, ...] = ()) -> None:
        if self._sealed and phase not in POSTPONING:
            return
        self._record.update(phase=phase, waitingFor=waiting_for[:LISTED] or None)
        self._maintenance.enter(phase, waiting_for)

    def preflight(self, storage: Storage) -> None:
        self._maintenance.resume_leftovers()
        self._identity = Identity(self._cluster.kube, storage, self._accepted)
        if refusal := self._identity.refusal() or self._cluster.other_collector():
            raise refusal
        self._control.preflight(storage)
        self._seals = not self.races(storage)
        self._valid_policies()
        self.prune_platforms()

    def prune_platforms(self) -> None:
        """Delete the platforms' own unused objects, so that this run already frees their images."""
        from lowtide_cleaner.kits.scheduled import prune_for_run

        prune_for_run(self._cluster, self._identity)

    def read_policies(self, storage: Storage, inventory: Inventory, now: int) -> None:
        super().read_policies(storage, inventory, now)
        self._save_sightings()

    def _save_sightings(self) -> None:
        if self._judging:
            self.guard()
            self._judging.sightings.save(self.usage)

    def _note_invalid(self, policies: Policies) -> None:
        policies.write_status({})

    def approve(self, plan: Plan) -> bool:
        self._losing = {item.repository for item in plan.items if item.kind in (TAG, MANIFEST)}
        if self._judging:
            self._judging.policies.write_status(self.tallies())
        if refusal := self.doubt_of(plan, self._identity):
            raise refusal
        # Only now, so that a mistaken first run from another cluster does not make the store its own.
        self._identity.claim(self.census)
        return False

    def drain(self) -> bool:
        timeout = self._cluster.config.gc.drain_timeout
        deadline, told = time.monotonic() + timeout, tuple[str, ...]()
        self.enter(Phase.DRAINING)
        log.info("Draining: new work is postponed")
        while waiting := self._active_writers():
            if time.monotonic() >= deadline:
                raise Refused(
                    "DrainTimeout",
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
        self._sealed = self._seals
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
        self._save_sightings()
        self._check_others()
        planned = self._judging.policies if self._judging and self._losing else None
        if planned and (refusal := self._valid_policies().change_since(planned, self._losing)):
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
