"""Reading from the cluster a registry's objects, and what is installed there already."""

import base64
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from lowtide import names
from lowtide.errors import ConfigError
from lowtide.kube import Kube, ignoring
from lowtide.resources import CLAIMS, CONFIG_MAPS, CRDS, CRON_JOBS, POLICIES, SECRETS, SERVICES, Object, Resource
from lowtide.workload import KINDS, Workload
from lowtide_cleaner.cluster.discovery import Discovery, served_profiles
from lowtide_cleaner.install.container import Kind, Lookup
from lowtide_cleaner.install.site import Options
from lowtide_cleaner.operate.install import read_config

_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings")
# What Flux and Argo CD put on the objects that they would prune.
_TRACKING = {"kustomize.toolkit.fluxcd.io/name", "argocd.argoproj.io/tracking-id", "app.kubernetes.io/instance"}


@dataclass(frozen=True)
class RegistryObjects:
    """What the cluster holds."""

    workload: Object
    services: list[Object]
    lookup: Lookup
    claim: Callable[[str], Object]
    # The built-in profiles of which any kind is served.
    profiles: list[str]
    cron_jobs: list[Object] = field(default_factory=list)


@dataclass
class Installs:
    """As far as this account may see: whoever writes an install need not be the one who may apply it."""

    # The namespace of the install whose cluster-wide objects are named as they are shipped.
    owner_of_shipped_names: str | None = None
    # The registry of an install in this namespace, if it still exists.
    workload: str | None = None
    # Whether a GitOps tool may delete the CRDs, and every policy, once they are no longer among its files.
    crds_may_be_pruned: bool = True


def read_cluster(kube: Kube, options: Options) -> RegistryObjects:
    namespace = options.namespace

    def required(resource: Resource, name: str) -> Object:
        if found := kube.find(resource.path(namespace, name)):
            return found
        raise ConfigError(
            f"There is no {resource.kind} {namespace}/{name}. `kubectl get {resource.plural} -A` lists them; "
            "also check KUBECONFIG and --context."
        )

    @cache
    def lookup(kind: Kind, name: str) -> dict[str, bytes] | None:
        if not (found := kube.find((SECRETS if kind == "Secret" else CONFIG_MAPS).path(namespace, name))):
            return None
        plain, encoded = ({}, found.get("data")) if kind == "Secret" else (found.get("data"), found.get("binaryData"))
        decoded = {key: base64.b64decode(value or "") for key, value in (encoded or {}).items()}
        return decoded | {key: value.encode() for key, value in (plain or {}).items()}

    workload, cron_jobs = required(KINDS[options.kind], options.name), []
    with ignoring(403):
        cron_jobs = list(kube.objects(CRON_JOBS, namespace))
    services, profiles = list(kube.objects(SERVICES, namespace)), served_profiles(Discovery(kube))
    return RegistryObjects(workload, services, lookup, lambda claim: required(CLAIMS, claim), profiles, cron_jobs)


def is_installed(kube: Kube, namespace: str) -> bool:
    with ignoring(403):
        return bool(kube.find(CRON_JOBS.path(namespace, names.CRON_JOB)))
    return False


def read_installs(kube: Kube, cron_jobs: list[Object]) -> Installs:
    found = Installs()
    with ignoring(403):
        subjects = (kube.find(_BINDINGS.path(None, names.CRON_JOB)) or {}).get("subjects") or []
        found.owner_of_shipped_names = next((subject.get("namespace") for subject in subjects), None)
    with ignoring(403):
        meta = (kube.find(CRDS.path(name=str(POLICIES))) or {}).get("metadata") or {}
        marks = {*(meta.get("labels") or ()), *(meta.get("annotations") or ())}
        found.crds_may_be_pruned = bool(marks & _TRACKING) and names.REVISION_ANNOTATION not in marks
    for cron_job in (each for each in cron_jobs if each["metadata"]["name"] == names.CRON_JOB):
        with ignoring(403), suppress(ConfigError):
            if (workload := Workload.of(kube, read_config(kube, cron_job)[0])) and kube.find(workload.path):
                found.workload = f"{workload.resource.kind.lower()}/{workload.name}"
    return found
