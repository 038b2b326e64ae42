"""Keeping writers off in a cluster: the `Barrier` of the scheduled run, with its Lease and its CleanupRun."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lowtide.errors import LowtideError, Reason, Refused
from lowtide.lease import Lease
from lowtide.units import first_few, format_duration
from lowtide.window import Phase
from lowtide.workload import Workload
from lowtide_cleaner.cluster.barrier.cleanup_run import LISTED, CleanupRun
from lowtide_cleaner.cluster.barrier.maintenance import Maintenance
from lowtide_cleaner.cluster.barrier.registry_control import RegistryControl
from lowtide_cleaner.cluster.barrier.replicas import Replicas
from lowtide_cleaner.cluster.barrier.stopping import Stopping
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.ports import Barrier, OpenWindow
from lowtide_cleaner.registry.client import Registry
from lowtide_cleaner.storage import Storage

log = logging.getLogger(__name__)

_DRAIN_POLL_SECONDS = 0.25


class ClusterBarrier(Barrier):
    """Call `acquire` before the run, and `close` however it ends. A `selective` run is not a whole cleanup."""

    def __init__(
        self,
        cluster: Cluster,
        registry: Registry,
        active_writers: Callable[[], tuple[str, ...]],
        outcome: Outcome,
        selective: bool,
    ) -> None:
        kube, gc = cluster.kube, cluster.config.gc
        self._cluster, self._active_writers, self._outcome = cluster, active_writers, outcome
        self.isolation, lease = cluster.isolation, Lease(kube, outcome.holder, gc.lease_duration)
        self._maintenance = Maintenance(kube, cluster.profiles, lease, gc.timeout)
        self._record = record = CleanupRun(kube, outcome, gc.mode, selective)
        replicas = Replicas(kube, lambda found: record.update(replicas=[each._asdict() for each in found[:LISTED]]))
        self._control = RegistryControl(cluster, registry, replicas, outcome.holder, lease.check)
        self._has_lease = self._read_only_until_purge = False
        self.cache, self._workload = registry.cache, Workload.of(kube, cluster.config)
        self._stopping = self._workload and Stopping(
            kube, self._workload, registry, outcome.holder, gc.restart_timeout, lease.check
        )

    def acquire(self) -> None:
        self._maintenance.begin()
        self._has_lease = True
        self._record.begin(self._workload)

    def check_alone(self) -> None:
        self._maintenance.resume_leftovers()
        if refusal := self._cluster.other_collector():
            raise refusal
        if self._read_only_until_purge:
            self._control.require_read_only()

    def preflight(self, storage: Storage) -> None:
        self._control.preflight(storage)

    @contextmanager
    def window(self, until_purge: bool) -> Iterator[OpenWindow]:
        """If the block fails, `close` takes back what is unfinished, once the run has rolled back."""
        window = OpenWindow(waited=self._drain() or self._control.read_only)
        self.enter(Phase.SWEEPING)
        self.check_alone()
        self._control.before_move()
        self._read_only_until_purge = until_purge
        yield window
        self._read_only_until_purge = False
        try:
            self._control.after_move(window.moved_cached or until_purge)
        except Refused as refusal:
            if not until_purge:
                raise
            raise LowtideError(f"The garbage is deleted, but the registry needs attention. {refusal}") from None
        if until_purge:
            self.enter(Phase.PURGING)

    def can_stop(self) -> bool:
        return bool(self._stopping and self._stopping.is_possible())

    def is_down(self) -> bool:
        return bool(self._stopping and self._stopping.is_down())

    @contextmanager
    def stopped(self) -> Iterator[bool]:
        """It waits for no import, as none can end on a full disk."""
        assert self._stopping
        self.enter(Phase.SWEEPING)
        self.check_alone()
        try:
            self._stopping.stop()
            yield True
        finally:
            self._stopping.start()

    def enter(self, phase: Phase, waiting_for: tuple[str, ...] = ()) -> None:
        if not self._read_only_until_purge:
            self._record.update(phase=phase, waitingFor=waiting_for[:LISTED] or None)
            self._maintenance.enter(phase, waiting_for)

    def guard(self) -> None:
        self._maintenance.lease.check()
        if self._stopping:
            self._stopping.check()
        if self._read_only_until_purge:
            self._control.check_barrier()

    def close(self) -> None:
        outcome, is_refused = self._outcome, isinstance(self._outcome.error, Refused)
        self._control.leave()
        if self._has_lease and (is_refused or not outcome.error) and outcome.reason != Reason.STORAGE_LOCKED:
            self._maintenance.resume_leftovers()
            # Without the lock, the switch may be that of a live run with another Lease.
            if outcome.had_lock:
                self._control.release_leftover_switch()
        outcome.window_seconds = self._maintenance.window_seconds
        # While the Lease is held, so that the next run does not take this one for dead.
        if self._has_lease or is_refused:
            self._record.finish()
        self._maintenance.end()

    def _drain(self) -> bool:
        """Returns once nobody is known to be writing, and says whether it had to wait."""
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
        return bool(told)
