"""A real control plane on loopback: etcd and kube-apiserver, with no controllers and no nodes."""

import json
import secrets
from pathlib import Path

import urllib3

from testbed import PROJECT
from testbed.servers.api import Api, ApiError
from testbed.servers.certificates import self_signed
from testbed.servers.processes import Process, free_port, run, wait_for
from testbed.servers.tools import tool

NAMESPACE = "lowtide"
CRDS = PROJECT / "tests/testbed/stand_ins/crds"

# What `reset` puts back. Webhook configurations come first, so that nothing intercepts the rest.
_RESET_KINDS = (
    *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "CustomResourceDefinition"),
    *("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "ServiceAccount", "ConfigMap", "Secret"),
    *("Pod", "PodTemplate", "ReplicationController", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"),
    *("ControllerRevision", "Job", "CronJob", "Service", "EndpointSlice", "PersistentVolumeClaim", "Lease", "Event"),
    *("PodDisruptionBudget", "Node"),
)
# Memory is cheaper here than the time of Go's collector.
_GO = {"GOGC": 400}


class Cluster:
    """`certificate` is the API server's, with its key. `apiserver_flags` go over the defaults."""

    def __init__(self, folder, certificate=None, apiserver_flags=None):
        self.folder = Path(folder)
        self.ca_file, self._key_file = certificate or self_signed(self.folder)
        self._apiserver_flags = apiserver_flags or {}
        self._port, self._etcd_url = free_port(), f"http://127.0.0.1:{free_port()}"
        self.url = f"https://127.0.0.1:{self._port}"
        token = secrets.token_hex(16)
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.kubeconfig = self.write_kubeconfig("admin", token)
        self.api = Api(self.url, self.ca_file, token)
        self._etcd = self._apiserver = None
        self._baseline = {}

    def __enter__(self):
        try:
            self._start_etcd()
            self.start_apiserver()
            wait_for(lambda: self.api.find("Namespace", "default"), "the default namespace")
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        for process in filter(None, [self._apiserver, self._etcd]):
            process.kill()

    def _start_etcd(self):
        peer = f"http://127.0.0.1:{free_port()}"
        flags = {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": self._etcd_url,
            "advertise-client-urls": self._etcd_url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "heartbeat-interval": 20,
            "election-timeout": 100,
            "unsafe-no-fsync": "true",
            # This etcd is too old to be asked for progress. Without it, a watch "from now" on a quiet kind times out.
            "experimental-watch-progress-notify-interval": "1s",
        }
        self._etcd = Process([tool("etcd"), *as_flags(flags)], self.folder / "etcd.log", env=_GO)

    def start_apiserver(self):
        flags = {
            "etcd-servers": self._etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self._port,
            "tls-cert-file": self.ca_file,
            "tls-private-key-file": self._key_file,
            "token-auth-file": self.folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": self.url,
            "service-account-key-file": self._key_file,
            "service-account-signing-key-file": self._key_file,
            "service-cluster-ip-range": "10.96.0.0/24",
            "endpoint-reconciler-type": "none",
            # Without a controller manager, nothing makes default accounts or lifts the finalizers of claims.
            "disable-admission-plugins": "ServiceAccount,StorageObjectInUseProtection",
            "profiling": "false",
            **self._apiserver_flags,
        }
        self._apiserver = Process(
            [tool("kube-apiserver"), *as_flags(flags)], self.folder / "kube-apiserver.log", env=_GO
        )
        self._apiserver.wait_until(self._ready, "kube-apiserver is ready", 120)

    def stop_apiserver(self):
        self._apiserver.kill()

    def restart_apiserver(self):
        self.stop_apiserver()
        self.start_apiserver()

    def _ready(self):
        try:
            return self.api.request("GET", "/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def kubectl(self, *args, input=None, check=True):
        """Runs kubectl as the admin, and returns the completed process."""
        env = {"KUBECONFIG": self.kubeconfig, "KUBECACHEDIR": self.folder / "kubectl-cache"}
        return run(tool("kubectl"), *args, env=env, input=input, check=check)

    def install(self):
        """Applies the shipped manifests and the testbed's CRDs. This is the state that `reset` returns to."""
        self.kubectl("apply", "-k", PROJECT / "manifests")
        self.kubectl("apply", "-f", CRDS)
        self._wait_for_crds()
        self._baseline = {kind: self._stored(kind) for kind in (*_RESET_KINDS, *self._custom_kinds())}

    def kubeconfig_for(self, service_account, namespace=NAMESPACE):
        """A kubeconfig with the rights that the manifests give `lowtide-cleaner` or `lowtide-webhook`."""
        return self.write_kubeconfig(
            f"{namespace}.{service_account}", self.token_for(service_account, namespace), namespace
        )

    def token_for(self, service_account, namespace=NAMESPACE):
        path = self.api.path("ServiceAccount", service_account, namespace) + "/token"
        return self.api.call("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]

    def write_kubeconfig(self, user, token, namespace="default"):
        path = self.folder / f"{user}.kubeconfig"
        server = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "testbed", "cluster": server}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": user, "namespace": namespace}}],
            "current-context": "testbed",
        }
        # By rename, as a process that was just started may be reading the last one.
        draft = path.with_suffix(f".{secrets.token_hex(4)}")
        draft.write_text(json.dumps(config))
        return draft.replace(path)

    def reset(self):
        """Deletes what a test made, and puts back what it changed or deleted. Namespaces stay, emptied."""
        if not self._apiserver.running:
            self.start_apiserver()
        for kind, baseline in self._baseline.items():
            stored = self._stored(kind)
            for path in stored.keys() - baseline.keys():
                self._remove(stored[path])
            for path, original in baseline.items():
                if _version(stored.get(path)) != _version(original):
                    baseline[path] = self._restore(original, stored.get(path))
            if kind == "CustomResourceDefinition" and stored != baseline:
                self._wait_for_crds()

    def _stored(self, kind):
        return {self.api.path(obj): obj for obj in self.api.list(kind) if not _is_apiservers_own(obj)}

    def _remove(self, obj):
        if obj["metadata"].get("finalizers"):
            self.api.patch(obj, {"metadata": {"finalizers": None}})
        self.api.delete(obj)
        if obj["kind"] == "CustomResourceDefinition":
            wait_for(lambda: not self.api.find(obj), "a CRD to go")

    def _restore(self, original, current):
        kept = ("name", "namespace", "labels", "annotations")
        wanted = {key: value for key, value in original.items() if key != "status"}
        wanted["metadata"] = {key: value for key, value in original["metadata"].items() if key in kept}
        if current and "deletionTimestamp" in current["metadata"]:
            wait_for(lambda: not self.api.find(current), "a deletion to finish")
        elif current:
            restored = self.api.replace(wanted | {"metadata": wanted["metadata"] | _version(current)})
            return self.api.put_status(restored, original["status"]) if _status_differs(original, current) else restored
        return self.api.create(wanted)

    def _custom_kinds(self):
        return [crd["spec"]["names"]["kind"] for crd in self.api.list("CustomResourceDefinition")]

    def _wait_for_crds(self):
        def served():
            try:
                kinds = self._custom_kinds()
                return self.api.discover().keys() >= set(kinds) and [self.api.list(kind) for kind in kinds]
            except ApiError:
                return False

        wait_for(served, "the CRDs to be served")


def as_flags(flags):
    return [f"--{name}={value}" for name, value in flags.items()]


def _version(obj):
    return obj and {"resourceVersion": obj["metadata"]["resourceVersion"]}


def _status_differs(original, current):
    return original["kind"] != "CustomResourceDefinition" and original.get("status") != current.get("status")


def _is_apiservers_own(obj):
    return any(entry["manager"] == "kube-apiserver" for entry in obj["metadata"].get("managedFields", [])) and (
        obj["kind"] != "CustomResourceDefinition"
    )
