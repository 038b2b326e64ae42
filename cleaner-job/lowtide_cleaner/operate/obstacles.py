"""Why a Pod does not start, from its status and from Events."""

from dataclasses import dataclass

from lowtide.resources import Object
from lowtide_cleaner.operate.install import cleaner_container

_IMAGE = "Push the image where the nodes can pull it, and check its name and imagePullSecrets in the CronJob."
_VOLUME = "Check that the CronJob's volumes exist, and that its Pod runs on the node that holds a ReadWriteOnce claim."
_TEMPLATE = "Correct the CronJob's Pod template."
# By the reason that Kubernetes gives: whether waiting is in vain, and the fix.
_KNOWN = {
    "FailedCreate": (True, "Make the CronJob's Pod fit the namespace's Pod Security level, quota and accounts."),
    "Unschedulable": (False, "Check the CronJob's affinity, tolerations and requests, and that the registry runs."),
    "ErrImagePull": (False, _IMAGE),
    "ImagePullBackOff": (True, _IMAGE),
    "ErrImageNeverPull": (True, _IMAGE),
    "InvalidImageName": (True, _IMAGE),
    "CreateContainerConfigError": (True, "Check the Secrets, ConfigMaps and user that the CronJob names."),
    "CreateContainerError": (False, _TEMPLATE),
    "FailedMount": (False, _VOLUME),
    "FailedAttachVolume": (False, _VOLUME),
    "FailedCreatePodSandBox": (False, "Check the node's container runtime and network."),
}


@dataclass(frozen=True)
class Obstacle:
    reason: str
    message: str
    lasting: bool
    fix: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.message.rstrip('.')}. {self.fix}"


def cleaner_state(pod: Object) -> Object:
    name = cleaner_container(pod["spec"])["name"]
    statuses = pod["status"].get("containerStatuses") or []
    return next((entry.get("state") or {} for entry in statuses if entry["name"] == name), {})


def has_started(pod: Object) -> bool:
    return bool(cleaner_state(pod).keys() & {"running", "terminated"})


def find(pod: Object | None, events: list[Object]) -> Obstacle | None:
    """`events` are the Pod's, or the Job's while there is no Pod."""
    status = pod["status"] if pod else {}
    if status.get("phase") == "Failed":
        message = status.get("message") or "the Pod failed"
        return Obstacle(status.get("reason") or "Failed", message, True, "Check the node, and run again.")
    containers = [*(status.get("initContainerStatuses") or []), *(status.get("containerStatuses") or [])]
    signs = [
        *((entry.get("state") or {}).get("waiting") or {} for entry in containers),
        *(status.get("conditions") or []),
        *reversed(events),
    ]
    for sign in signs:
        if sign.get("reason") in _KNOWN:
            return Obstacle(sign["reason"], sign.get("message") or "no details", *_KNOWN[sign["reason"]])
    return None


def unexplained(pod: Object | None) -> str:
    if not pod:
        return "Kubernetes has made no Pod for it. Check kube-controller-manager."
    return "Kubernetes names no cause. If the image is slow to pull, give `lowtide job` a longer --start-timeout."


def of_ending(terminated: Object) -> Obstacle:
    """Of a container that did not end by itself."""
    reason = terminated.get("reason") or "Ended"
    fix = "Raise the CronJob's memory limit." if reason == "OOMKilled" else "Check the node and the CronJob's template."
    return Obstacle(reason, terminated.get("message") or f"exit code {terminated['exitCode']}", True, fix)
