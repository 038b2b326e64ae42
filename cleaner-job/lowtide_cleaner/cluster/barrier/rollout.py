"""Restarting the registry, and waiting until only its new Pods are left."""

import os
import time
from collections.abc import Callable

from lowtide.errors import Reason, Refused
from lowtide.kube import Kube
from lowtide.resources import CLAIMS, PODS, Object
from lowtide.units import format_duration, format_micro_time
from lowtide.workload import Workload

# That of `kubectl rollout restart`, which GitOps tools know not to revert.
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
POLL_SECONDS = 0.25


class Rollout:
    def __init__(self, kube: Kube, workload: Workload, timeout: float, guard: Callable[[], None]) -> None:
        self._kube, self._workload, self._timeout, self._guard = kube, workload, timeout, guard
        # The restart's stamp and the one before it, until the restart has succeeded.
        self._unfinished: tuple[str, str | None] | None = None

    def restart(self) -> None:
        stamp = format_micro_time(self._kube.now())

        def edit(workload: Object) -> None:
            annotations = workload["spec"]["template"]["metadata"].setdefault("annotations", {})
            if (before := annotations.get(RESTARTED_AT)) != stamp:
                self._unfinished = stamp, before
            annotations[RESTARTED_AT] = stamp

        self._workload.change(edit)
        self.wait()
        self._unfinished = None

    def abandon(self) -> None:
        """Takes back a restart that did not succeed, which might otherwise stay stuck behind the old Pod."""
        if not self._unfinished:
            return
        stamp, before = self._unfinished

        def edit(workload: Object) -> None:
            annotations = workload["spec"]["template"]["metadata"].get("annotations") or {}
            if annotations.get(RESTARTED_AT) == stamp:
                del annotations[RESTARTED_AT]
                annotations.update({RESTARTED_AT: before} if before else {})

        self._workload.change(edit)

    def wait(self) -> None:
        """Each Pod that becomes Ready or goes starts the time-out anew."""
        node, claims = self._held_volumes()
        steps: set[tuple[str, str]] = set()
        before: set[str] = set()
        since = time.monotonic()
        while True:
            self._guard()
            workload = self._workload.get()
            pods = self._pods(workload)
            leaving = [pod for pod in pods if "deletionTimestamp" in pod["metadata"]]
            if _is_complete(workload) and not leaving and len(pods) == workload["spec"]["replicas"]:
                return
            for pod in pods:
                if pod["spec"].get("nodeName", node) != node and claims & _claims(pod):
                    raise self._not_ready(
                        f"its Pod {pod['metadata']['name']} is on {pod['spec']['nodeName']}, and this Job holds its "
                        f"volume on {node}. Pin the registry to one node, or turn its cache off and use gc.mode Online"
                    )
            uids = {pod["metadata"]["uid"] for pod in pods}
            made = {("gone", uid) for uid in before - uids} | {
                ("ready", p["metadata"]["uid"]) for p in pods if _ready(p)
            }
            if not made <= steps:
                steps, since = steps | made, time.monotonic()
            before = uids
            grace = max((pod["metadata"].get("deletionGracePeriodSeconds", 0) for pod in leaving), default=0)
            if time.monotonic() - since > self._timeout + grace:
                raise self._not_ready(
                    f"no new Pod became Ready in {format_duration(self._timeout)}. "
                    "See `kubectl describe` on its Pods, or raise gc.restartTimeout"
                )
            time.sleep(POLL_SECONDS)

    def wait_until_gone(self) -> None:
        since = time.monotonic()
        while pods := self._pods(self._workload.get()):
            self._guard()
            grace = max(pod["metadata"].get("deletionGracePeriodSeconds", 0) for pod in pods)
            if time.monotonic() - since > self._timeout + grace:
                raise Refused(
                    Reason.REGISTRY_NOT_READY,
                    f"{self._workload} did not stop in {format_duration(self._timeout)}. See `kubectl describe` on its "
                    "Pods, and that no autoscaler or GitOps tool scales it up again.",
                )
            time.sleep(POLL_SECONDS)

    def _not_ready(self, cause: str) -> Refused:
        return Refused(Reason.REGISTRY_NOT_READY, f"{self._workload} did not come back: {cause}.")

    def _pods(self, workload: Object) -> list[Object]:
        labels = workload["spec"]["selector"].get("matchLabels") or {}
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return [
            pod
            for pod in self._kube.objects(PODS, self._workload.namespace, labelSelector=selector)
            if pod["status"].get("phase") not in ("Succeeded", "Failed")
            and any(map(self._is_own, pod["metadata"].get("ownerReferences") or []))
        ]

    def _is_own(self, owner: Object) -> bool:
        name = owner["name"].rpartition("-")[0] if owner["kind"] == "ReplicaSet" else owner["name"]
        kind = "Deployment" if owner["kind"] == "ReplicaSet" else owner["kind"]
        return (kind, name) == (self._workload.resource.kind, self._workload.name)

    def _held_volumes(self) -> tuple[str, set[str]]:
        """This Pod's node, and its claims that no other node can mount meanwhile."""
        name, namespace = os.environ.get("POD_NAME"), self._kube.namespace
        pod = self._kube.find(PODS.path(namespace, name)) if name and namespace == self._workload.namespace else None
        if not pod:
            return "", set()
        modes = {claim: self._kube.get(CLAIMS.path(namespace, claim))["spec"]["accessModes"] for claim in _claims(pod)}
        return pod["spec"].get("nodeName", ""), {claim for claim in modes if "ReadWriteMany" not in modes[claim]}


def why_no_restart(workload: Object) -> str | None:
    """Why a new Pod template would not replace all its Pods, and the fix."""
    spec = workload["spec"]
    strategy = spec.get("updateStrategy") or {}
    if spec.get("paused"):
        return "is paused, so it can't be restarted. Resume it"
    if strategy.get("type") == "OnDelete" or (strategy.get("rollingUpdate") or {}).get("partition"):
        return "replaces not every Pod by itself. Set its updateStrategy to RollingUpdate, with no partition"
    return None


def _claims(pod: Object) -> set[str]:
    sources = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes") or [])
    return {source["claimName"] for source in sources if source}


def _ready(pod: Object) -> bool:
    return any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions") or [])


def _is_complete(workload: Object) -> bool:
    status = workload.get("status") or {}
    counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")}
    seen: bool = status.get("observedGeneration", 0) >= workload["metadata"]["generation"]
    return seen and counts == {workload["spec"]["replicas"]}
