"""Datasets as an admin meets them: in `status`, in `doctor` and in `uninstall`."""

from lowtide import names, patches
from lowtide.config import DatasetsConfig
from lowtide.datasets.status import Phase, Status
from lowtide.errors import LowtideError
from lowtide.kube import Kube, ignoring
from lowtide.resources import CONFIG_MAPS, DATASETS, DEPLOYMENTS, JOBS, LEASES, POD_TEMPLATES, PODS, SECRETS, Object
from lowtide.units import first_few, format_count
from lowtide.window import Window


def summary(dataset: Object) -> Object:
    status = Status.of(dataset)
    return {
        "name": dataset["metadata"]["name"],
        "phase": status.phase or Phase.PENDING,
        "sources": status.sources_ready,
        "nodes": status.nodes_ready,
        "bytes": status.served_bytes,
        "message": status.problem or "The controller has not seen it.",
    }


def listed(kube: Kube) -> list[Object]:
    with ignoring(404):
        return list(kube.objects(DATASETS, kube.namespace))
    return []


def check_absent(kube: Kube) -> str:
    if found := [dataset["metadata"]["name"] for dataset in listed(kube)]:
        raise LowtideError(
            f"Nothing looks after the Dataset {first_few(found)}, as the config has no `datasets` section. "
            "Run `lowtide init --datasets`, and apply."
        )
    return "They are not installed. `lowtide init --datasets` adds them."


def check_installed(kube: Kube, config: DatasetsConfig) -> str:
    namespace = kube.namespace
    for resource in DEPLOYMENTS, POD_TEMPLATES:
        if not list(kube.objects(resource, namespace, fieldSelector=f"metadata.name={names.DATASETS}")):
            raise LowtideError(f"The {resource.kind} {names.DATASETS} is missing. Run `lowtide init` again, and apply.")
    if not Window.of(kube.find(LEASES.path(namespace, names.DATASETS))).is_held(kube.now()):
        raise LowtideError(f"No controller leads. See `kubectl -n {namespace} logs deployment/{names.DATASETS}`.")
    secrets = {
        "pullSecret": config.pull_secret,
        "dragonfly.tokenSecret": config.dragonfly and config.dragonfly.token_secret,
    }
    for key, name in secrets.items():
        if name and not kube.find(SECRETS.path(namespace, name)):
            raise LowtideError(f"The Secret {namespace}/{name} of datasets.{key} does not exist. Create it.")
    found = listed(kube)
    if failing := [summary(each) for each in found if Status.of(each).is_failing]:
        told = first_few([each["name"] for each in failing])
        raise LowtideError(f"Failing: {told}. In {failing[0]['name']}: {failing[0]['message']}")
    return f"The controller is at work on {format_count(len(found), 'Dataset')}, and none is failing."


def release(kube: Kube) -> str:
    """Takes off the finalizers, and stops what was at work. Their data stays in the registry."""
    count = 0
    for dataset in listed(kube):
        finalizers = dataset["metadata"].get("finalizers") or []
        if names.DATASET_FINALIZER in finalizers:
            path = f"/metadata/finalizers/{finalizers.index(names.DATASET_FINALIZER)}"
            patch = patches.remove(path, names.DATASET_FINALIZER)
            with ignoring(404):
                kube.patch(DATASETS.path_of(dataset), patch, fieldManager=names.FIELD_MANAGER)
                count += 1
    kube.delete(CONFIG_MAPS.path(kube.namespace, names.DATASETS))
    # Only where a controller has led can there be any.
    if kube.find(lease := LEASES.path(kube.namespace, names.DATASETS)):
        for resource in JOBS, PODS:
            options = {"propagationPolicy": "Background"}
            kube.request("DELETE", resource.path(kube.namespace), options, labelSelector=names.DATASET_LABEL)
        kube.delete(lease)
    if not count:
        return "No Dataset has Lowtide's finalizer."
    return f"Took the finalizer off {format_count(count, 'Dataset')}, whose data stays."
