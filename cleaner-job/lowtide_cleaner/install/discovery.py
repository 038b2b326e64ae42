"""Reading a registry's objects from the cluster, and working out the install from them."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from lowtide import names
from lowtide.errors import ConfigError
from lowtide.kube import Kube, ignoring
from lowtide.profiles import builtin_names, load_profiles
from lowtide.resources import CLAIMS, CONFIG_MAPS, DEPLOYMENTS, SECRETS, SERVICES, Object, Resource
from lowtide_cleaner.cluster.discovery import Discovery
from lowtide_cleaner.install.access import access_parts
from lowtide_cleaner.install.container import Container, Kind, Lookup
from lowtide_cleaner.install.settings import Settings, read_settings
from lowtide_cleaner.install.site import Options, Part, Site
from lowtide_cleaner.install.storage import storage_parts

_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings")


@dataclass(frozen=True)
class RegistryObjects:
    """What the cluster holds."""

    deployment: Object
    services: list[Object]
    lookup: Lookup
    claim: Callable[[str], Object]
    # The built-in profiles of which any kind is served.
    profiles: list[str]
    # The namespace of an earlier install.
    installed_in: str | None = None


def read_cluster(kube: Kube, namespace: str, name: str) -> RegistryObjects:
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

    deployment, served = required(DEPLOYMENTS, name), Discovery(kube)
    profiles = [
        profile.name
        for profile in load_profiles(builtin_names())
        if any(served.version_of(kind.resource) for kind in profile.kinds)
    ]
    services = list(kube.objects(SERVICES, namespace))
    return RegistryObjects(
        deployment, services, lookup, lambda claim: required(CLAIMS, claim), profiles, _installed_in(kube)
    )


def survey(found: RegistryObjects, options: Options) -> Site:
    spec = found.deployment["spec"]
    pod, labels = spec["template"]["spec"], spec["template"]["metadata"]["labels"]
    container = Container.of_registry(pod, found.lookup, options.container)
    settings = read_settings(container, options.registry_config)
    if settings.get("proxy", "remoteurl"):
        raise ConfigError(
            "The registry is a pull-through cache, which expires its own content. Give a registry that takes pushes."
        )
    where = f"Deployment {options.namespace}/{options.deployment}, container {container.spec['name']}"
    parts = [
        Part(("Registry", where), {"workload": f"deployment/{options.deployment}"}),
        Part(("Its config", settings.origin)),
        *storage_parts(container, settings, spec["selector"], found.claim, options),
        *access_parts(container, settings, labels, found.services, options),
    ]
    notes = [_cache_note(container, settings, options)] if settings.cache else []
    if found.installed_in not in (None, options.namespace):
        notes.append(
            f"Lowtide is already installed in the namespace {found.installed_in}. A cluster holds one install, and "
            "applying this one takes that one's rights away, so uninstall it first."
        )
    every_pod = {key: pod[key] for key in ("tolerations", "imagePullSecrets") if pod.get(key)}
    return Site(parts, list(dict.fromkeys(options.profiles)) or found.profiles, every_pod, notes)


def _cache_note(container: Container, settings: Settings, options: Options) -> str:
    effect = "in Redis, so every run is refused" if settings.cache == "redis" else "so each cleanup must restart it"
    return (
        f"The registry caches blob descriptors{' ' if settings.cache == 'redis' else ', '}{effect}. "
        "This turns the cache off (if Helm or an operator owns the Deployment, set the variable there):\n"
        f"  kubectl -n {options.namespace} set env deployment/{options.deployment} -c {container.spec['name']} "
        "REGISTRY_STORAGE_CACHE_BLOBDESCRIPTOR=none"
    )


def _installed_in(kube: Kube) -> str | None:
    # Whoever writes the overlay need not be the one who may apply it.
    with ignoring(403):
        binding = kube.find(_BINDINGS.path(None, names.CRON_JOB)) or {}
        return next((subject.get("namespace") for subject in binding.get("subjects") or []), None)
    return None
