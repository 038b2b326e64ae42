"""A real cluster of one node, which runs Pods. It starts only inside `testbed.servers.node.sandbox`."""

import json
import socket
from pathlib import Path

from testbed.builders import objects
from testbed.servers.cluster import Cluster, as_flags
from testbed.servers.node import container_images
from testbed.servers.node.sandbox import ADDRESS, BRIDGE, HOST_NAME, POD_RANGE, SERVICE_RANGE, STATE, runtime_root
from testbed.servers.processes import Process, run
from testbed.servers.tools import tool

_API_SERVICE = "10.96.0.1"
_SOCKET = STATE / "containerd.sock"
_APISERVER_FLAGS = {
    "bind-address": "0.0.0.0",
    "advertise-address": ADDRESS,
    "service-cluster-ip-range": SERVICE_RANGE,
    "endpoint-reconciler-type": "lease",
    "disable-admission-plugins": "",
    "kubelet-preferred-address-types": "InternalIP",
}
_CONTAINERD = """
version = 2
root = "{state}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "{socket}"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "{runtime}/usr/lib/cni", conf_dir = "{folder}/cni"}}
registry.config_path = "{folder}/registries"
"""
_NETWORK = {
    "cniVersion": "0.4.0",
    "name": BRIDGE,
    "type": "bridge",
    "bridge": BRIDGE,
    "hairpinMode": True,
    "ipam": {"type": "host-local", "subnet": POD_RANGE, "gateway": ADDRESS, "routes": [{"dst": "0.0.0.0/0"}]},
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{_SOCKET}",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "failCgroupV1": False,
    "failSwapOn": False,
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "100Mi"},
    "localStorageCapacityIsolation": False,
    "volumePluginDir": str(STATE / "volume-plugins"),
}
_COREFILE = """
.:53 {{
  bind {address}
  errors
  kubernetes cluster.local {{
    kubeconfig {kubeconfig} testbed
  }}
}}
"""


class Node(Cluster):
    name = HOST_NAME

    def __init__(self, folder):
        if socket.gethostname() != HOST_NAME:
            raise RuntimeError("A node would change this machine. Start it with `make e2e`, which gives it a sandbox.")
        super().__init__(folder, _certificate(Path(folder)), _APISERVER_FLAGS)
        self._daemons = []

    def __enter__(self):
        super().__enter__()
        try:
            self._start_controllers()
            self._start_containerd()
            kubelet = self._start_kubelet()
            self._start_networking()
            kubelet.wait_until(self._takes_pods, "the node takes Pods", 120)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        """Containers go on until the sandbox ends."""
        for daemon in self._daemons:
            daemon.kill()
        super().stop()

    def kill(self, pod):
        """SIGKILL for a Pod's containers, with no warning and no word to the API server."""
        for container in self.api.get(pod)["status"]["containerStatuses"]:
            self._ctr("tasks", "kill", "--all", "--signal=SIGKILL", container["containerID"].partition("://")[2])

    def evict_image(self, repository):
        """As the kubelet does when its disk fills: under all its names, one of which is its ID."""
        rows = [line.split() for line in self._ctr("images", "ls").stdout.splitlines()[1:]]
        digests = {row[2] for row in rows if row[0].startswith(repository)}
        self._ctr("images", "rm", "--sync", *(row[0] for row in rows if row[2] in digests))

    def holds_image(self, name):
        return name in self._ctr("images", "ls", "--quiet").stdout.split()

    def pull_over_http(self, host):
        self._write(f"registries/{host}/hosts.toml", f'server = "http://{host}"\n[host."http://{host}"]\n')

    def _start(self, program, flags):
        self._daemons.append(Process([program, *as_flags(flags)], self.folder / f"{Path(program).name}.log"))
        return self._daemons[-1]

    def _write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def _ctr(self, *args, check=True):
        return run("ctr", "--address", _SOCKET, "--namespace=k8s.io", *args, check=check, timeout=300)

    def _start_controllers(self):
        common = {"kubeconfig": self.kubeconfig, "leader-elect": "false", "secure-port": 0}
        own = {"root-ca-file": self.ca_file, "flex-volume-plugin-dir": _KUBELET["volumePluginDir"]}
        own["pvclaimbinder-sync-period"] = "1s"
        self._start(tool("kube-controller-manager"), common | own)
        self._start(tool("kube-scheduler"), common)

    def _start_containerd(self):
        self._write("cni/pods.conf", json.dumps(_NETWORK))
        config = _CONTAINERD.format(
            state=STATE, socket=_SOCKET, pause=container_images.PAUSE, runtime=runtime_root(), folder=self.folder
        )
        containerd = self._start("containerd", {"config": self._write("containerd.toml", config)})
        containerd.wait_until(lambda: not self._ctr("version", check=False).returncode, "containerd answers")
        self._ctr("images", "import", container_images.ARCHIVE)

    def _start_kubelet(self):
        flags = {"config": self._write("kubelet.json", json.dumps(_KUBELET)), "kubeconfig": self.kubeconfig}
        return self._start(tool("kubelet"), flags | {"node-ip": ADDRESS, "root-dir": STATE / "kubelet"})

    def _start_networking(self):
        # At 0, kube-proxy leaves these settings of the kernel alone.
        conntrack = {"max-per-core": 0, "tcp-timeout-established": "0s", "tcp-timeout-close-wait": "0s"}
        flags = {"kubeconfig": self.kubeconfig, "proxy-mode": "iptables", "cluster-cidr": POD_RANGE}
        self._start(tool("kube-proxy"), flags | {f"conntrack-{name}": value for name, value in conntrack.items()})
        corefile = _COREFILE.format(address=ADDRESS, kubeconfig=self.kubeconfig)
        self._start(tool("coredns"), {"conf": self._write("Corefile", corefile)})

    def _takes_pods(self):
        for daemon in self._daemons:
            assert daemon.running, str(daemon)
        node = self.api.find("Node", self.name)
        ready = node and objects.is_ready(node) and not node["spec"].get("taints")
        return ready and self.api.find("ServiceAccount", "default")


def _certificate(folder):
    """Pods know the API server by its Service's address."""
    certificate, key = folder / "tls.crt", folder / "tls.key"
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lowtide-testbed"),
        *("-addext", f"subjectAltName=IP:127.0.0.1,IP:{_API_SERVICE}"),
        *("-addext", "keyUsage=critical,digitalSignature,keyCertSign", "-out", certificate, "-keyout", key),
    )
    return certificate, key
