"""The Jobs and Pods that work for Datasets, as plain values."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

import msgspec

from lowtide import names, postponement
from lowtide.datasets.tasks import LONGEST_ERROR, Result
from lowtide.logs import printable
from lowtide.resources import JOBS, PODS, Object, Resource
from lowtide.units import format_duration, parse_time

KIND_LABEL = f"{names.GROUP}/work"
# A writer Pod that never starts would hold up every cleanup.
START_SECONDS = 600.0
# The watch on Pods may be behind that on Jobs.
_LAG_SECONDS = 10.0
_CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_PULL_FIX = "Check datasets.pullHost and datasets.pullSecret, and that the image has the node's platform."
# The runtime has the image, and found no such command in it.
_PULLED = ("CreateContainerError", "RunContainerError")


class Kind(StrEnum):
    COPY = "copy"
    PULL = "pull"
    PREHEAT = "preheat"
    PURGE = "purge"

    @property
    def resource(self) -> Resource:
        return PODS if self is Kind.PULL else JOBS

    def name_for(self, dataset: str, part: str = "") -> str:
        """The API server takes a name once, so the same work never runs twice at once, whoever starts it."""
        return f"lowtide-{self}-{dataset[:30].replace('.', '-')}-{fingerprint(dataset, part)}"


@dataclass(frozen=True)
class Work:
    name: str
    uid: str
    kind: Kind
    dataset: str
    # What it is to achieve.
    revision: str
    # Once it has ended.
    result: Result | None = None
    is_leaving: bool = False
    is_gated: bool = False
    # Whether a gate has used up so much of its time that it is better started anew.
    is_spent: bool = False

    @property
    def is_active(self) -> bool:
        return not (self.result or self.is_leaving)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:12]


def of_job(job: Object, pods: Sequence[Object], now: float) -> Work:
    age, is_gated = _age(job, now), any(map(postponement.is_gated, pods))
    result = None if is_gated else _result_of_job(job, pods, now)
    return _work(job, result, is_gated=is_gated, is_spent=is_gated and age > START_SECONDS / 2)


def of_pull(pod: Object, now: float, timeout: float) -> Work:
    status = pod.get("status") or {}
    containers = status.get("containerStatuses") or []
    pulled = [each for each in containers if each.get("imageID") or _waiting(each).get("reason") in _PULLED]
    result = None
    if len(pulled) == len(pod["spec"]["containers"]):
        result = Result()
    elif failed := [each for each in map(_waiting, containers) if each.get("reason") in _CANNOT_PULL]:
        result = failure(f"{_told(failed[0])[:400].rstrip('.')}. {_PULL_FIX}")
    elif status.get("phase") in ("Failed", "Succeeded"):
        result = failure(f"Its Pod was stopped. {_told(status)}")
    elif _age(pod, now) > timeout:
        result = failure(f"It has not pulled within datasets.timeout, {format_duration(timeout)}.")
    return _work(pod, result)


def failure(message: str) -> Result:
    return Result(error=printable(message.strip())[:LONGEST_ERROR], is_lost=True)


def _result_of_job(job: Object, pods: Sequence[Object], now: float) -> Result | None:
    conditions = (job.get("status") or {}).get("conditions") or []
    ends = [each for each in conditions if each["type"] in ("Complete", "Failed") and each["status"] == "True"]
    states = [each.get("state") or {} for pod in pods for each in _own_statuses(pod)]
    ended = [state["terminated"] for state in states if "terminated" in state]
    for terminated in ended:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(terminated.get("message", ""), type=Result)
    if any(each.get("reason") == "DeadlineExceeded" for each in conditions):
        return failure("The Job took longer than datasets.timeout. Raise that.")
    if ended:
        reason = f"{ended[0].get('reason', 'Error')}, exit code {ended[0].get('exitCode')}"
        return failure(f"The Job's Pod ended without a result ({reason}).")
    if ends and now - parse_time(ends[0]["lastTransitionTime"]) > _LAG_SECONDS:
        return failure("The Job's Pod was stopped or deleted before it had a result.")
    waiting = [state["waiting"] for state in states if "waiting" in state]
    if lasting := [each for each in waiting if each.get("reason") in (*_CANNOT_PULL, "CreateContainerConfigError")]:
        return failure(f"The Job's Pod cannot start. {_told(lasting[0])}")
    if _age(job, now) > START_SECONDS and not any("running" in state for state in states):
        unmet = [c for pod in pods for c in pod["status"].get("conditions") or [] if c["status"] == "False"]
        cause = _told([*waiting, *unmet][0]) if waiting or unmet else "See the namespace's Events."
        return failure(f"The Job's Pod did not start within {format_duration(START_SECONDS)}. {cause}")
    return None


def _own_statuses(pod: Object) -> list[Object]:
    """Without those of injected sidecars."""
    return [each for each in (pod.get("status") or {}).get("containerStatuses") or [] if each["name"] == "transfer"]


def _work(obj: Object, result: Result | None, is_gated: bool = False, is_spent: bool = False) -> Work:
    meta = obj["metadata"]
    kind, dataset = Kind(meta["labels"][KIND_LABEL]), meta["labels"][names.DATASET_LABEL]
    revision = (meta.get("annotations") or {}).get(names.REVISION_ANNOTATION, "")
    is_leaving = "deletionTimestamp" in meta
    return Work(meta["name"], meta["uid"], kind, dataset, revision, result, is_leaving, is_gated, is_spent)


def _age(obj: Object, now: float) -> float:
    return now - parse_time(obj["metadata"]["creationTimestamp"])


def _waiting(container: Object) -> Object:
    return (container.get("state") or {}).get("waiting") or {}


def _told(state: Object) -> str:
    return ": ".join(filter(None, [state.get("reason"), state.get("message")]))
