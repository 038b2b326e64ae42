"""A stand-in for Deckhouse's virtualization controller, with the habits that matter to Lowtide.

- It reacts to every stored change, and PUTs the whole status as it sees it, which erases anyone else's condition.
- It retries a refused writer Pod with back-off, and shows Failed meanwhile.
- It takes a gated Pod for a failure, and never looks at that object again.
- It imports again if the reason `Ready` is overwritten.

There is no node, so it also plays scheduler, kubelet and importer for its own Pods, and really pushes.
"""

import threading
import time
from collections import Counter
from datetime import UTC, datetime

import urllib3

from testbed.builders import images, objects
from testbed.servers.api import ApiError
from testbed.servers.processes import wait_for

KINDS = ("ClusterVirtualImage", "VirtualImage", "VirtualDisk")
_FIRST_RETRY, _SLOWEST_RETRY = 0.1, 2.0
_API_TROUBLE = (ApiError, urllib3.exceptions.HTTPError)


class Controller:
    """Objects are known by name in `hold`, `release`, `upload` and the counters, so give each its own.

    Every image is a layer of `layer_size` bytes on top of the shared layers in `base`.
    """

    def __init__(self, cluster, registry, layer_size=256, base=()):
        self.writes = Counter()  # PUTs of /status, whether or not they changed anything
        self.refusals = Counter()  # of writer Pods
        self.imports = Counter()  # begun
        self.pushed = {}  # manifests by `repo:tag`
        self._api, self._registry = cluster.api, registry
        self._image_options = {"size": layer_size, "base": base}
        self._held, self._uploaded, self._paused, self._given_up = set(), set(), set(), set()
        self._due, self._failures, self._paths = {}, Counter(), {}
        self._changed = threading.Condition()
        self._stopped = False
        self._writers, self._crashes = [], []

    def __enter__(self):
        for kind in (*KINDS, "Pod"):
            self._spawn(self._watch, kind)
        self._writers.append(self._spawn(self._work))
        return self

    def __exit__(self, *_):
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        for thread in self._writers:
            thread.join(60)
        if self._crashes:
            raise ExceptionGroup("The stand-in controller crashed", self._crashes)

    def hold(self, name):
        """This object's import will push its layers, then wait for `release` before it puts the manifest."""
        self._held.add(name)

    def wait_until_held(self, obj):
        """Waits until a held import has pushed its layers, and its object shows that it is provisioning."""
        wait_for(lambda: obj["metadata"]["name"] in self._paused, "the import to push its layers")
        return self._api.wait(obj, lambda o: objects.condition(o).get("reason") == "Provisioning", "provisioning")

    def release(self, name):
        with self._changed:
            self._held.discard(name)
            self._changed.notify_all()

    def upload(self, name):
        """Plays the user for whom an object with the source Upload waits."""
        self._uploaded.add(name)
        for path in list(self._paths.values()):
            if path.endswith(f"/{name}"):
                self._enqueue(path)

    def wait_until_ready(self, obj, timeout=30):
        """The stored object, once it is Ready and its Pod is gone."""
        ready = self._api.wait(obj, objects.is_ready, f"{obj['metadata']['name']} to be Ready", timeout)
        wait_for(lambda: not self._api.find(objects.importer_pod(ready)), "the writer Pod to go")
        return ready

    def provision(self, obj):
        return self.wait_until_ready(self._api.create(obj))

    def _spawn(self, function, *args):
        def run():
            try:
                function(*args)
            except Exception as error:
                self._crashes.append(error)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _watch(self, kind):
        versions = {}
        while not self._stopped:
            try:
                for event in self._api.watch(kind, seconds=10):
                    if self._stopped or event["type"] == "ERROR":
                        break
                    metadata = event["object"]["metadata"]
                    # A new watch replays what exists, and that is no change.
                    if versions.get(metadata["uid"]) != metadata["resourceVersion"]:
                        versions[metadata["uid"]] = metadata["resourceVersion"]
                        self._notice(event["object"])
            except _API_TROUBLE:
                time.sleep(_FIRST_RETRY)

    def _notice(self, obj):
        if obj["kind"] in KINDS:
            self._paths[objects.uid(obj)] = self._api.path(obj)
        for subject in (obj["metadata"], *obj["metadata"].get("ownerReferences", [])):
            if path := self._paths.get(subject["uid"]):
                self._enqueue(path)

    def _enqueue(self, path, delay=0.0):
        with self._changed:
            self._due[path] = min(self._due.get(path, float("inf")), time.monotonic() + delay)
            self._changed.notify_all()

    def _next(self):
        with self._changed:
            while not self._stopped:
                path = min(self._due, key=self._due.get, default=None)
                delay = path and self._due[path] - time.monotonic()
                if path and delay <= 0:
                    del self._due[path]
                    return path
                self._changed.wait(delay)
        return None

    def _work(self):
        while path := self._next():
            try:
                self._reconcile(path)
                self._failures.pop(path, None)
            except _API_TROUBLE as error:
                if getattr(error, "status", None) == 409:
                    self._enqueue(path)
                else:
                    self._enqueue(path, min(_FIRST_RETRY * 2 ** min(self._failures[path], 8), _SLOWEST_RETRY))
                    self._failures[path] += 1

    def _reconcile(self, path):
        obj = self._api.find(path)
        if obj is None:
            self._delete_orphaned_pods(path)
        elif objects.uid(obj) in self._given_up:
            return
        elif objects.condition(obj).get("reason") == "Ready":
            self._api.delete(objects.importer_pod(obj))
        elif obj["kind"] == "VirtualDisk" and _source(obj) in (None, "ObjectRef"):
            self._report(obj, "Ready", "Ready")
        else:
            self._follow(obj, self._api.find(objects.importer_pod(obj)) or self._create_pod(obj))

    def _delete_orphaned_pods(self, path):
        for pod in self._api.list("Pod"):
            if any(self._paths.get(owner["uid"]) == path for owner in pod["metadata"].get("ownerReferences", [])):
                self._api.delete(pod)

    def _create_pod(self, obj):
        try:
            return self._api.create(objects.importer_pod(obj))
        except ApiError as error:
            self.refusals[obj["metadata"]["name"]] += 1
            self._report(obj, "Failed", "ProvisioningFailed", f"Unexpected error: {error.message}")
            raise

    def _follow(self, obj, pod):
        if objects.gates(pod):
            self._report(obj, "Failed", "ProvisioningFailed", "The importer Pod cannot be scheduled.")
            self._given_up.add(objects.uid(obj))
            return
        if pod["status"]["phase"] == "Succeeded":
            self._report(obj, "Ready", "Ready", published=True)
            return
        if pod["status"]["phase"] == "Pending":
            self._run_pod(pod)
        name = obj["metadata"]["name"]
        if _source(obj) == "Upload" and name not in self._uploaded:
            self._report(obj, "WaitForUserUpload", "WaitForUserUpload", "Waiting for the user's upload.")
            return
        if not any(thread.name == objects.uid(pod) for thread in self._writers):
            self.imports[name] += 1
            self._writers.append(self._spawn(self._import, obj, pod))
            self._writers[-1].name = objects.uid(pod)
        self._report(obj, "Provisioning", "Provisioning", "The import is under way.", published=True)

    def _run_pod(self, pod):
        if not pod["spec"].get("nodeName"):
            binding = objects.build("v1", "Binding", pod["metadata"]["name"], target={"name": "node-1"})
            self._api.call("POST", f"{self._api.path(pod)}/binding", binding)
        self._api.patch(pod, {"status": {"phase": "Running"}}, subresource="status")

    def _import(self, obj, pod):
        name, reference = obj["metadata"]["name"], objects.image_of(obj)
        manifest = images.image(objects.uid(obj), **self._image_options)
        while not self._stopped:
            try:
                if not self._api.find(pod):
                    return
                for blob in manifest.blobs:
                    images.push_blob(self._registry, images.split(reference)[0], blob)
                with self._changed:
                    self._paused.add(name)
                    self._changed.wait_for(lambda: name not in self._held or self._stopped)
                    self._paused.discard(name)
                if not self._stopped and self._api.find(pod):
                    images.put_manifest(self._registry, reference, manifest)
                    self.pushed[reference] = manifest
                    self._api.patch(pod, {"status": {"phase": "Succeeded"}}, subresource="status")
                return
            except (images.PushRefused, *_API_TROUBLE):
                time.sleep(_FIRST_RETRY)

    def _report(self, obj, phase, reason, message="", published=False):
        ready = {"type": "Ready", "status": str(reason == "Ready"), "reason": reason, "message": message}
        stored = objects.condition(obj)
        unchanged = ready.items() <= stored.items()
        ready["lastTransitionTime"] = stored["lastTransitionTime"] if unchanged else f"{datetime.now(UTC):%FT%TZ}"
        status = {"phase": phase, "conditions": [ready]}
        if published and obj["kind"] != "VirtualDisk":
            status["target"] = {"registryURL": f"{self._registry.host}/{objects.image_of(obj)}"}
            if obj["spec"].get("storage", "ContainerRegistry") != "ContainerRegistry":
                status["target"]["persistentVolumeClaimName"] = f"vi-{objects.uid(obj)}"
        if status != obj.get("status"):
            self.writes[obj["metadata"]["name"]] += 1
            self._api.put_status(obj, status)


def _source(obj):
    return obj["spec"].get("dataSource", {}).get("type")
