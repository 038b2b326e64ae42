"""The API rights that Lowtide needs, and asking the API server whether it has them.

`doctor` checks these lists, and `make roles` writes the shipped manifests from them.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from lowtide import names, resources
from lowtide.kube import Kube
from lowtide.profiles import Profile
from lowtide.resources import CLEANUP_RUNS, LEASES, PODS, Object, Resource
from lowtide.workload import KINDS, Workload

_REVIEWS = "/apis/authorization.k8s.io/v1"
OWN_CRDS = tuple(map(str, (*resources.CLEANUP_KINDS, *resources.DATASET_KINDS)))
WEBHOOK_CONFIGURATIONS = (resources.MUTATING, resources.VALIDATING)


class Right(NamedTuple):
    verb: str
    resource: Resource
    namespace: str | None = None
    name: str | None = None
    subresource: str | None = None

    def __str__(self) -> str:
        what = "/".join(filter(None, [str(self.resource), self.subresource]))
        return " ".join(filter(None, [self.verb, what, self.name, self.namespace and f"in {self.namespace}"]))


CLUSTER_IDENTITY = Right("get", resources.NAMESPACES, name="kube-system")
# By what they are for.
Grants = dict[str, Iterable[Right]]


def _may(verbs: str, resource: Resource, *place: str | None) -> list[Right]:
    return [Right(verb, resource, *place) for verb in verbs.split()]


def to_read(kinds: Iterable[Resource]) -> Iterator[Right]:
    for resource in kinds:
        yield from _may("list watch", resource)


def to_postpone(profiles: Sequence[Profile]) -> Iterator[Right]:
    for kind in (kind for profile in profiles for kind in profile.kinds if kind.postpone):
        yield from _may("get list watch patch", kind.resource)
        yield Right("patch", kind.resource, subresource="status")


def to_clean_for(profiles: Sequence[Profile]) -> Iterator[Right]:
    """What the cleaner needs for these profiles, besides postponing."""
    yield from to_read(kind.resource for profile in profiles for kind in profile.kinds)
    for sign in (sign for profile in profiles for sign in profile.other_collectors):
        yield Right("get", sign.resource, sign.namespace, sign.name)
    yield from to_prune_kits(profiles)


def to_prune_kits(profiles: Sequence[Profile]) -> Iterator[Right]:
    for kits in (profile.kits for profile in profiles if profile.kits and profile.kits.scheduled):
        for kind in (kits.kit, *kits.builds):
            yield from _may("list delete", kind.resource)
        yield from (Right("list", kind.resource) for kind in kits.users)


def on_registry(resource: Resource, namespace: str, name: str) -> list[Right]:
    return [*_may("get patch", resource, namespace, name), Right("patch", resource, namespace, name, "status")]


def _of_both(profiles: Sequence[Profile], workload: Workload | None) -> Grants:
    return {
        "Lifting the scheduling gate": [*_may("get list watch patch", PODS), Right("create", resources.EVENTS)],
        "Postponing and resuming the profiles' objects": to_postpone(profiles),
        "The registry": on_registry(workload.resource, workload.namespace, workload.name) if workload else (),
    }


def of_cleaner(namespace: str, profiles: Sequence[Profile], workload: Workload | None) -> Grants:
    beside_registry = workload.namespace if workload else namespace
    return _of_both(profiles, workload) | {
        "Finding references in workloads": to_read(resources.CORE_WORKLOADS),
        "The profiles' kinds, and the signs of their platforms' own collectors": to_clean_for(profiles),
        "The cluster's identity": [CLUSTER_IDENTITY],
        "The Lease. RBAC cannot limit `create` to a name": [
            Right("create", LEASES, namespace),
            *_may("get update", LEASES, namespace, names.LEASE),
        ],
        "CleanupRuns and policies": [
            *_may("create list delete", CLEANUP_RUNS, namespace),
            Right("patch", CLEANUP_RUNS, namespace, subresource="status"),
            Right("list", resources.POLICIES, namespace),
            Right("patch", resources.POLICIES, namespace, subresource="status"),
        ],
        "Finding the registry's replicas, and whether its volume can follow one to another node": [
            Right("list", resources.SERVICES, beside_registry),
            *_may("list watch", resources.ENDPOINT_SLICES, beside_registry),
            Right("get", resources.CLAIMS, namespace),
        ],
    }


def of_webhook(namespace: str, profiles: Sequence[Profile], workload: Workload | None, configuration: str) -> Grants:
    return _of_both(profiles, workload) | {
        "The Lease": _may("get list watch", LEASES, namespace, names.LEASE),
        "Its certificates": _may("get update", resources.SECRETS, namespace, names.WEBHOOK_SECRET),
        "Metrics": _may("list watch", CLEANUP_RUNS, namespace),
        "The schedule, and which other namespaces have an install": _may(
            "list watch", resources.CRON_JOBS, None, names.CRON_JOB
        ),
        "Applying Lowtide's own CRDs": _to_apply(resources.CLEANUP_KINDS),
        "Registering itself. Without `create`, a deleted configuration stays deleted": [
            right for kind in WEBHOOK_CONFIGURATIONS for right in _may("get update", kind, None, configuration)
        ],
    }


def of_controller(namespace: str) -> Grants:
    kinds = resources.DATASET_KINDS
    return {
        "Datasets and their policies": [
            *(right for kind in kinds for right in _may("list watch", kind, namespace)),
            *(Right("patch", kind, namespace, subresource="status") for kind in kinds),
            Right("patch", resources.DATASETS, namespace),
            Right("create", resources.EVENTS, namespace),
        ],
        "Its Jobs, and the Pods that pull": [
            *(right for kind in (resources.JOBS, PODS) for right in _may("create delete list watch", kind, namespace)),
            *_may("list watch", resources.POD_TEMPLATES, namespace, names.DATASETS),
            *_may("list watch", resources.NODES),
        ],
        "Seeing which Secrets bear the label. RBAC cannot limit this to those": _may(
            "list watch", resources.SECRETS, namespace
        ),
        "The room on the volume, as runs have measured it": _may("list watch", CLEANUP_RUNS, namespace),
        "The record of what is let go": _may("create get patch", resources.CONFIG_MAPS, namespace, names.DATASETS),
        "The window, and its own Lease": [
            *_may("list watch", LEASES, namespace, names.LEASE),
            Right("create", LEASES, namespace),
            *_may("get update", LEASES, namespace, names.DATASETS),
        ],
        "Applying its CRDs": _to_apply(kinds),
    }


def _to_apply(kinds: Iterable[Resource]) -> list[Right]:
    return [right for kind in kinds for right in _may("get create patch", resources.CRDS, None, str(kind))]


def of_viewer(namespace: str) -> Grants:
    """Not the config, into which someone may have pasted a key."""
    return {
        "The schedule": _may("get list", resources.CRON_JOBS, namespace, names.CRON_JOB),
        "The window": [Right("get", LEASES, namespace, names.LEASE)],
        "Runs, policies and Datasets": [
            right
            for kind in (*resources.CLEANUP_KINDS, *resources.DATASET_KINDS)
            for right in _may("get list watch", kind, namespace)
        ],
    }


def of_uninstaller(namespace: str, profiles: Sequence[Profile]) -> Grants:
    revisions = (resources.REPLICA_SETS, resources.CONTROLLER_REVISIONS)
    return {
        "Lifting the scheduling gate": [*_may("get list patch", PODS), Right("create", resources.EVENTS)],
        "Resuming the profiles' objects": (right for right in to_postpone(profiles) if right.verb != "watch"),
        "Seeing where Lowtide is still installed": [
            Right("list", resources.DEPLOYMENTS, name=names.WEBHOOK_SERVICE),
            Right("list", resources.CRON_JOBS, name=names.CRON_JOB),
            *(Right("list", kind) for kind in (resources.POLICIES, *resources.DATASET_KINDS)),
            Right("get", resources.CONFIG_MAPS, namespace, names.UNINSTALL),
        ],
        "Deleting the CRDs with the last install": [Right("delete", resources.CRDS, name=crd) for crd in OWN_CRDS],
        "What runs have left": [
            *_may("get update delete", LEASES, namespace, names.LEASE),
            Right("delete", resources.SECRETS, namespace, names.WEBHOOK_SECRET),
            Right("deletecollection", CLEANUP_RUNS, namespace),
        ],
        "What Datasets have left": [
            *(Right("deletecollection", kind, namespace) for kind in (resources.JOBS, PODS)),
            *_may("get delete", LEASES, namespace, names.DATASETS),
            Right("delete", resources.CONFIG_MAPS, namespace, names.DATASETS),
        ],
        "Finding the registry by its marks, if the config names none": [
            Right("list", kind, namespace) for kind in KINDS.values()
        ],
        "Taking read-only revisions out of its history. Their names can't be known beforehand": [
            right for kind in revisions for right in _may("list patch delete", kind, namespace)
        ],
    }


def missing(kube: Kube, account: str, rights: Sequence[Right]) -> list[Right]:
    """Any account may ask about itself. To ask about another takes a right that admins have."""
    user = f"system:serviceaccount:{kube.namespace}:{account}"
    asking = kube.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})["status"]["userInfo"]["username"]
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{kube.namespace}", "system:authenticated"]
    return denied(kube, rights, {} if asking == user else {"user": user, "groups": groups})


def denied(kube: Kube, rights: Sequence[Right], subject: Object) -> list[Right]:
    """An empty `subject` is whoever asks."""
    review = "subject" if subject else "selfsubject"

    def allowed(right: Right) -> bool:
        attributes = right._asdict() | {"group": right.resource.group, "resource": right.resource.plural}
        answer = kube.create(
            f"{_REVIEWS}/{review}accessreviews", {"spec": {"resourceAttributes": attributes, **subject}}
        )
        return bool(answer["status"]["allowed"])

    with ThreadPoolExecutor(8) as pool:
        return [right for right, granted in zip(rights, pool.map(allowed, rights), strict=True) if not granted]
