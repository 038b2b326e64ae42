"""A registry as an admin would run it on the node: a Deployment with the in-memory cache, on a local volume."""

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

    def __init__(self, node, root):
        self._api, self.root = node.api, Path(root)
        os.chown(self.root, USER, USER)
        namespace = build("v1", "Namespace", NAMESPACE).labelled({"pod-security.kubernetes.io/enforce": "restricted"})
        config = build("v1", "ConfigMap", NAME, NAMESPACE, data={"config.yml": yaml.safe_dump(_CONFIG)})
        service = build("v1", "Service", NAME, NAMESPACE, spec={"selector": {"app": NAME}, "ports": [{"port": PORT}]})
        for obj in (namespace, config, service, *_volume(node, self.root), _deployment()):
            self._api.create(obj)
        self.host = f"{self._api.get(service)['spec']['clusterIP']}:{PORT}"
        self.url = f"http://{self.host}"
        node.pull_over_http(self.host)

    @property
    def deployment(self):
        return self._api.get("Deployment", NAME, NAMESPACE)

    @property
    def pods(self):
        return [pod for pod in self._api.list("Pod", NAMESPACE) if pod["metadata"]["labels"].get("app") == NAME]

    def wait_until(self, *, writable, timeout=120):
        """Waits until one Pod is left, of the newest template, and it takes or refuses an upload."""

        def reached():
            deployment = self.deployment
            status = deployment["status"]
            rolled_out = status.get("observedGeneration") == deployment["metadata"]["generation"]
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


def _volume(node, root):
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]}]}
    volume = {"capacity": {"storage": "1Gi"}, "local": {"path": str(root)}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [here]}}
    claim = {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": NAME}
    return (
        build("v1", "PersistentVolume", NAME, spec=common | volume),
        build("v1", "PersistentVolumeClaim", NAME, NAMESPACE, spec=common | claim),
    )


def _deployment():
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
    pod_spec = restricted({"containers": [container], "volumes": volumes})
    return objects.deployment(NAME, namespace=NAMESPACE).with_(spec={"template": {"spec": pod_spec}})
