"""The checks of `lowtide doctor`. To add one, write a function and list it in CHECKS.

A check returns what it found, raises a LowtideError that names the fix, or raises Skipped.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Protocol

from lowtide import names
from lowtide.config import Config
from lowtide.errors import LowtideError, Reason, Refused
from lowtide.kube import ApiError, Kube, ignoring
from lowtide.lease import read_window
from lowtide.resources import CLEANUP_RUNS, DEPLOYMENTS, PODS, Object
from lowtide.units import first_few, format_bytes, format_count
from lowtide.workload import Workload, read_only_holder
from lowtide_cleaner.cluster.barrier.replicas import Replicas
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.cluster.discovery import Discovery
from lowtide_cleaner.cluster.usage.identity import Identity
from lowtide_cleaner.cluster.usage.unread import how_to_grant
from lowtide_cleaner.gc.full_disk import is_full
from lowtide_cleaner.gc.preflight import OR_SET_WORKLOAD, check_reachable, check_registry
from lowtide_cleaner.operate import coverage, datasets, rights
from lowtide_cleaner.operate.install import pod_spec
from lowtide_cleaner.operate.steps import Skipped
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.registry.client import Registry, open_registry, open_writer
from lowtide_cleaner.storage import Storage

_APPLY = "Apply the install again"
_APPLY_CRDS = f"The webhook applies it as it starts: `kubectl rollout restart deployment/{names.WEBHOOK_SERVICE}`"
_WEBHOOK_LOG = f"`kubectl logs deployment/{names.WEBHOOK_SERVICE}`"


class Subject(Protocol):
    """Each part is opened when a check first needs it, so that its failure is that check's."""

    @property
    def kube(self) -> Kube: ...
    @property
    def config(self) -> Config: ...
    @property
    def cluster(self) -> Cluster: ...
    @property
    def cron_job(self) -> Object: ...
    @property
    def storage(self) -> Storage: ...


def _install(subject: Subject) -> str:
    spec = subject.cron_job["spec"]
    when = "is suspended, so no run starts by itself" if spec.get("suspend") else f"runs at {spec['schedule']!r}"
    return f"The CronJob {subject.kube.namespace}/{names.CRON_JOB} {when}."


def _cleaner_rights(subject: Subject) -> str:
    account = pod_spec(subject.cron_job).get("serviceAccountName", "default")
    read = coverage.kinds_read(subject.cluster).kinds
    grants = rights.of_cleaner(
        subject.kube.namespace, subject.cluster.profiles, Workload.of(subject.kube, subject.config)
    )
    return _rights(subject, account, [*grants.values(), rights.to_read(read)])


def _webhook_rights(subject: Subject) -> str:
    workload, name = Workload.of(subject.kube, subject.config), subject.config.cluster_wide(names.WEBHOOK_CONFIGURATION)
    grants = rights.of_webhook(subject.kube.namespace, subject.cluster.profiles, workload, name)
    return _rights(subject, names.WEBHOOK_SERVICE, grants.values())


def _rights(subject: Subject, account: str, groups: Iterable[Iterable[rights.Right]]) -> str:
    needed = list(dict.fromkeys(right for group in groups for right in group))
    with _as_admin(f"ask about the rights of {account}"):
        lacking = rights.missing(subject.kube, account, needed)
    if lacking:
        fix = f"{_APPLY}, after `lowtide init` if the config names new kinds, or add that to its roles."
        if account == names.CRON_JOB and set(lacking).issubset(rights.to_read(right.resource for right in lacking)):
            fix = how_to_grant((str(right.resource) for right in lacking), subject.config)
        raise LowtideError(f"The service account {account} may not {first_few(tuple(map(str, lacking)))}. {fix}")
    return f"{account} has the {len(needed)} rights that it needs."


