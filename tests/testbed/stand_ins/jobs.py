"""A stand-in for the Job controller, the garbage collector and the kubelet, as far as Datasets need them.

A Job's Pod goes through admission, and its command runs as a real process. A Pod that only pulls is just answered.
"""

import base64
import json
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from testbed.builders import objects
from testbed.servers.api import ApiError
from testbed.servers.cluster import NAMESPACE
from testbed.servers.product import Lowtide

KIND = "lowtide.dev/work"


class JobRunner:
    def __init__(self, cluster, config, folder):
        self._api, self._folder, self.config = cluster.api, Path(folder), config
        self._cli = Lowtide(self._folder / "commands")
        self._cli.forks = True
        # By a Pod's UID.
        self._running = {}
        # Each Job that ran: its kind, its task and its command. Each pull: its node and its images.
        self.jobs, self.pulls = [], []
        # Names that ran twice at once.
        self.overlaps = []
        # A test may hold all work of a kind, or have nodes fail to pull.
        self.held, self.failing_nodes = set(), set()
        self._stopped, self._error = threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()
        self._cli.__exit__()
        if self._error:
            raise self._error

    def tasks(self, kind="copy"):
        return [task for task, _ in self.jobs if task["type"] == kind]

    @property
    def output(self):
        return "".join(command.output for _, command in self.jobs)

    def _run(self):
        try:
            while not self._stopped.wait(0.1):
                with suppress(ApiError):
                    self._pass()
        except Exception as error:
            self._error = error

    def _pass(self):
        jobs, pods = self._api.list("Job", NAMESPACE), defaultdict(list)
        for pod in self._api.list("Pod", NAMESPACE):
            if pod["metadata"].get("labels", {}).get(KIND) == "pull":
                self._pull(pod)
            for owner in pod["metadata"].get("ownerReferences", []):
                pods[owner["uid"]].append(pod)
        for job in (job for job in jobs if KIND in job["metadata"].get("labels", {})):
            own = pods[objects.uid(job)]
            if "deletionTimestamp" in job["metadata"]:
                self._collect(job, own)
            elif not own:
                template, name = job["spec"]["template"], f"{job['metadata']['name'][:50]}-{objects.uid(job)[:5]}"
                pod = objects.build("v1", "Pod", name, NAMESPACE, spec=template["spec"])
                self._api.create(pod.labelled(template["metadata"]["labels"]).owned_by(job))
            elif not objects.gates(own[0]) and job["metadata"]["labels"][KIND] not in self.held:
                self._step(own[0])

    def _collect(self, job, pods):
        for pod in pods:
            if running := self._running.pop(objects.uid(pod), None):
                running[0].kill()
            self._api.delete(pod)
        self._api.patch(job, {"metadata": {"finalizers": None}})

    def _step(self, pod):
        if objects.uid(pod) not in self._running and pod["status"]["phase"] == "Pending":
            self._start(pod)
            self._report(pod, "Running", [{"state": {"running": {}}}])
        elif (running := self._running.get(objects.uid(pod))) and not running[0].running:
            code, file = running[0].wait(), running[1] / "result"
            ended = {"exitCode": abs(code), "reason": "Error" if code else "Completed"}
            ended["message"] = file.read_text()[:4096] if file.exists() else ""
            self._report(pod, "Failed" if code else "Succeeded", [{"state": {"terminated": ended}}])
            del self._running[objects.uid(pod)]

    def _start(self, pod):
        (folder := self._folder / objects.uid(pod)).mkdir(parents=True)
        for volume in (volume for volume in pod["spec"]["volumes"] if "secret" in volume):
            (folder / volume["name"]).mkdir()
            for key, value in self._api.get("Secret", volume["secret"]["secretName"], NAMESPACE)["data"].items():
                (folder / volume["name"] / key).write_bytes(base64.b64decode(value))
        paths = {"/etc/lowtide-datasets": folder, "/dev/termination-log": folder / "result"}
        args = [paths.get(arg, arg) for arg in pod["spec"]["containers"][0]["args"]]
        task = json.loads(args[5])
        what = (task["type"], pod["metadata"]["labels"]["lowtide.dev/dataset"], task.get("repository"))
        if any(other == what and command.running for command, _, other in self._running.values()):
            self.overlaps.append(what)
        command = self._cli.start(*args, config=self.config)
        self._running[objects.uid(pod)] = command, folder, what
        self.jobs.append((task, command))

    def _pull(self, pod):
        node, containers = pod["spec"]["nodeName"], pod["spec"]["containers"]
        if "deletionTimestamp" in pod["metadata"]:
            self._api.delete(pod)
        elif "pull" in self.held or pod["status"].get("containerStatuses"):
            return
        elif node in self.failing_nodes:
            waiting = {"reason": "ErrImagePull", "message": "no such host"}
            self._report(pod, "Pending", [{"state": {"waiting": waiting}}] * len(containers))
        else:
            self.pulls.append((node, [container["image"] for container in containers]))
            ended = {"state": {"terminated": {"exitCode": 128, "reason": "StartError"}}, "imageID": "sha256:1"}
            self._report(pod, "Failed", [ended] * len(containers))

    def _report(self, pod, phase, states):
        entries = [
            {"name": container["name"], "image": container["image"], "imageID": "", "ready": False, "restartCount": 0}
            | state
            for container, state in zip(pod["spec"]["containers"], states, strict=True)
        ]
        self._api.patch(pod, {"status": {"phase": phase, "containerStatuses": entries}}, subresource="status")
