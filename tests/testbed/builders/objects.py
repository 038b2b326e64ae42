"""Builders of Kubernetes objects, so that a test reads as its scenario.

A builder is the object itself, a dict: `cluster.api.create(virtual_disk("a", source="HTTP").provisioning())`.
"""

import copy

DECKHOUSE = "virtualization.deckhouse.io/v1alpha2"
WRITER_LABEL = "lowtide.dev/writer"
IMPORTER_LABELS = {"app": "dvcr-data-importer"}
GATE = "lowtide.dev/maintenance"
POSTPONED = "lowtide.dev/postponed"
SOME_IMAGE = "registry.invalid/pause:1"


def merged(base, changes):
    """A deep copy of `base`, with `changes` merged in."""
    result = copy.deepcopy(dict(base))
    for key, value in changes.items():
        both_maps = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_maps else value
    return result


class Builder(dict):
    def with_(self, **fields):
        """A copy with these top-level fields merged in."""
        return type(self)(merged(self, fields))

    def labelled(self, labels):
        return self.with_(metadata={"labels": labels})

    def annotated(self, annotations):
        return self.with_(metadata={"annotations": annotations})

    def owned_by(self, owner):
        """`owner` is a stored object, with a UID."""
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
        reference |= {"name": owner["metadata"]["name"], "uid": uid(owner)}
        return self.with_(metadata={"ownerReferences": [reference]})


class Pod(Builder):
    def writer(self):
        return self.labelled({WRITER_LABEL: "true"})

    def gated(self, *gates):
        return self.with_(spec={"schedulingGates": [{"name": name} for name in gates or [GATE]]})

    def on_node(self, node="node-1"):
        return self.with_(spec={"nodeName": node})

    def running(self):
        return self.on_node().with_(status={"phase": "Running"})

    def succeeded(self):
        return self.on_node().with_(status={"phase": "Succeeded"})


class Provisioned(Builder):
    """A Deckhouse image or disk."""

    def in_state(self, phase, reason, message=""):
        ready = {"type": "Ready", "status": str(reason == "Ready"), "reason": reason, "message": message}
        ready["lastTransitionTime"] = "2025-01-01T00:00:00Z"
        return self.with_(status={"phase": phase, "conditions": [ready]})

    def provisioning(self):
        return self.in_state("Provisioning", "Provisioning")

    def waiting_for_upload(self):
        return self.in_state("WaitForUserUpload", "WaitForUserUpload")

    def failed(self):
        return self.in_state("Failed", "ProvisioningFailed")

    def ready(self, registry_url=None):
        built = self.in_state("Ready", "Ready")
        return built.with_(status={"target": {"registryURL": registry_url}}) if registry_url else built

    def on_claim(self):
        """Its data is where a `storage` of PersistentVolumeClaim puts it."""
        return self.with_(status={"target": {"persistentVolumeClaimName": f"vi-{self['metadata']['name']}"}})


def build(api_version, kind, name, namespace=None, builder=Builder, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return builder(apiVersion=api_version, kind=kind, metadata=metadata, **fields)


def _pod_spec(image):
    return {"containers": [{"name": "main", "image": image}]}


def pod(name, image=SOME_IMAGE, namespace="default"):
    return build("v1", "Pod", name, namespace, Pod, spec=_pod_spec(image))


def importer_pod(owner, name=None):
    """The writer Pod that Deckhouse makes for a stored image or disk."""
    namespace = owner["metadata"].get("namespace", "d8-virtualization")
    return pod(name or f"importer-{uid(owner)}", namespace=namespace).labelled(IMPORTER_LABELS).owned_by(owner)


WORKLOAD_KINDS = {
    **dict.fromkeys(["Pod", "PodTemplate", "ReplicationController"], "v1"),
    **dict.fromkeys(["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ControllerRevision"], "apps/v1"),
    **dict.fromkeys(["Job", "CronJob"], "batch/v1"),
}


def workload(kind, name, image=SOME_IMAGE, namespace="default"):
    """The smallest valid object of one of `WORKLOAD_KINDS` that names the image."""
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": _pod_spec(image)}
    job_spec = {"template": merged(template, {"spec": {"restartPolicy": "Never"}})}
    fields = {
        "Pod": {"spec": template["spec"]},
        "PodTemplate": {"template": template},
        "ReplicationController": {"spec": {"selector": labels, "template": template}},
        "ControllerRevision": {"revision": 1, "data": {"spec": {"template": template}}},
        "Job": {"spec": job_spec},
        "CronJob": {"spec": {"schedule": "0 3 * * *", "jobTemplate": {"spec": job_spec}}},
    }.get(kind, {"spec": {"selector": {"matchLabels": labels}, "template": template}})
    return build(WORKLOAD_KINDS[kind], kind, name, namespace, **fields)


def deployment(name, image=SOME_IMAGE, namespace="default"):
    return workload("Deployment", name, image, namespace)


def cron_job(name, image=SOME_IMAGE, namespace="default"):
    return workload("CronJob", name, image, namespace)


def secret(name, namespace="default"):
    return build("v1", "Secret", name, namespace)


def _data_source(name, source):
    details = {
        "HTTP": {"http": {"url": f"https://images.invalid/{name}.qcow2"}},
        "ContainerImage": {"containerImage": {"image": f"registry.invalid/disks/{name}:1"}},
        "ObjectRef": {"objectRef": {"kind": "VirtualDisk", "name": "original"}},
        "Upload": {},
    }
    return {"dataSource": {"type": source, **details[source]}} if source else {}


def cluster_virtual_image(name, source="HTTP"):
    return build(DECKHOUSE, "ClusterVirtualImage", name, None, Provisioned, spec=_data_source(name, source))


def virtual_image(name, source="HTTP", namespace="default", storage="ContainerRegistry"):
    spec = {"storage": storage, **_data_source(name, source)}
    return build(DECKHOUSE, "VirtualImage", name, namespace, Provisioned, spec=spec)


def virtual_disk(name, source="HTTP", namespace="default"):
    """`source` is HTTP, ContainerImage, Upload, ObjectRef, or None for a blank disk."""
    return build(DECKHOUSE, "VirtualDisk", name, namespace, Provisioned, spec=_data_source(name, source))


# Reading stored objects


def uid(obj):
    return obj["metadata"]["uid"]


def image_of(obj):
    """Where Deckhouse stores the image of a stored object, as `repo:tag`."""
    prefix = {"ClusterVirtualImage": "cvi", "VirtualImage": "vi", "VirtualDisk": "vd"}[obj["kind"]]
    metadata = obj["metadata"]
    return "/".join(filter(None, [prefix, metadata.get("namespace"), metadata["name"]])) + f":{uid(obj)}"


def condition(obj, type="Ready"):
    """The condition, or an empty dict."""
    return next((c for c in obj.get("status", {}).get("conditions", []) if c["type"] == type), {})


def gates(obj):
    return [gate["name"] for gate in obj["spec"].get("schedulingGates", [])]


def is_annotated(obj):
    return POSTPONED in obj["metadata"].get("annotations", {})


def is_postponed(obj):
    return condition(obj).get("reason") == "ProvisioningPostponed"


def is_ready(obj):
    return condition(obj).get("status") == "True"
