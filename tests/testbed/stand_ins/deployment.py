"""A stand-in for a workload's controller and the kubelet, whose one Pod is the testbed's real registry."""

import threading

from testbed.builders.objects import pod, workload
from testbed.servers.cluster import NAMESPACE
from testbed.servers.processes import wait_for

LABELS = {"app": "registry"}


def pod_on_the_volume(name):
    """One that Pod Security `restricted` admits."""
    built = pod(name, namespace=NAMESPACE)
    context = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "runAsNonRoot": True}
    built["spec"]["containers"][0]["securityContext"] = context | {"seccompProfile": {"type": "RuntimeDefault"}}
    return built.with_(spec={"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]})


class RegistryDeployment:
    """Each new Pod template restarts the registry. The attributes are faults that a test may set."""

    def __init__(self, cluster, registry, kind="Deployment"):
        self._kind = kind
        self._api, self._registry = cluster.api, registry
        self.node, self.becomes_ready, self.keeps_cache, self.obeys = "node-1", True, False, True
        # Whether each new Pod was read-only.
        self.rollouts = []
        self.stops = 0
        self._stuck = []
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._stored = self._api.create(workload(self._kind, "registry", namespace=NAMESPACE))
        self._serving = self._seen = self._stored["spec"]["template"]
        self._pod = self._new_pod()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def get(self):
        return self._api.get(self._stored)

    def assert_as_found(self):
        wait_for(lambda: self.get()["spec"] == self._stored["spec"] and not self._registry.env, "the old template")
        assert not self.get()["metadata"].get("annotations")

    def _run(self):
        while not self._stopped.wait(0.05):
            current = self.get()
            template = current["spec"]["template"]
            if bool(current["spec"]["replicas"]) != bool(self._pod):
                self._scale()
            if template not in (self._seen, self._serving):
                self._roll(template)
            self._seen = template
            if template == self._serving:
                if self._stuck:
                    self._api.delete(self._stuck.pop())
                counts = dict.fromkeys(["replicas", "updatedReplicas", "readyReplicas"], 1)
                status = counts | {"observedGeneration": current["metadata"]["generation"]}
                if not status.items() <= current["status"].items():
                    self._api.patch(current, {"status": status}, subresource="status")

    def _scale(self):
        self.stops += bool(self._pod)
        if self._pod:
            self._registry.stop()
            self._api.delete(self._pod)
        elif self.becomes_ready:
            self._registry.restart()
        self._pod = None if self._pod else self._new_pod()

    def _roll(self, template):
        env = {entry["name"]: entry["value"] for entry in template["spec"]["containers"][0].get("env", [])}
        self.rollouts.append("REGISTRY_STORAGE_MAINTENANCE_READONLY" in env)
        new = self._new_pod()
        if self.becomes_ready:
            if not self.keeps_cache:
                self._registry.restart(env=env if self.obeys else {})
            self._api.delete(self._pod)
            self._pod, self._serving = new, template
        else:
            self._stuck.append(new)

    def _new_pod(self):
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "registry-1", "uid": "1"}}
        owner = self._stored if self._kind == "StatefulSet" else owner
        built = pod_on_the_volume(f"registry-{len(self.rollouts)}").labelled(LABELS).owned_by(owner)
        return self._api.create(built.on_node(self.node))
