"""A stand-in for Dragonfly's manager and its peers, modelled on their source. A preheat reads from a real registry."""

import base64
import hashlib
import itertools
import json
import threading

import urllib3

from testbed.builders.images import DOCKER_MANIFEST, OCI_MANIFEST
from testbed.servers.receiver import Receiver

TOKEN = "dragonfly-token-4711"


class Dragonfly(Receiver):
    """`peers` has each seed peer's tasks. A `broken` peer fails in all that it is asked, and a `forgetful` one lies.

    An `old` release knows no IDs by digest. Now and then a new job meets the rate limit.
    """

    def __init__(self, old=False):
        super().__init__(self._answer)
        self.peers = {"seed-0": set(), "seed-1": set()}
        self.broken, self.forgetful, self.is_down, self._old = set(), set(), False, old
        self.jobs, self._posts, self._lock = [], itertools.count(1), threading.Lock()

    def holds(self, manifest):
        """The peers that have all of its blobs, by their digests."""
        wanted = {blob.digest.partition(":")[2] for blob in manifest.blobs}
        return {name for name, tasks in self.peers.items() if wanted <= tasks}

    def count(self, kind):
        return sum(job["type"] == kind for job in self.jobs)

    def _answer(self, request):
        if self.is_down:
            return 500, {}, b'{"message": "no scheduler"}'
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, {}, b'{"message": "Unauthorized"}'
        if request.command == "GET":
            return 200, {}, json.dumps(self.jobs[int(request.path.removeprefix("/oapi/v1/jobs/")) - 1]).encode()
        assert request.path == "/oapi/v1/jobs"
        if next(self._posts) % 20 == 2:
            return 429, {}, b"rate limit exceeded"
        job = json.loads(request.body)
        with self._lock:
            try:
                outcome = getattr(self, f"_{job['type']}")(job["args"])
            except LookupError:
                return 500, {}, json.dumps({"message": f"cannot resolve {job['args']}"}).encode()
            is_lost = job["type"] == "preheat" and not outcome["success_tasks"]
            job |= {"id": len(self.jobs) + 1, "state": "FAILURE" if is_lost else "SUCCESS"}
            self.jobs.append(job | {"result": {"job_states": [{"results": [outcome]}, {"results": None}]}})
        return 200, {}, json.dumps(job | {"state": "PENDING", "result": None}).encode()

    def _preheat(self, args):
        headers = {"Accept": f"{OCI_MANIFEST}, {DOCKER_MANIFEST}"}
        if "username" in args:
            headers["Authorization"] = (
                "Basic " + base64.b64encode("{username}:{password}".format(**args).encode()).decode()
            )
        manifest = urllib3.request("GET", args["url"], headers=headers, timeout=10).json()
        tasks = {self._id(args, blob["digest"]) for blob in (manifest["config"], *manifest["layers"])}
        chosen = list(self.peers)[: 1 if args["scope"] == "single_seed_peer" else None]
        for name in set(chosen) - self.broken - self.forgetful:
            self.peers[name] |= tasks
        return self._split(chosen, description=str(args))

    def _id(self, args, digest):
        if args.get("enable_task_id_based_blob_digest") and not self._old:
            return digest.partition(":")[2]
        url = f"{args['url'].partition('/manifests/')[0]}/blobs/{digest}"
        text = url + args.get("tag", "") + args.get("application", "") + str(args.get("piece_length", ""))
        return hashlib.sha256(f"{text}STANDARD".encode()).hexdigest()

    def _get_task(self, args):
        holders = [name for name, tasks in self.peers.items() if args["task_id"] in tasks]
        return {"peers": [_host(name) | {"host_type": "super", "IsFinished": True} for name in holders] or None}

    def _delete_task(self, args):
        holders = [name for name, tasks in self.peers.items() if args["task_id"] in tasks]
        for name in set(holders) - self.broken:
            self.peers[name].remove(args["task_id"])
        return self._split(holders, description="it did not answer")

    def _split(self, names, **failure):
        return {
            "success_tasks": [_host(name) for name in names if name not in self.broken] or None,
            "failure_tasks": [_host(name) | failure for name in names if name in self.broken] or None,
        }


def _host(name):
    return {"hostname": name, "ip": f"192.0.2.{name[-1]}"}
