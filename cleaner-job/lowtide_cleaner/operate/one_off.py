"""Running one command as a Job, from the CronJob's template."""

import copy
import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress

from lowtide import logs, names
from lowtide.errors import LowtideError
from lowtide.kube import ApiError, Kube
from lowtide.resources import CRON_JOBS, EVENTS, JOBS, PODS, SERVICES, Object
from lowtide.units import format_duration
from lowtide_cleaner.operate import obstacles
from lowtide_cleaner.operate.frames import Splitter
from lowtide_cleaner.operate.install import cleaner_container
from lowtide_cleaner.runtime import interrupts

log = logging.getLogger(__name__)

START_SECONDS = 120.0
_POLL_SECONDS = 0.25
_SILENCE_SECONDS = 60.0
# For a Job whose client died before it could delete it.
_KEEP_SECONDS = 600
_LOG_TRIES = 10


def job_for(cron_job: Object, name: str, args: Sequence[str], selectors: Sequence[dict[str, str]]) -> Object:
    """No selector among `selectors`, which are Services', matches its Pod."""
    job: Object = copy.deepcopy(cron_job["spec"]["jobTemplate"])
    spec, template = job["spec"], job["spec"]["template"]
    for part in (job, template):
        meta = part.setdefault("metadata", {})
        meta["labels"] = (meta.get("labels") or {}) | {names.ONE_OFF_LABEL: "true"}
    labels = template["metadata"]["labels"]
    for selector in selectors:
        if selector.items() <= labels.items() and (keys := selector.keys() - {names.ONE_OFF_LABEL}):
            del labels[max(keys)]
    # So that it goes with the install. As the CronJob is not its controller, it doesn't count as a scheduled run.
    owner = {key: cron_job["metadata"][key] for key in ("name", "uid")}
    owner |= {"apiVersion": CRON_JOBS.api_version, "kind": CRON_JOBS.kind}
    job["metadata"] |= {"name": name, "ownerReferences": [owner]}
    spec.pop("podFailurePolicy", None)
    spec |= {"backoffLimit": 0, "suspend": False, "ttlSecondsAfterFinished": _KEEP_SECONDS}
    template["spec"]["restartPolicy"] = "Never"
    container = cleaner_container(template["spec"])
    # The kubelet would expand $(NAME) and $$.
    container["args"] = [arg.replace("$", "$$") for arg in args]
    ours = {"LOWTIDE_LOG_FORMAT": "text", logs.ONE_OFF_VARIABLE: "true"}
    container["env"] = [entry for entry in container.get("env") or [] if entry["name"] not in ours]
    container["env"] += [{"name": key, "value": value} for key, value in ours.items()]
    return job | {"apiVersion": JOBS.api_version, "kind": JOBS.kind}


