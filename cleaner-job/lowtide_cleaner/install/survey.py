"""Working out the install from a registry's objects."""

from collections.abc import Iterator

from lowtide.errors import ConfigError
from lowtide.resources import Object
from lowtide.workload import KINDS
from lowtide_cleaner.install.access import access_parts
from lowtide_cleaner.install.cache import cache_parts
from lowtide_cleaner.install.container import Container
from lowtide_cleaner.install.discovery import RegistryObjects
from lowtide_cleaner.install.proxy import proxy_parts
from lowtide_cleaner.install.settings import read_settings
from lowtide_cleaner.install.site import Options, Part, Site
from lowtide_cleaner.install.storage import storage_parts
from lowtide_cleaner.operate.install import pod_spec


def survey(found: RegistryObjects, options: Options) -> Site:
    spec = found.workload["spec"]
    pod, labels = _pod_of(found.workload), spec["template"]["metadata"]["labels"]
    container = Container.of_registry(pod, found.lookup, options.container)
    settings = read_settings(container, options.registry_config)
    if settings.get("proxy", "remoteurl"):
        raise ConfigError(
            "The registry is a pull-through cache, which expires its own content. Give a registry that takes pushes."
        )
    where = f"{KINDS[options.kind].kind} {options.namespace}/{options.name}, container {container.spec['name']}"
    notes = list(_other_collectors(found.cron_jobs, options))
    storage = storage_parts(container, settings, spec["selector"], found.claim, options)
    access, proxy = access_parts(container, settings, labels, found.services, options), proxy_parts(container, notes)
    parts = [
        Part(("Registry", where), {"workload": options.workload}),
        Part(("Its config", settings.origin)),
        *storage,
        *access,
        *cache_parts(container, settings, options, notes),
        *proxy,
    ]
    secrets = [*(entry["name"] for entry in pod.get("imagePullSecrets") or []), *options.image_pull_secrets]
    fields = {"tolerations": pod.get("tolerations"), "imagePullSecrets": [{"name": n} for n in dict.fromkeys(secrets)]}
    every_pod = {key: value for key, value in fields.items() if value}
    return Site(parts, list(dict.fromkeys(options.profiles)) or found.profiles, every_pod, notes, access + proxy)


def _pod_of(workload: Object) -> Object:
    """With the volumes that a StatefulSet adds. Among several replicas, each has its own."""
    spec, name = workload["spec"], workload["metadata"]["name"]
    pod, first = spec["template"]["spec"], (spec.get("ordinals") or {}).get("start", 0)
    volumes = {volume["name"]: volume for volume in pod.get("volumes") or []}
    for claim in (template["metadata"]["name"] for template in spec.get("volumeClaimTemplates") or []):
        source = {"persistentVolumeClaim": {"claimName": f"{claim}-{name}-{first}"}}
        volumes[claim] = {"name": claim, **({"per-replica": {}} if spec.get("replicas", 1) > 1 else source)}
    return dict(pod, volumes=list(volumes.values()))


def _other_collectors(cron_jobs: list[Object], options: Options) -> Iterator[str]:
    for cron_job in (each for each in cron_jobs if not each["spec"].get("suspend")):
        containers, name = pod_spec(cron_job)["containers"], cron_job["metadata"]["name"]
        words = [word for each in containers for word in (*(each.get("command") or ()), *(each.get("args") or ()))]
        if "garbage-collect" in " ".join(words):
            yield (
                f"Warning: the CronJob {name} runs the registry's own collector, which breaks images that are being "
                "pushed, and knows nothing of Lowtide's runs. Turn it off: in the registry's Helm chart set "
                "garbageCollect.enabled=false, or else run\n"
                f"""  kubectl -n {options.namespace} patch cronjob {name} -p '{{"spec":{{"suspend":true}}}}'"""
            )