def _crds(subject: Subject) -> str:
    served, absent = Discovery(subject.kube), []
    if not served.serves(CLEANUP_RUNS):
        raise LowtideError(f"The CRD {CLEANUP_RUNS} is missing, so runs leave no record. {_APPLY_CRDS}.")
    kinds = [kind for profile in subject.cluster.profiles for kind in profile.kinds]
    for kind in kinds:
        if not (other := served.version_of(kind.resource)):
            absent.append(kind.kind)
        elif kind.owns and other.version != kind.resource.version:
            raise LowtideError(
                f"The cluster serves {kind.kind} as {other.api_version}, and its profile knows {kind.api_version}. "
                "Update the profile."
            )
    if absent:
        return f"CleanupRun is served. Of the profiles' kinds, the cluster has no {', '.join(absent)}."
    return f"CleanupRun and the profiles' {format_count(len(kinds), 'kind')} are served."


def _image_fields(subject: Subject) -> str:
    with _as_admin("list CRDs"):
        unread = coverage.ignored_image_fields(subject.cluster)
    if not unread:
        return "references.ignoreKinds hides no CRD whose schema has an image field."
    return (
        f"Warning: no run reads {', '.join(f'{crd} ({path})' for crd, path in unread.items())}. "
        "If their objects name images in this registry, take them out of references.ignoreKinds."
    )


def _references(subject: Subject) -> str:
    return coverage.try_clusters(subject.cluster)


def _webhook(subject: Subject) -> str:
    """The mutating webhook answers in the probe's annotation, and the validating one quotes that as it refuses it."""
    kube, name = subject.kube, subject.config.cluster_wide(names.WEBHOOK_CONFIGURATION)
    meta = {"generateName": "lowtide-doctor-", "labels": {names.WRITER_LABEL: "true"}}
    probe = {"metadata": meta | {"annotations": {names.PROBE_ANNOTATION: "sent"}}, "spec": pod_spec(subject.cron_job)}
    with _as_admin("read the webhook configurations"):
        for resource in rights.WEBHOOK_CONFIGURATIONS:
            if not (found := kube.find(resource.path(name=name))):
                raise LowtideError(f"The {resource.kind} {name} is missing. {_APPLY}.")
            if not found.get("webhooks"):
                raise LowtideError(f"The webhook has not filled in its {resource.kind}. {_why_silent(kube)}")
    try:
        kube.create(PODS.path(kube.namespace), probe, dryRun="All")
    except ApiError as error:
        if f"{names.PROBE_ANNOTATION}=answered" in str(error):
            return "A dry run came back from both the mutating and the validating webhook."
        if f"{names.PROBE_ANNOTATION}=sent" not in str(error):
            if "cannot create resource" in str(error):
                raise Skipped("This account may not create a Pod, even by dry run. Run it as an admin.") from None
            raise LowtideError(f"Something else refuses the cleaner's Pod. Correct its template. {error}") from None
    raise LowtideError(f"A dry run got no answer from the webhook, so windows postpone nothing. {_why_silent(kube)}")


def _why_silent(kube: Kube) -> str:
    deployment = kube.find(DEPLOYMENTS.path(kube.namespace, names.WEBHOOK_SERVICE))
    if not deployment:
        return f"The Deployment {names.WEBHOOK_SERVICE} is missing. {_APPLY}."
    if not deployment["status"].get("readyReplicas"):
        return f"No replica is Ready. See `kubectl describe` on its Pods, and {_WEBHOOK_LOG}."
    return f"Let the API server reach its Pods' port 8443 (firewall, NetworkPolicy), and see {_WEBHOOK_LOG}."


def _workload(subject: Subject) -> str:
    if not (workload := Workload.of(subject.kube, subject.config)):
        return "registry.workload is not set, so no run restarts the registry."
    if not (deployment := subject.kube.find(workload.path)):
        raise LowtideError(f"{workload} does not exist. Correct registry.workload.")
    holder, window = read_only_holder(deployment), read_window(subject.kube)
    if holder is not None and not window.is_held(subject.kube.now()):
        raise LowtideError(f"The dead run {holder} left {workload} read-only or stopped. Start the webhook or a run.")
    if not (ready := deployment["status"].get("readyReplicas")):
        raise LowtideError(f"{workload} has no Ready replica. See `kubectl describe` on its Pods.")
    return f"{workload} has {format_count(ready, 'Ready replica')}."