class OneOff:
    def __init__(self, kube: Kube, cron_job: Object, output: Splitter) -> None:
        self._kube, self._cron_job, self._output = kube, cron_job, output
        self._namespace, self._name = cron_job["metadata"]["namespace"], f"lowtide-job-{os.urandom(4).hex()}"
        self._started = False

    def run(self, args: Sequence[str], start_timeout: float = START_SECONDS) -> int:
        """Returns the command's exit code."""
        kube = self._kube
        selectors = [service["spec"].get("selector") or {} for service in kube.objects(SERVICES, self._namespace)]
        try:
            with interrupts.armed(0):
                job = job_for(self._cron_job, self._name, args, selectors)
                self._unpin_if_registry_is_gone(job["spec"]["template"]["spec"])
                job = kube.create(JOBS.path(self._namespace), job)
                self._wait_for_start(job, start_timeout)
                self._started = True
                return self._follow()
        except interrupts.Interrupted:
            if self._started:
                log.info("Stopping the Job %s. It winds up by itself, so Ctrl-C again is safe", self._name)
                self._delete()
                # A Pod that is being deleted takes its log along.
                with suppress(LowtideError):
                    self._follow()
            raise
        finally:
            self._delete()

    def _unpin_if_registry_is_gone(self, pod: Object) -> None:
        """With no Pod to join, it would never start. A claim leads to its node by itself, which a hostPath does not."""
        affinity = pod.get("affinity") or {}
        terms = (affinity.get("podAffinity") or {}).get("requiredDuringSchedulingIgnoredDuringExecution") or []
        if len(terms) != 1 or any("hostPath" in volume for volume in pod.get("volumes") or []):
            return
        labels = (terms[0].get("labelSelector") or {}).get("matchLabels") or {}
        query = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
        query["fieldSelector"] = "spec.nodeName!=,status.phase!=Failed,status.phase!=Succeeded"
        if labels and not next(self._kube.objects(PODS, self._namespace, **query), None):
            log.info("The registry has no Pod on any node, so the Job runs wherever its volume can be mounted")
            del affinity["podAffinity"]

    def _pod(self) -> Object | None:
        pods = self._kube.objects(PODS, self._namespace, labelSelector=f"job-name={self._name}")
        return next(pods, None)

    def _wait_for_start(self, job: Object, timeout: float) -> None:
        deadline, told = time.monotonic() + timeout, set()
        while not ((pod := self._pod()) and obstacles.has_started(pod)):
            if not pod and not self._kube.find(JOBS.path_of(job)):
                raise LowtideError(f"Someone deleted the Job {self._name} before it started. Run again.")
            about = f"involvedObject.uid={(pod or job)['metadata']['uid']}"
            obstacle = obstacles.find(pod, list(self._kube.objects(EVENTS, self._namespace, fieldSelector=about)))
            if obstacle and obstacle.lasting:
                raise LowtideError(f"The Job's Pod cannot start. {obstacle}")
            if time.monotonic() > deadline:
                cause = obstacle or obstacles.unexplained(pod)
                raise LowtideError(f"The Job's Pod did not start within {format_duration(timeout)}. {cause}")
            if obstacle and obstacle.reason not in told:
                told.add(obstacle.reason)
                log.warning("The Job's Pod has not started yet. %s", obstacle)
            time.sleep(_POLL_SECONDS)

    def _follow(self) -> int:
        """A stream can break off, so the last reading is one that began after the container had ended."""
        failures = 0
        while pod := self._pod():
            ended = obstacles.cleaner_state(pod).get("terminated")
            if not ended and pod["status"].get("phase") == "Failed":
                raise LowtideError(f"The Job's Pod was stopped. {obstacles.find(pod, [])}")
            if ended and ended.get("reason") not in ("Completed", "Error"):
                log.error("%s", obstacles.of_ending(ended))
            began = time.monotonic()
            try:
                self._read_log(pod, follow=not ended)
            except ApiError as error:
                failures = 0 if time.monotonic() - began >= _SILENCE_SECONDS else failures + 1
                if failures >= _LOG_TRIES or error.status in (401, 403):
                    raise LowtideError(f"Cannot read the output of the Job, which is now stopped. {error}") from None
                time.sleep(_POLL_SECONDS * failures)
                continue
            if ended:
                return int(ended["exitCode"])
            time.sleep(_POLL_SECONDS)
        raise LowtideError(f"The Pod of the Job {self._name} was deleted before its result was read. Run again.")

    def _read_log(self, pod: Object, follow: bool) -> None:
        self._output.rewind()
        query = {"container": cleaner_container(pod["spec"])["name"], "follow": str(follow).lower()}
        for line in self._kube.lines(PODS.path_of(pod, "log"), _SILENCE_SECONDS, **query):
            # The rest of a cut line comes with the next reading.
            if line.endswith(b"\n") or not follow:
                self._output.feed(line)

    def _delete(self) -> None:
        """The Pod gets SIGTERM and its whole grace period."""
        try:
            self._kube.delete(JOBS.path(self._namespace, self._name), {"propagationPolicy": "Background"})
        except ApiError as error:
            log.warning("Could not delete the Job %s/%s. %s", self._namespace, self._name, error)
