"""Stopping the registry, for a disk that is too full for a journal. Nothing can then race the run."""

import logging
import time

from lowtide.errors import LowtideError, Reason, Refused
from lowtide.kube import Kube, ignoring
from lowtide.workload import Workload
from lowtide_cleaner.cluster.barrier.rollout import POLL_SECONDS, Rollout
from lowtide_cleaner.gc.preflight import check_reachable
from lowtide_cleaner.registry.client import Registry
from lowtide_cleaner.registry.http import Down
from lowtide_cleaner.storage import Guard

log = logging.getLogger(__name__)

_LINGER_SECONDS = 3.0


class Stopping:
    def __init__(
        self, kube: Kube, workload: Workload, registry: Registry, holder: str, timeout: float, guard: Guard
    ) -> None:
        self._workload, self._registry, self._holder = workload, registry, holder
        self._rollout = Rollout(kube, workload, timeout, guard)
        self._has_begun = False
        self._trusted_until = 0.0

    def is_possible(self) -> bool:
        """Never for a StatefulSet that deletes its claims when it is scaled down."""
        with ignoring(404):
            retention = self._workload.get()["spec"].get("persistentVolumeClaimRetentionPolicy") or {}
            if retention.get("whenScaled") != "Delete":
                return True
            log.warning("%s has whenScaled: Delete, so stopping it would delete its claim", self._workload)
        return False

    def is_down(self) -> bool:
        """By an answer and not by readiness, as a Pod without a probe is Ready between its crashes."""
        try:
            check_reachable(self._registry)
        except Refused as refusal:
            return isinstance(refusal, Down)
        return False

    def stop(self) -> None:
        log.info("Stopping %s, as its disk is full", self._workload)
        self._has_begun = True
        self._workload.stop(self._holder)
        self._rollout.wait_until_gone()
        # A Service may go on routing to the last Pod for a moment.
        deadline = time.monotonic() + _LINGER_SECONDS
        while not self.is_down():
            if time.monotonic() >= deadline:
                raise Refused(
                    Reason.REGISTRY_WRITABLE,
                    f"{self._registry.url} answers though {self._workload} is stopped. Correct registry.workload.",
                )
            time.sleep(POLL_SECONDS)

    def check(self) -> None:
        """Scaling up shows in the workload before any new Pod can take a push."""
        if not self._has_begun or (asked := time.monotonic()) < self._trusted_until:
            return
        if self._workload.get()["spec"]["replicas"]:
            raise LowtideError(f"Someone has started {self._workload} again. Pause whatever does that, and run again.")
        self._trusted_until = asked + POLL_SECONDS

    def start(self) -> None:
        """Without waiting, as the new Pod may need the volume that this Job holds."""
        if self._has_begun:
            try:
                self._workload.make_writable(self._holder)
                self._has_begun = False
                log.info("Scaled %s back to what it was", self._workload)
            except LowtideError as error:
                log.warning("%s is still stopped. The webhook starts it. %s", self._workload, error)
