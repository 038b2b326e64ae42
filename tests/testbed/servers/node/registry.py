"""A registry as an admin would run it on the node: with the in-memory cache, on a local volume."""

import os
from pathlib import Path

import urllib3
import yaml

from testbed.builders import objects
from testbed.builders.objects import build
from testbed.servers.node import container_images
from testbed.servers.processes import run, wait_for
from testbed.servers.tools import tool

NAMESPACE, NAME, PORT = "images", "registry", 5000
# Not the user of Lowtide's images, so the cleaner can write only if `lowtide init` found this one.
USER = 1234

_ON_ONE_NODE = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
_CONFIG = {
    "version": "0.1",
    "log": {"level": "warn"},
    "storage": {"filesystem": {"rootdirectory": "/var/lib/registry"}, "cache": {"blobdescriptor": "inmemory"}},
    "http": {"addr": f":{PORT}", "secret": "testbed"},
}


def restricted(pod_spec):
    """The Pod's spec, with what Pod Security `restricted` asks for."""
    own = {"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}}
    user = {"runAsNonRoot": True, "runAsUser": USER, "runAsGroup": USER, "seccompProfile": {"type": "RuntimeDefault"}}
    return pod_spec | {"securityContext": user, "containers": [container | own for container in pod_spec["containers"]]}


class DeployedRegistry:
    """Serves `testbed.builders.images` as a `Registry` does, through its Service."""

    def __init__(self, node, root, namespace=NAMESPACE, kind="Deployment"):
        self._api, self.root, self.namespace, self.kind = node.api, Path(root), namespace, kind
        os.chown(self.root, USER, USER)
        labelled = build("v1", "Namespace", namespace).labelled({"pod-security.kubernetes.io/enforce": "restricted"})
        config = build("v1", "ConfigMap", NAME, namespace, data={"config.yml": yaml.safe_dump(_CONFIG)})
        service = build("v1", "Service", NAME, namespace, spec={"selector": {"app": NAME}, "ports": [{"port": PORT}]})
        for obj in (labelled, config, service, _volume(node, self.root, namespace), *_workload(namespace, kind)):
            self._api.create(obj)
        self.host = f"{self._api.get(service)['spec']['clusterIP']}:{PORT}"
        self.url = f"http://{self.host}"
        node.pull_over_http(self.host)

    @property
    def workload(self):
        return self._api.get(self.kind, NAME, self.namespace)

    @property
    def pods(self):
        return [pod for pod in self._api.list("Pod", self.namespace) if pod["metadata"]["labels"].get("app") == NAME]

    def wait_until(self, *, writable, timeout=120):
        """Waits until one Pod is left, of the newest template, and it takes or refuses an upload."""

        def reached():
            workload = self.workload
            status = workload["status"]
            rolled_out = status.get("observedGeneration") == workload["metadata"]["generation"]
            rolled_out &= status.get("updatedReplicas") == status.get("readyReplicas") == len(self.pods) == 1
            return rolled_out and self._upload_status() == (202 if writable else 405)

        wait_for(reached, f"the registry to be {'writable' if writable else 'read-only'}", timeout)

    def _upload_status(self):
        try:
            return self.request("POST", "/v2/probe/blobs/uploads/", timeout=2).status
        except urllib3.exceptions.HTTPError:
            return None

    def request(self, method, path, body=None, headers=None, timeout=30):
        # A new connection each time, as the Pod behind the Service changes. The node may still route a source port
        # that was used lately to the old Pod, so a connection that gets no answer is tried again from another.
        retries = urllib3.Retry(total=None, connect=3, read=False, other=0, redirect=False)
        with urllib3.PoolManager(timeout=urllib3.Timeout(connect=2, read=timeout), retries=retries) as http:
            return http.request(method, self.url + path.removeprefix(self.url), body=body, headers=headers)

    def crane(self, *args):
        return run(tool("crane"), "--insecure", *args, env={"DOCKER_CONFIG": self.root.parent})


def _volume(node, root, namespace):
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]}]}
    volume = {"capacity": {"storage": "1Gi"}, "local": {"path": str(root)}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [here]}}
    return build("v1", "PersistentVolume", f"{namespace}-{NAME}", spec=_ON_ONE_NODE | volume)


def _workload(namespace, kind):
    """A StatefulSet has its claim from a template, and as some do, it can't start on a full disk."""
    claim = _ON_ONE_NODE | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": f"{namespace}-{NAME}"}
    container = {
        "name": NAME,
        "image": container_images.REGISTRY,
        "ports": [{"containerPort": PORT}],
        "readinessProbe": {"httpGet": {"path": "/", "port": PORT}, "periodSeconds": 1, "timeoutSeconds": 5},
        "volumeMounts": [
            {"name": "config", "mountPath": "/etc/docker/registry"},
            {"name": "data", "mountPath": "/var/lib/registry"},
        ],
    }
    volumes = [
        {"name": "config", "configMap": {"name": NAME}},
        {"name": "data", "persistentVolumeClaim": {"claimName": NAME}},
    ]
    spec, more = {}, [build("v1", "PersistentVolumeClaim", NAME, namespace, spec=claim)]
    if kind == "StatefulSet":
        spec, more = {"volumeClaimTemplates": [{"metadata": {"name": volumes.pop()["name"]}, "spec": claim}]}, []
        start = "echo >/var/lib/registry/docker/started && exec registry serve /etc/docker/registry/config.yml"
        container["command"] = ["sh", "-c", f"mkdir -p /var/lib/registry/docker && {start}"]
    spec["template"] = {"spec": restricted({"containers": [container], "volumes": volumes})}
    return [objects.workload(kind, NAME, namespace=namespace).with_(spec=spec), *more]
