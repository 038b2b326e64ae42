"""A run in a cluster: the Lease and the record around the run itself."""

from collections.abc import Callable, Sequence

from lowtide.errors import Reason, Refused
from lowtide.lease import Lease
from lowtide.policies import Policy
from lowtide.workload import Workload
from lowtide_cleaner.cluster.barrier.cleanup_run import LISTED, CleanupRun
from lowtide_cleaner.cluster.barrier.maintenance import Maintenance
from lowtide_cleaner.cluster.barrier.registry_control import RegistryControl
from lowtide_cleaner.cluster.barrier.replicas import Replicas
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.cluster.usage import ClusterSurroundings, ClusterView
from lowtide_cleaner.cluster.usage.identity import Accepted
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.preview import Preview, preview
from lowtide_cleaner.gc.run import Options, Run
from lowtide_cleaner.registry.client import Registry
from lowtide_cleaner.runtime import interrupts
from lowtide_cleaner.storage import Storage

MakeSurroundings = Callable[[Cluster, RegistryControl, Maintenance, CleanupRun, Accepted], ClusterSurroundings]


def check_cluster(
    cluster: Cluster, storage: Storage, previewed: Sequence[Policy] = (), sum_by_kind: bool = False
) -> Preview:
    view = ClusterView(cluster, previewed=previewed)
    other_cluster = view.whose(storage)
    found = preview(storage, view, Options.of(cluster.config.gc))
    found.policies = list(view.tallies().values())
    found.warn_of(other_cluster)
    found.warn_of(view.doubt_of(found.plan))
    if sum_by_kind:
        found.kept_by = view.bytes_by_kind(storage, found.rules.cutoff)
    return found


def clean(
    cluster: Cluster,
    storage: Storage,
    registry: Registry,
    options: Options,
    accepted: Accepted,
    kind: MakeSurroundings = ClusterSurroundings,
) -> Outcome:
    kube, gc, outcome = cluster.kube, cluster.config.gc, Outcome()
    maintenance = Maintenance(kube, cluster.profiles, Lease(kube, outcome.holder, gc.lease_duration), gc.timeout)
    workload = Workload(kube, reference) if (reference := cluster.config.registry.workload) else None
    record = CleanupRun(kube, outcome, gc.mode, selective=kind is not ClusterSurroundings)
    replicas = Replicas(kube, lambda found: record.update(replicas=[each._asdict() for each in found[:LISTED]]))
    control = RegistryControl(kube, gc, registry, workload, replicas, outcome.holder, maintenance.lease.check)
    surroundings = kind(cluster, control, maintenance, record, accepted)
    run, begun = Run(storage, surroundings, options, outcome), False
    with interrupts.armed(gc.timeout):
        try:
            with outcome.catching():
                maintenance.begin()
                begun = True
                record.begin(workload)
                run.execute()
                interrupts.disarm()
        finally:
            interrupts.disarm()
            surroundings.stop()
            control.leave()
            if begun and isinstance(outcome.error, Refused) and outcome.reason != Reason.STORAGE_LOCKED:
                maintenance.resume_leftovers()
                # Without the lock, the switch may be that of a live run with another Lease.
                if run.had_lock:
                    control.release_leftover_switch()
            outcome.window_seconds = maintenance.window_seconds
            # While the Lease is held, so that the next run does not take this one for dead.
            if begun or isinstance(outcome.error, Refused):
                record.finish()
            maintenance.end()
    return outcome
