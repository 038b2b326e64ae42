"""The Jobs and Pods that the controller creates."""

import copy
import math
from collections.abc import Sequence

from lowtide import names
from lowtide.config import DatasetsConfig
from lowtide.datasets.tasks import SECRETS_FOLDER, as_argument
from lowtide.resources import DATASETS, JOBS, Object
from lowtide_webhook.datasets.plan import Start
from lowtide_webhook.datasets.work import KIND_LABEL, Kind

# The runtime provides /dev/null, and it is no folder. So no image can hold this command, and none of its code runs.
_NO_COMMAND = "/dev/null/lowtide-only-pulls"
_RESULT_FILE = "/dev/termination-log"
_USER = 65532


def job_for(start: Start, dataset: Object, template: Object, config: DatasetsConfig, keep: Sequence[str]) -> Object:
    """`template` is the install's. `keep` are the images whose blobs a purge leaves alone."""
    assert start.task
    meta, template = _metadata(start, dataset), copy.deepcopy(template)
    pod, own = template["spec"], template.setdefault("metadata", {})
    writer = {names.WRITER_LABEL: "true"} if start.kind is Kind.COPY else {}
    own["labels"] = (own.get("labels") or {}) | meta["labels"] | writer
    container = pod["containers"][0]
    container["args"] = ["transfer", "--secrets", SECRETS_FOLDER, "--result", _RESULT_FILE, as_argument(start.task)]
    container["args"] += keep
    for folder, secret in start.secrets.items():
        if secret:
            pod["volumes"].append({"name": folder, "secret": {"secretName": secret}})
            mount = {"name": folder, "mountPath": f"{SECRETS_FOLDER}/{folder}", "readOnly": True}
            container["volumeMounts"].append(mount)
    # Retries are the controller's, so a Job has one Pod in its life.
    spec = {"backoffLimit": 0, "activeDeadlineSeconds": math.ceil(config.timeout), "template": template}
    return {"apiVersion": JOBS.api_version, "kind": JOBS.kind, "metadata": meta, "spec": spec}


def pull_pod_for(start: Start, dataset: Object, config: DatasetsConfig) -> Object:
    """It has the kubelet pull each image, and then fails to start. By tag, so that the node has both of its names."""
    container = {
        "command": [_NO_COMMAND],
        "imagePullPolicy": "Always",
        # A full node takes it all the same.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "500m", "memory": "64Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    user = {"runAsNonRoot": True, "runAsUser": _USER, "runAsGroup": _USER}
    spec = {
        "nodeName": start.node,
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"operator": "Exists"}],
        "imagePullSecrets": [{"name": config.pull_secret}] if config.pull_secret else [],
        "securityContext": user | {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{"name": name, "image": image, **container} for name, image in start.images.items()],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": _metadata(start, dataset), "spec": spec}


def _metadata(start: Start, dataset: Object) -> Object:
    owner = {key: dataset["metadata"][key] for key in ("name", "uid")}
    return {
        "name": start.name,
        "labels": {names.DATASET_LABEL: owner["name"], KIND_LABEL: start.kind},
        "annotations": {names.REVISION_ANNOTATION: start.revision},
        "ownerReferences": [owner | {"apiVersion": DATASETS.api_version, "kind": DATASETS.kind, "controller": True}],
    }
