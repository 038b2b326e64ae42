import json
import signal
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from testbed.builders.objects import build
from testbed.servers.certificates import self_signed
from testbed.servers.processes import Process, wait_for
from testbed.servers.tools import LOWTIDE


class Kubelet:
    """Stands in for the Job controller and a node: runs a Job's command as a process, and serves its merged log."""

    def __init__(self, cluster, folder):
        self._cluster, self._api, self._folder = cluster, cluster.api, folder
        self.process, self.cut_streams_at = None, None
        kubelet = self

        class Logs(BaseHTTPRequestHandler):
            def log_message(self, *_):
                pass

            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                with kubelet.process.log.open("rb") as log:
                    if "follow=true" not in self.path:
                        self.wfile.write(log.read())
                    elif kubelet.cut_streams_at:
                        self.wfile.write(log.read(kubelet.cut_streams_at))
                    else:
                        while kubelet.process.running:
                            self.wfile.write(log.read())
                            time.sleep(0.02)
                        self.wfile.write(log.read())

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Logs)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*self_signed(folder))
        self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server.server_port}},
        }
        self._api.create(build("v1", "Node", "stand-in", status=status))

    def job(self):
        return wait_for(lambda: self._api.list("Job"), "a Job")[0]

    def make_pod(self, status):
        template = self.job()["spec"]["template"]
        meta = template["metadata"] | {"name": "one-off", "namespace": "lowtide"}
        spec = template["spec"] | {"nodeName": "stand-in"}
        return self._api.create({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec, "status": status})

    @staticmethod
    def container(**state):
        entry = {"name": "cleaner", "image": "job", "imageID": "", "ready": False, "restartCount": 0, "state": state}
        return {"containerStatuses": [entry]}

    def start(self, config):
        (container,) = self.job()["spec"]["template"]["spec"]["containers"]
        (self._folder / "config.yaml").write_text(json.dumps(config))
        env = {entry["name"]: entry.get("value", "") for entry in container["env"]}
        env["LOWTIDE_CONFIG"] = self._folder / "config.yaml"
        env["KUBECONFIG"] = self._cluster.kubeconfig_for("lowtide-cleaner")
        self.process = Process([LOWTIDE, *container["args"]], self._folder / "pod.log", env=env)
        self._pod = self.make_pod(self.container(running={}))

    def finish(self):
        code = self.process.wait()
        ended = self.container(terminated={"exitCode": code, "reason": "Error" if code else "Completed"})
        self._api.patch(self._pod, {"status": ended}, subresource="status")

    def run(self, config):
        self.start(config)
        self.finish()

    def stop_once_the_job_is_deleted(self):
        wait_for(lambda: not self._api.list("Job"), "the Job to be deleted")
        self.process.signal(signal.SIGTERM)
        self.finish()


@pytest.fixture
def kubelet(cluster, tmp_path):
    kubelet = Kubelet(cluster, tmp_path / "kubelet")
    yield kubelet
    if kubelet.process:
        kubelet.process.kill()
    kubelet.server.shutdown()
    kubelet.server.server_close()
    cluster.api.delete("Node", "stand-in")


@pytest.fixture
def admin(cluster):
    """A workstation: no config file, and a context in another namespace."""
    return {"config": None, "kubeconfig": cluster.kubeconfig}
