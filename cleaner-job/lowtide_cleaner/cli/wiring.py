"""Which ports each command gets in a cluster. `gc.py` wires `gc run`, which has none."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from lowtide.config import Config
from lowtide.kube import ApiError
from lowtide.policies import Policy, policies_in
from lowtide.profiles import load_profiles
from lowtide.resources import Object
from lowtide_cleaner.cli.invocation import Invocation
from lowtide_cleaner.cluster.barrier import ClusterBarrier
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.cluster.discovery import Discovery, served_profiles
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
from lowtide_cleaner.operate.install import MayNotLook, NotInstalled, check_namespace
from lowtide_cleaner.planning.selection import find
from lowtide_cleaner.registry.client import open_reader, open_registry
from lowtide_cleaner.runtime import interrupts
from lowtide_cleaner.storage import Guard, Storage
from lowtide_cleaner.storage.api import ApiView

MakeRules = Callable[[ClusterUsage, Guard], RuleSource]


def check_cluster(invocation: Invocation, previewed: Sequence[Policy] = (), sum_by_kind: bool = False) -> Preview:
    storage, cluster = invocation.storage, _own_cluster(invocation)
    return _check(cluster, storage, Options.of(cluster.config.gc), previewed, sum_by_kind)


def open_view(invocation: Invocation, url: str) -> ApiView:
    return ApiView(open_reader(invocation.config.registry, url))


def check_view(invocation: Invocation, view: ApiView, objects: Sequence[Object], sum_by_kind: bool) -> Preview:
    """By the config or the install if there is one, and else as after a `lowtide init`."""
    kube, namespace, notes = invocation.kube, None, []
    if invocation.has_config:
        cluster, namespace = _own_cluster(invocation), kube.namespace
    else:
        try:
            invocation.locate()
        except (NotInstalled, MayNotLook, ApiError) as error:
            names = served_profiles(Discovery(kube))
            cluster = Cluster(kube, Config(profiles=tuple(names)), load_profiles(names))
            if invocation.namespace or not isinstance(error, NotInstalled):
                notes.append(f"This goes by no install's settings. {error}")
        else:
            config, namespace = invocation.config, kube.namespace
            cleans = f", which cleans {config.registry.url}" if config.registry.url else ""
            notes.append(f"This goes by the policies of the install in {namespace}{cleans}.")
            if others := [other.name for other in config.references.clusters]:
                notes.append(f"Only the install's own Jobs can see what is in use in {', '.join(others)}.")
            references = config.references.model_copy(update={"clusters": ()})
            cluster = Cluster(kube, config.model_copy(update={"references": references}), invocation.profiles)
    options = replace(Options.of(cluster.config.gc), undo_window=None)
    found = _check(cluster, view, options, policies_in(namespace, objects), sum_by_kind)
    if not found.policies and not any(profile.repositories for profile in cluster.profiles):
        notes.append("No policy or profile applies, so every image stays. Try a policy by --policy FILE.")
    found.warnings += notes
    return found


def _own_cluster(invocation: Invocation) -> Cluster:
    check_namespace(invocation.kube)
    return invocation.cluster


def _check(
    cluster: Cluster, storage: Storage, options: Options, previewed: Sequence[Policy], sum_by_kind: bool
) -> Preview:
    usage = ClusterUsage(cluster, storage)
    rules, other_cluster = PolicyRules(cluster, storage, usage, previewed), usage.identity.refusal()
    found = preview(storage, usage, rules, cluster.isolation, options)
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
    cluster, storage = _own_cluster(invocation), invocation.storage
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
    outcome, where = Outcome(), f"in the namespace {invocation.kube.namespace}"
    try:
        with interrupts.armed(invocation.config.gc.timeout), ExitStack() as ending, outcome.catching():
            storage, registry = invocation.storage, open_registry(invocation.config.registry)
            usage = ClusterUsage(invocation.cluster, storage, accepted, follows=True)
            barrier = ClusterBarrier(invocation.cluster, registry, usage.active_writers, outcome, selective)
            for end in (barrier.close, usage.close, interrupts.disarm):
                ending.callback(end)
            check_namespace(invocation.kube)
            barrier.acquire()
            Run(storage, usage, rules(usage, barrier.guard), barrier, options, outcome).execute()
            interrupts.disarm()
    finally:
        invocation.notify(outcome, where)
    return outcome
