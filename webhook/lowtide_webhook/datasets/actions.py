"""Carrying a decision out. Each write states what it expects to find, so a decision on an old view changes nothing."""

import logging
import os
from collections.abc import Callable, Sequence

from lowtide import names
from lowtide.config import DatasetsConfig
from lowtide.datasets.tasks import Copy
from lowtide.events import record_event
from lowtide.kube import ApiError, Kube, ignoring
from lowtide.patches import if_unchanged
from lowtide.resources import DATASETS, POD_TEMPLATES, Object, Resource
from lowtide_webhook.datasets.plan import Decision, Start
from lowtide_webhook.datasets.pods import job_for, pull_pod_for
from lowtide_webhook.datasets.view import View
from lowtide_webhook.datasets.work import Kind, Work, failure

log = logging.getLogger(__name__)


class Actions:
    """`guard` raises once this replica no longer leads."""

    def __init__(self, kube: Kube, config: DatasetsConfig, view: View, guard: Callable[[], None]) -> None:
        self._kube, self._config, self._view, self._guard = kube, config, view, guard
        # By name, the work that the API server would not take. It counts as work that has failed.
        self.refused: dict[str, Work] = {}
        self._written: list[tuple[Resource, str, str | None]] = []

    def carry_out(self, dataset: Object, decision: Decision, keep: Sequence[str], room: int | None) -> None:
        """`keep` is for a purge, and `room` for a copy. Both follow from all Datasets together."""
        finalizers = dataset["metadata"].get("finalizers") or []
        others = [each for each in finalizers if each != names.DATASET_FINALIZER]
        if not decision.has_finalizer:
            if finalizers != others:
                self._patch(DATASETS, dataset, "/metadata/finalizers", others)
                self._announce(dataset, decision)
                log.info("Purged %s.", DATASETS.describe(dataset))
            return
        if finalizers == others and "deletionTimestamp" not in dataset["metadata"]:
            dataset = self._patch(DATASETS, dataset, "/metadata/finalizers", [*others, names.DATASET_FINALIZER])
        if self.set_status(DATASETS, dataset, decision.status.stored()):
            self._announce(dataset, decision)
        for work in decision.delete:
            self.delete(work)
        for start in decision.start:
            if isinstance(start.task, Copy):
                start.task.room = room
            self._start(dataset, start, keep if start.kind is Kind.PURGE else ())

    def set_status(self, resource: Resource, obj: Object, status: Object) -> bool:
        """Only on change, and it says whether there was one."""
        return status != obj.get("status") and bool(self._patch(resource, obj, "/status", status, "status"))

    def delete(self, work: Work) -> None:
        """A Job keeps its name until its Pod is gone."""
        if self.refused.pop(work.name, None):
            return
        resource = work.kind.resource
        policy = "Background" if work.kind is Kind.PULL else "Foreground"
        options = {"preconditions": {"uid": work.uid}, "propagationPolicy": policy}
        before = self._view.version_of(resource, work.uid)
        self._guard()
        with ignoring(409):
            if self._kube.delete(resource.path(self._kube.namespace, work.name), options) and before:
                self._written.append((resource, work.uid, before))

    def catch_up(self) -> None:
        """So that the next decisions count what these have started."""
        written, self._written = self._written, []
        self._view.catch_up(written)

    def _announce(self, dataset: Object, decision: Decision) -> None:
        for reason, message, warning in decision.events:
            log.log(logging.WARNING if warning else logging.INFO, "%s: %s", DATASETS.describe(dataset), message)
            occasion = f"{dataset['metadata']['resourceVersion']} {message}"
            record_event(self._kube, DATASETS, dataset, reason, message, occasion, warning)

    def _start(self, dataset: Object, start: Start, keep: Sequence[str]) -> None:
        resource = start.kind.resource
        if start.kind is Kind.PULL:
            obj = pull_pod_for(start, dataset, self._config)
        elif templates := self._view.objects(POD_TEMPLATES):
            obj = job_for(start, dataset, templates[0]["template"], self._config, keep)
        else:
            return self._refuse(
                dataset, start, f"The PodTemplate {names.DATASETS} is missing. Apply the install again."
            )
        self._guard()
        try:
            created = self._kube.create(resource.path(self._kube.namespace), obj)
        except ApiError as error:
            if error.transient or error.status in (401, 409):
                raise
            return self._refuse(dataset, start, f"Cannot create its {resource.kind}: {error.detail}.")
        return self._written.append((resource, created["metadata"]["uid"], None))

    def _refuse(self, dataset: Object, start: Start, message: str) -> None:
        name, uid = dataset["metadata"]["name"], os.urandom(4).hex()
        self.refused[start.name] = Work(start.name, uid, start.kind, name, start.revision, failure(message))

    def _patch(
        self, resource: Resource, obj: Object, path: str, value: object, subresource: str | None = None
    ) -> Object:
        meta, patch = obj["metadata"], if_unchanged(obj, [{"op": "add", "path": path, "value": value}])
        self._guard()
        patched = self._kube.patch(resource.path_of(obj, subresource), patch)
        if patched["metadata"]["resourceVersion"] != meta["resourceVersion"]:
            self._written.append((resource, meta["uid"], meta["resourceVersion"]))
        return patched
