"""Which ports each command gets in a cluster. `gc.py` wires `gc run`, which has none."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from lowtide.policies import Policy
from lowtide_cleaner.cli.invocation import Invocation
from lowtide_cleaner.cluster.barrier import ClusterBarrier
from lowtide_cleaner.cluster.rules import PolicyRules, ScheduledRules, UntaggedRules
from lowtide_cleaner.cluster.usage import ClusterUsage
from lowtide_cleaner.cluster.usage.identity import NOTHING_NEW, Accepted
from lowtide_cleaner.delete.deletion import Deletion
from lowtide_cleaner.delete.rules import NamedImages
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.gc.ports import RuleSource
from lowtide_cleaner.gc.preview import Preview, preview
from lowtide_cleaner.gc.run import Run
from lowtide_cleaner.kits.scheduled import prune_for_run
from lowtide_cleaner.operate.install import check_namespace
from lowtide_cleaner.planning.selection import find
from lowtide_cleaner.registry.client import open_registry
from lowtide_cleaner.runtime import interrupts
from lowtide_cleaner.storage import Guard

MakeRules = Callable[[ClusterUsage, Guard], RuleSource]


def check_cluster(invocation: Invocation, previewed: Sequence[Policy] = (), sum_by_kind: bool = False) -> Preview:
    storage, cluster = invocation.storage, invocation.cluster
    check_namespace(cluster.kube)
    usage = ClusterUsage(cluster, storage)
    rules, other_cluster = PolicyRules(cluster, storage, usage, previewed), usage.identity.refusal()
    found = preview(storage, usage, rules, cluster.isolation, Options.of(cluster.config.gc))
    found.policies = list(rules.retention.tallies.values())
    found.warn_of(other_cluster)
    found.warn_of(rules.doubt(found.plan))
    if sum_by_kind:
        found.kept_by = rules.bytes_by_kind(found)
    return found


def clean_up(invocation: Invocation, options: Options, adopt: bool, forget_kinds: bool) -> Outcome:
    """The run that the CronJob makes."""

    def rules(usage: ClusterUsage, guard: Guard) -> RuleSource:
        cluster = invocation.cluster
        return ScheduledRules(cluster, invocation.storage, usage, guard, partial(prune_for_run, cluster, usage.doubt))

    return _run(invocation, rules, options, Accepted(adopt, forget_kinds), selective=False)


def delete_untagged(invocation: Invocation) -> Outcome:
    def rules(usage: ClusterUsage, guard: Guard) -> RuleSource:
        # Kits stay, as their images have tags.
        return UntaggedRules(invocation.cluster, invocation.storage, usage, guard, prune=lambda: None)

    return _run(invocation, rules, Options.of(invocation.config.gc))


def preview_deletion(invocation: Invocation, deletion: Deletion, as_if_unused: bool = False) -> Preview:
    """Raises most of what the run would. With `as_if_unused`, also what it would once the images' users are gone."""
    cluster, storage = invocation.cluster, invocation.storage
    usage = ClusterUsage(cluster, storage)
    usage.identify()
    rules = NamedImages(deletion, storage, usage, cluster.profiles)
    found = preview(storage, usage, rules, cluster.isolation, _options_to_delete(invocation, deletion))
    names = deletion.names if as_if_unused else ()
    rules.check(found.plan, [image.repository for name in names if (image := find(found.inventory, name))])
    return found


def delete_named(invocation: Invocation, deletion: Deletion) -> Outcome:
    def rules(usage: ClusterUsage, guard: Guard) -> RuleSource:
        return NamedImages(deletion, invocation.storage, usage, invocation.profiles)

    return _run(invocation, rules, _options_to_delete(invocation, deletion))


def _options_to_delete(invocation: Invocation, deletion: Deletion) -> Options:
    return replace(Options.of(invocation.config.gc), frees_expired=False, by="force" if deletion.force else "name")


def _run(
    invocation: Invocation, rules: MakeRules, options: Options, accepted: Accepted = NOTHING_NEW, selective: bool = True
) -> Outcome:
    storage, registry, outcome = invocation.storage, open_registry(invocation.config.registry), Outcome()
    usage = ClusterUsage(invocation.cluster, storage, accepted, follows=True)
    barrier = ClusterBarrier(invocation.cluster, registry, usage.active_writers, outcome, selective)
    run = Run(storage, usage, rules(usage, barrier.guard), barrier, options, outcome)
    with interrupts.armed(invocation.config.gc.timeout):
        try:
            with outcome.catching():
                check_namespace(invocation.kube)
                barrier.acquire()
                run.execute()
                interrupts.disarm()
        finally:
            interrupts.disarm()
            usage.close()
            barrier.close()
    return outcome
