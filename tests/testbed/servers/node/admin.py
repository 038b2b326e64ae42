"""An admin at a workstation, with `lowtide` and `kubectl` but no config file and no access to the volume."""

import itertools
import json

import yaml

from testbed.builders import objects
from testbed.servers.node import container_images
from testbed.servers.node.registry import NAME, NAMESPACE, restricted
from testbed.servers.processes import run, wait_for
from testbed.servers.product import Lowtide
from testbed.servers.tools import tool

WEBHOOK = "lowtide-webhook"
# Generous, as every Pod shares the machine's cores with the whole control plane.
PATIENCE = 180


class Admin:
    def __init__(self, node, folder, namespace=NAMESPACE, kind="Deployment"):
        self.namespace, self._kind, self._folder = namespace, kind, folder
        self._node, self._api, self.overlay = node, node.api, folder / "overlay"
        self.cli = Lowtide(folder / "commands")
        self._numbers = itertools.count(1)

    def lowtide(self, *args):
        return self.cli(*args, config=None, kubeconfig=self._node.kubeconfig, timeout=PATIENCE)

    def kubectl(self, *args, check=True):
        return self._node.kubectl("-n", self.namespace, *args, check=check).stdout

    def helm(self, *args):
        env = {"HOME": self._folder, "KUBECONFIG": self._node.kubeconfig}
        return run(tool("helm"), "-n", self.namespace, *args, env=env, timeout=2 * PATIENCE).stdout

    def init(self, *options):
        where = ["--deployment", f"{self.namespace}/{NAME}"]
        if self._kind != "Deployment":
            where = ["--workload", f"{self.namespace}/{self._kind}/{NAME}"]
        return self.lowtide(
            "init", *where, "--image-prefix", container_images.PREFIX, *options, "-o", self.overlay
        ).expect(0)

    def apply(self):
        """`kubectl apply -k`, and the wait for two webhook replicas of the newest template."""
        self._node.kubectl("apply", "-k", self.overlay)
        self.kubectl("rollout", "status", f"deployment/{WEBHOOK}")
        wait_for(lambda: len(self.pods(WEBHOOK)) == 2, "the old webhook replicas to go", PATIENCE)

    def configure(self, **gc):
        """Edits `gc` in the overlay's config."""
        path = self.overlay / "config.yaml"
        path.write_text(yaml.safe_dump(objects.merged(yaml.safe_load(path.read_text()), {"gc": gc})))

    def pods(self, name):
        pods = self._api.list("Pod", self.namespace)
        return [pod for pod in pods if pod["metadata"].get("labels", {}).get("app.kubernetes.io/name") == name]

    def pod_of(self, job):
        owned = (pod for pod in self._api.list("Pod", self.namespace) if _is_owner(job, pod))
        return next(owned, None)

    def start_run(self):
        """A Job from the CronJob's template. It is not retried, so that a test sees what one Pod leaves."""
        name = f"by-hand-{next(self._numbers)}"
        job = self.kubectl("create", "job", name, "--from=cronjob/lowtide-cleaner", "--dry-run=client", "-o", "json")
        return self._api.create(objects.merged(json.loads(job), {"spec": {"backoffLimit": 0}}))

    def scheduled_job(self):
        stamp = "batch.kubernetes.io/cronjob-scheduled-timestamp"
        jobs = (job for job in self._api.list("Job", self.namespace) if stamp in job["metadata"].get("annotations", {}))
        return next(jobs, None)

    def record_of(self, job):
        """The status of the Job's CleanupRun, or an empty dict."""
        pod = self.pod_of(job)
        records = self._api.list("CleanupRun", self.namespace) if pod else []
        return next((r.get("status", {}) for r in records if pod["metadata"]["name"] in r["spec"]["holder"]), {})

    def wait_in(self, job, condition, what):
        """Waits for something that the Job brings about, and gives up if the Job fails."""

        def met():
            assert not objects.condition(self._api.get(job), "Failed"), self.log_of(job)
            return condition()

        return wait_for(met, what, PATIENCE)

    def wait_until_complete(self, job):
        self.wait_in(job, lambda: objects.condition(self._api.get(job), "Complete"), "the Job to complete")

    def log_of(self, job):
        return self.kubectl("logs", f"job/{job['metadata']['name']}")

    def everything(self):
        """Every object in the cluster but Events, which expire."""
        kinds = self.kubectl("api-resources", "--verbs=list", "-o", "name").split()
        wanted = ",".join(kind for kind in kinds if not kind.startswith(("events", "componentstatuses")))
        return json.loads(self.kubectl("get", wanted, "--all-namespaces", "-o", "json"))["items"]

    def describe(self):
        """What a person would look at after a failure."""
        pods = [pod["metadata"]["name"] for pod in self._api.list("Pod", self.namespace)]
        logs = [f"--- {pod}\n{self.kubectl('logs', '--tail=40', pod, check=False)}" for pod in pods]
        warnings = self.kubectl("events", "-A", "--types=Warning")
        return "\n".join([self.kubectl("get", "pods,jobs", "-A"), warnings, *logs])


def writer_pod(name):
    """A build that runs until it is deleted."""
    spec = restricted({"containers": [{"name": "main", "image": container_images.PAUSE}]})
    return objects.pod(name).writer().with_(spec=spec | {"terminationGracePeriodSeconds": 1})


def _is_owner(owner, obj):
    return any(entry["uid"] == objects.uid(owner) for entry in obj["metadata"].get("ownerReferences", []))
