"""The Dataset controller as a process, under the shipped RBAC."""

import os
import signal
import threading
from pathlib import Path

import yaml

from lowtide.kube import Kube
from lowtide_webhook.datasets import cli
from testbed import PROJECT
from testbed.servers.cluster import NAMESPACE
from testbed.servers.forks import Fork
from testbed.servers.processes import Process, free_port


def install_datasets(cluster):
    cluster.kubectl("apply", "-k", PROJECT / "manifests/datasets")


class _Forked(Process):
    def __init__(self, main, *args, **options):
        self._main = main
        super().__init__(*args, **options)

    def _start(self, env, stdout, input, cwd):
        return Fork(self.command, env, self.log.parent, input, self._main)


class DatasetController:
    """One replica. A `mortal` one is killed after each write that it makes, and started again."""

    def __init__(self, cluster, config, folder, name="controller", kubeconfig=None, mortal=False):
        self.config, self._folder, self._name, self._mortal = config, Path(folder), name, mortal
        self._kubeconfig = kubeconfig or cluster.kubeconfig_for("lowtide-datasets", NAMESPACE)
        self.metrics_url, self.lives = f"http://127.0.0.1:{free_port()}", []
        self._ended = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)

    def __enter__(self):
        self.start()
        if self._mortal:
            self._supervisor.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        if self._mortal:
            self._supervisor.join()
        self.process.kill()

    @property
    def process(self):
        return self.lives[-1]

    @property
    def output(self):
        return "".join(life.output for life in self.lives)

    def start(self):
        (folder := self._folder / str(len(self.lives))).mkdir(parents=True)
        (folder / "config.yaml").write_text(yaml.safe_dump(self.config))
        command = ["lowtide-datasets", "--config", folder / "config.yaml"]
        command += [] if self._mortal else ["--metrics-listen", self.metrics_url.removeprefix("http://")]
        env = {"KUBECONFIG": self._kubeconfig, "POD_NAME": self._name}
        self.lives.append(_Forked(_die_after_a_write if self._mortal else _run, command, folder / "stderr", env=env))

    def restart(self):
        self.process.kill()
        self.start()

    def _supervise(self):
        while not self._ended.wait(0.02):
            if not self.process.running:
                self.start()


def _run():
    cli.main()


def _die_after_a_write():
    request, one_at_a_time = Kube.request, threading.Lock()

    def last_request(self, method, path, *args, **options):
        if method == "GET" or "/leases" in path:
            return request(self, method, path, *args, **options)
        with one_at_a_time:
            request(self, method, path, *args, **options)
            return os.kill(os.getpid(), signal.SIGKILL)

    Kube.request = last_request
    cli.main()