def _datasets(subject: Subject) -> str:
    if not (config := subject.config.datasets):
        return datasets.check_absent(subject.kube)
    _rights(subject, names.DATASETS, rights.of_controller(subject.kube.namespace).values())
    with _as_admin("read the controller's objects"):
        return datasets.check_installed(subject.kube, config)


def _storage(subject: Subject) -> str:
    storage = subject.storage
    if refusal := Identity(subject.kube, storage).refusal():
        raise refusal
    with _locked(storage):
        unfinished = [journal.run for journal in Journal.find_all(storage) if not journal.commit]
    if unfinished:
        raise LowtideError(
            f"The run {unfinished[0]} died, and images may be in its quarantine. "
            "`lowtide job -- gc auto-cleanup` puts them back before it plans."
        )
    capacity = storage.capacity()
    if capacity and is_full(storage):
        raise LowtideError(
            f"{storage.location} is full: {format_bytes(capacity.available)} is free, or too few inodes are. "
            "A run works all the same: `lowtide job -- gc check` shows what it would free."
        )
    free = f", with {format_bytes(capacity.available)} free" if capacity else ""
    return f"{storage.location} is writable{free}."


def _registry(subject: Subject) -> str:
    """By a run's own preflight: the canary is all that it writes and removes."""
    registry, workload = open_registry(subject.config.registry), Workload.of(subject.kube, subject.config)
    check_reachable(registry)
    if subject.config.datasets and not read_window(subject.kube).is_held(subject.kube.now()):
        _check_pushing(open_writer(subject.config.registry))
    replicas = Replicas(subject.kube, lambda _: None)
    replicas.follow(registry.url, subject.kube.find(workload.path) if workload else None)
    replicas.stop()
    addresses = replicas.addresses() or ()
    with ExitStack() as stack:
        try:
            stack.enter_context(_locked(subject.storage))
        except LowtideError:
            raise Skipped(f"{registry.url} answers. The rest of this check needs the storage.") from None
        if subject.storage.room().is_nearly_full():
            raise Skipped(f"{registry.url} answers. The rest of this check needs room in the storage.")
        cached = check_registry(subject.storage, registry, addresses, bool(workload), OR_SET_WORKLOAD)
    if registry.cache:
        return f"{registry.url} serves this storage. Runs clear its cache in {registry.cache}, and need no restart."
    return f"{registry.url} serves this storage" + (". It caches, so runs restart it." if cached else ", uncached.")


def _check_pushing(registry: Registry) -> None:
    if not registry.takes_writes("datasets/doctor/probe"):
        raise LowtideError(f"{registry.url} is read-only, so no Dataset can be copied. Make it writable.")


@contextmanager
def _locked(storage: Storage) -> Iterator[None]:
    try:
        with storage.lock("doctor"):
            yield
    except Refused as refusal:
        if refusal.reason != Reason.STORAGE_LOCKED:
            raise
        raise Skipped(f"A collector is at work on {storage.location}. Try again when it is done.") from None


@contextmanager
def _as_admin(action: str) -> Iterator[None]:
    with ignoring(403):
        yield
        return
    raise Skipped(f"This account may not {action}. Run `lowtide doctor` as an admin.")


class Check(NamedTuple):
    run: Callable[[Subject], str]
    # Needs the volume or the cluster's network.
    inside: bool = False


CHECKS = {
    "install": Check(_install),
    "cleaner-rights": Check(_cleaner_rights),
    "webhook-rights": Check(_webhook_rights),
    "crds": Check(_crds),
    "image-fields": Check(_image_fields),
    "webhook": Check(_webhook),
    "workload": Check(_workload),
    "datasets": Check(_datasets),
    "references": Check(_references, inside=True),
    "storage": Check(_storage, inside=True),
    "registry": Check(_registry, inside=True),
}
