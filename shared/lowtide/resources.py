"""Kinds of Kubernetes objects, and their paths in the API."""

import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from lowtide import names

Object = dict[str, Any]


def applied_spec(obj: Any) -> Any:
    """The spec as it stood in the file that kubectl applied, or None. Blank fields show only there."""
    try:
        return json.loads(obj["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"])["spec"]
    except (LookupError, TypeError, ValueError, RecursionError):
        return None


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    def path(self, namespace: str | None = None, name: str | None = None, subresource: str | None = None) -> str:
        parts = ["namespaces", namespace] if namespace else []
        parts += [part for part in (self.plural, name, subresource) if part]
        prefix = "apis" if self.group else "api"
        return f"/{prefix}/{self.api_version}/" + "/".join(quote(part, safe="") for part in parts)

    def path_of(self, obj: Object, subresource: str | None = None) -> str:
        return self.path(obj["metadata"].get("namespace"), obj["metadata"]["name"], subresource)

    def describe(self, obj: Object) -> str:
        """Such as `VirtualDisk team-a/root`."""
        meta = obj["metadata"]
        return f"{self.kind} " + "/".join(part for part in (meta.get("namespace"), meta.get("name")) if part)

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


PODS = Resource("v1", "Pod", "pods")
POD_TEMPLATES = Resource("v1", "PodTemplate", "podtemplates")
NODES = Resource("v1", "Node", "nodes")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
SECRETS = Resource("v1", "Secret", "secrets")
SERVICES = Resource("v1", "Service", "services")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
EVENTS = Resource("v1", "Event", "events")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")
CONTROLLER_REVISIONS = Resource("apps/v1", "ControllerRevision", "controllerrevisions")
JOBS = Resource("batch/v1", "Job", "jobs")
CRON_JOBS = Resource("batch/v1", "CronJob", "cronjobs")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
MUTATING = Resource("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
VALIDATING = Resource(MUTATING.api_version, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations")
CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
CLEANUP_RUNS = Resource(names.API_VERSION, "CleanupRun", "cleanupruns")
POLICIES = Resource(names.API_VERSION, "ImageLifecyclePolicy", "imagelifecyclepolicies")
DATASETS = Resource(names.API_VERSION, "Dataset", "datasets")
DATA_POLICIES = Resource(names.API_VERSION, "DataLifecyclePolicy", "datalifecyclepolicies")
# The webhook applies the CRDs of the first two, and the Dataset controller those of the others.
CLEANUP_KINDS, DATASET_KINDS = (CLEANUP_RUNS, POLICIES), (DATASETS, DATA_POLICIES)

CORE_WORKLOADS = (
    PODS,
    DEPLOYMENTS,
    REPLICA_SETS,
    STATEFUL_SETS,
    Resource("apps/v1", "DaemonSet", "daemonsets"),
    CONTROLLER_REVISIONS,
    JOBS,
    CRON_JOBS,
    Resource("v1", "ReplicationController", "replicationcontrollers"),
    POD_TEMPLATES,
)
