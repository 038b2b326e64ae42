"""A run in a cluster: the Lease and the record around the run itself."""

from lowtide.errors import Refused
from lowtide.lease import Lease
from lowtide_cleaner import interrupts
from lowtide_cleaner.cluster.identity import Identity
from lowtide_cleaner.cluster.maintenance import Maintenance
from lowtide_cleaner.cluster.record import Record
from lowtide_cleaner.cluster.surroundings import Cluster, ClusterSurroundings, ClusterView
from lowtide_cleaner.outcome import Outcome
from lowtide_cleaner.planning import brake
from lowtide_cleaner.preview import Preview, preview
from lowtide_cleaner.registry import Registry
from lowtide_cleaner.run import Options, Run
from lowtide_cleaner.storage import Storage


def check_cluster(cluster: Cluster, storage: Storage) -> Preview:
    identity = Identity(cluster.kube, storage)
    found = preview(storage, ClusterView(cluster), Options.of(cluster.config.gc))
    found.warn_of(identity.refusal())
    found.warn_of(brake.too_many(found.plan, cluster.config.gc.max_delete_percent))
    return found


def clean(cluster: Cluster, storage: Storage, registry: Registry, options: Options, adopt: bool) -> Outcome:
    kube, gc, outcome = cluster.kube, cluster.config.gc, Outcome()
    maintenance = Maintenance(kube, cluster.profiles, Lease(kube, outcome.holder, gc.lease_duration), gc.timeout)
    record = Record(kube, outcome, gc.mode)
    surroundings = ClusterSurroundings(cluster, registry, maintenance, record, adopt)
    begun = False
    with interrupts.armed(gc.timeout):
        try:
            with outcome.catching():
                maintenance.begin()
                begun = True
                record.begin()
                Run(storage, surroundings, options, outcome).execute()
                interrupts.disarm()
        finally:
            interrupts.disarm()
            surroundings.stop()
            outcome.window_seconds = maintenance.window_seconds
            # While the Lease is held, so that the next run does not take this one for dead.
            if begun or isinstance(outcome.error, Refused):
                record.finish()
            maintenance.end()
    return outcome
