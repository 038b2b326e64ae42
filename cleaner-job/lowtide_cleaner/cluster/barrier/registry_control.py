"""What a run does to the registry: asking each replica, restarting one that caches, and making it read-only."""

import logging
import time
from collections.abc import Callable

from lowtide.errors import ConfigError, LowtideError, Reason, Refused
from lowtide.kube import ignoring
from lowtide.resources import Object
from lowtide.workload import Workload, has_switch
from lowtide_cleaner.cluster.barrier.replicas import Replicas
from lowtide_cleaner.cluster.barrier.rollout import POLL_SECONDS, Rollout, why_no_restart
from lowtide_cleaner.cluster.cluster import Cluster, or_refuse
from lowtide_cleaner.gc import preflight
from lowtide_cleaner.gc.preflight import check_registry, each_replica
from lowtide_cleaner.registry.client import Registry
from lowtide_cleaner.storage import Files, Guard

log = logging.getLogger(__name__)


class RegistryControl:
    def __init__(self, cluster: Cluster, registry: Registry, replicas: Replicas, holder: str, guard: Guard) -> None:
        kube, gc, workload = cluster.kube, cluster.config.gc, Workload.of(cluster.kube, cluster.config)
        self.registry, self.read_only = registry, gc.mode == "ReadOnly"
        if self.read_only and not workload:
            raise ConfigError("gc.mode ReadOnly needs registry.workload. Set it, such as to deployment/registry.")
        self._workload, self._replicas, self._holder, self._guard = workload, replicas, holder, guard
        self._timeout = gc.restart_timeout
        self._rollout = workload and Rollout(kube, workload, gc.restart_timeout, guard)
        # If the registry caches, the digest of a blob that is gone.
        self._canary = ""
        self._switched = False
        self._barrier_trusted_until = 0.0

    def preflight(self, storage: Files) -> None:
        with or_refuse("the registry's workload and replicas"):
            stored = _existing(self._workload) if self._workload else None
            if self._workload and self._rollout and self._workload.make_writable():
                log.info("Making the registry writable, which a dead run left read-only or stopped")
                self._rollout.wait()
            self._replicas.follow(self.registry.url, stored)
            addresses = self._replicas.addresses() or ()
        self._canary = check_registry(storage, self.registry, addresses, bool(stored), preflight.OR_SET_WORKLOAD)
        if stored and (self._canary or self.read_only) and (problem := why_no_restart(stored)):
            raise Refused(Reason.REGISTRY_NOT_READY, f"{self._workload} {problem}.")

    def before_move(self) -> None:
        if not (self.read_only and self._workload and self._rollout):
            return
        log.info("Rolling the registry into read-only mode")
        self._switched = True
        self._workload.make_read_only(self._holder)
        self._rollout.wait()
        self.require_read_only()
        self._require_empty_cache()

    def require_read_only(self) -> None:
        if self._any_replica(lambda replica: replica.takes_writes(preflight.REPOSITORY)):
            raise Refused(
                Reason.REGISTRY_WRITABLE,
                f"A replica of {self._workload} takes writes despite the read-only switch. Check that "
                "registry.workload is the registry at registry.url, and that nothing reverts or overrides the switch.",
            )

    def check_barrier(self) -> None:
        """A reverted switch shows in the workload before any new Pod can take a push."""
        if time.monotonic() < self._barrier_trusted_until:
            return
        asked = time.monotonic()
        if not self._workload or not has_switch(self._workload.get()):
            raise LowtideError(
                f"Someone has taken the read-only switch off {self._workload}. Stop that, and run again."
            )
        self._barrier_trusted_until = asked + POLL_SECONDS

    def after_move(self, cacheable: bool) -> None:
        """Returns once no Pod is left that may remember what was moved."""
        replaced = False
        if self._switched and self._workload and self._rollout:
            # If someone has reverted the switch, taking it back replaces no Pod.
            replaced = has_switch(self._workload.get())
            log.info("Rolling the registry back to take writes")
            self._workload.make_writable(self._holder)
            self._rollout.wait()
            self._switched = False
        if self._canary and self._rollout and cacheable and not replaced:
            log.info("Restarting the registry, as it caches blob descriptors")
            self._rollout.restart()
            self._require_empty_cache()

    def leave(self) -> None:
        """Takes back what is unfinished, without waiting: the new Pod may need the volume that this Job holds."""
        self._replicas.stop()
        try:
            if self._workload and self._switched:
                self._workload.make_writable(self._holder)
            if self._rollout:
                self._rollout.abandon()
        except LowtideError as error:
            log.warning("%s is not as the run found it. The webhook makes it writable. %s", self._workload, error)

    def release_leftover_switch(self) -> None:
        """For a run that never came to its preflight. Under the Lease, any switch is a dead run's."""
        if not self._workload:
            return
        try:
            self._guard()
            if self._workload.make_writable():
                log.info("Made the registry writable, which a dead run left read-only or stopped")
        except LowtideError as error:
            log.warning("Cannot see to it that %s is writable. The webhook does. %s", self._workload, error)

    def _require_empty_cache(self) -> None:
        if self._canary and self._any_replica(lambda replica: replica.has_blob(preflight.REPOSITORY, self._canary)):
            raise Refused(
                Reason.REGISTRY_CACHES,
                f"The registry at {self.registry.url} remembers a deleted blob after a restart of {self._workload}. "
                "If its cache is in Redis, set registry.redis, as `lowtide init` does. Otherwise correct "
                "registry.workload, or remove storage.cache.blobdescriptor from the registry's config.",
            )

    def _any_replica(self, question: Callable[[Registry], bool]) -> bool:
        """Patiently, as a Pod without a probe is Ready before it listens, and the EndpointSlices lag."""
        deadline = time.monotonic() + self._timeout
        wanted = self._workload.get()["spec"]["replicas"] if self._workload else 0
        while True:
            try:
                if (addresses := self._replicas.addresses()) is not None and len(addresses) < wanted:
                    raise Refused(
                        Reason.REGISTRY_NOT_READY, f"The registry's Service lacks some replicas of {self._workload}."
                    )
                return any(map(question, each_replica(self.registry, addresses or ())))
            except Refused as refusal:
                if refusal.reason == Reason.REGISTRY_DENIED or time.monotonic() > deadline:
                    raise
            self._guard()
            time.sleep(POLL_SECONDS)


def _existing(workload: Workload) -> Object:
    with ignoring(404):
        return workload.get()
    raise ConfigError(f"{workload} does not exist. Correct registry.workload.")
