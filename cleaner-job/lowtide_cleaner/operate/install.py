"""Finding the install and its config from a workstation."""

import tempfile
from pathlib import Path

from lowtide import documents, names
from lowtide.config import Config
from lowtide.errors import ConfigError
from lowtide.kube import Kube, ignoring
from lowtide.profiles import Profile, load_profiles
from lowtide.resources import CONFIG_MAPS, CRON_JOBS, Object, Resource

# Starts the holder's name on the Lease of a window that no run holds.
BY_HAND = "by-hand/"
_CONTAINER, _VOLUME, _KEY = "cleaner", "config", "config.yaml"


class NotInstalled(ConfigError):
    pass


class MayNotLook(ConfigError):
    pass


def named(kube: Kube, resource: Resource, name: str) -> list[Object]:
    """In all namespaces if this account may look there, else in its own. By a list, which the cleaner may do too."""
    query = {"fieldSelector": f"metadata.name={name}"}
    with ignoring(403):
        return list(kube.objects(resource, **query))
    return list(kube.objects(resource, kube.namespace, **query))


def the_one(kube: Kube, resource: Resource, name: str, everywhere: bool) -> Object:
    """The one in `kube`'s namespace, else the only one."""
    listed = None
    for namespace in [None, kube.namespace] if everywhere else [kube.namespace]:
        with ignoring(403):
            listed = list(kube.objects(resource, namespace, fieldSelector=f"metadata.name={name}"))
            break
    if listed is None or (not listed and everywhere and namespace):
        where = "in all namespaces" if everywhere else f"in the namespace {kube.namespace}"
        fix = "Name its namespace with -n, and ask" if everywhere else "Ask"
        raise MayNotLook(
            f"This account may not list {resource.plural} {where}, so it can't tell whether Lowtide is installed. "
            f"{fix} an admin for the Role lowtide-viewer there."
        )
    found = {obj["metadata"]["namespace"]: obj for obj in listed}
    if kube.namespace in found:
        return found[kube.namespace]
    if len(found) > 1:
        raise ConfigError(f"Lowtide is installed in the namespaces {', '.join(sorted(found))}. Choose one with -n.")
    if not found:
        where = f"at {kube.host}" if everywhere else f"in the namespace {kube.namespace}"
        raise NotInstalled(
            f"Lowtide is not installed {where}: found no {resource.kind} {name}. "
            "Check --context and -n, or install it with `lowtide init`."
        )
    return found.popitem()[1]


def check_namespace(kube: Kube) -> None:
    """From any other namespace, the install's policies and its Lease would go unseen."""
    with ignoring(403):
        found = sorted(job["metadata"]["namespace"] for job in named(kube, CRON_JOBS, names.CRON_JOB))
        if found and kube.namespace not in found:
            where = f"Lowtide is installed in the namespace {' and '.join(found)}, and not in {kube.namespace}"
            raise ConfigError(f"{where}. Give the install's namespace by -n, or as `namespace` in the config.")


def pod_spec(cron_job: Object) -> Object:
    spec: Object = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    return spec


def cleaner_container(spec: Object) -> Object:
    for container in spec["containers"]:
        if container["name"] == _CONTAINER:
            return container  # type: ignore[no-any-return]
    raise ConfigError(f"The CronJob {names.CRON_JOB} has no container `{_CONTAINER}`. Apply the install again.")


def read_config(kube: Kube, cron_job: Object) -> tuple[Config, list[Profile]]:
    """The paths in it are the Pod's, and mean nothing on this machine."""
    volumes = {volume["name"]: volume for volume in pod_spec(cron_job).get("volumes") or []}
    if not (name := volumes.get(_VOLUME, {}).get("configMap", {}).get("name")):
        raise ConfigError(f"The CronJob {names.CRON_JOB} has no ConfigMap volume `{_VOLUME}`. Give --config.")
    source = f"the ConfigMap {kube.namespace}/{name}"
    files = (kube.find(CONFIG_MAPS.path(kube.namespace, name)) or {}).get("data") or {}
    with tempfile.TemporaryDirectory() as folder:

        def unpack(key: str) -> Path:
            if key not in files:
                raise ConfigError(f"Found no {key} in {source}. Apply the install again, or give --config.")
            (path := Path(folder, key)).write_text(files[key], encoding="utf-8")
            return path

        try:
            config = documents.load(Config, unpack(_KEY))
            entries = [str(unpack(Path(entry).name)) if "/" in entry else entry for entry in config.profiles]
            return config, load_profiles(entries)
        except ConfigError as error:
            raise ConfigError(str(error).replace(f"{folder}/", f"In {source}, ")) from None
