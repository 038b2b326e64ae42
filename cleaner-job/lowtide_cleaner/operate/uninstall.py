"""Taking back what Lowtide put into the cluster while it ran, which deleting its manifests leaves behind."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import starmap

from lowtide import lease, names, workload
from lowtide.config import Config
from lowtide.errors import LowtideError, Reason, Refused
from lowtide.kube import Kube, ignoring
from lowtide.profiles import Profile
from lowtide.resources import (
    CLEANUP_RUNS,
    CONFIG_MAPS,
    CONTROLLER_REVISIONS,
    CRDS,
    CRON_JOBS,
    DATASET_KINDS,
    DEPLOYMENTS,
    LEASES,
    PODS,
    POLICIES,
    REPLICA_SETS,
    SECRETS,
    Object,
    Resource,
)
from lowtide.resume import resume_all
from lowtide.units import first_few, format_count, format_duration
from lowtide.workload import Workload
from lowtide_cleaner.operate import datasets, install, rights
from lowtide_cleaner.operate.steps import State, Step, attempt

log = logging.getLogger(__name__)

_HOLDER = "uninstall"


class Uninstall:
    def __init__(self, kube: Kube, config: Config, profiles: Sequence[Profile], wait: float) -> None:
        self._kube, self._config, self._profiles, self._wait = kube, config, profiles, wait

    def steps(self, clear_storage: Callable[[], str]) -> Iterator[Step]:
        """Raises a refusal before it has changed anything."""
        self._wait_for_webhook()
        yield Step("webhook", State.OK, "It no longer runs.")
        yield attempt("datasets", self._release_datasets)
        window = lease.read_window(self._kube)
        by_hand = window.holder.startswith(install.BY_HAND)
        if by_hand:
            lease.release(self._kube, window.holder)
        held = lease.Lease(self._kube, _HOLDER, self._config.gc.lease_duration)
        try:
            if self._kube.find(LEASES.path(self._kube.namespace, names.LEASE)):
                held.acquire()
            storage = attempt("storage", clear_storage)
            if storage.state == State.SKIPPED and window.holder and not by_hand:
                unfinished = f"The run {window.holder} did not end, and may have left images in quarantine."
                storage = Step(storage.name, State.FAILED, f"{unfinished} {storage.message}")
            yield storage
            yield attempt("registry", self._restore_registry)
            yield attempt("postponed-work", self._resume)
        finally:
            held.release()
        yield attempt("history", self._clear_history)
        yield attempt("records", self._delete_records)
        yield attempt("secret", lambda: self._delete(SECRETS.path(self._kube.namespace, names.WEBHOOK_SECRET)))
        yield attempt("lease", lambda: self._delete(LEASES.path(self._kube.namespace, names.LEASE)))
        yield attempt("crds", self._delete_crds)

    def resume(self) -> Iterator[Step]:
        """What the webhook would have done for a dead run. It takes no Lease, as `steps` may be running beside it."""
        self._wait_for_webhook()
        kube, deadline = self._kube, time.monotonic() + self._wait
        while (window := lease.read_window(kube)).is_held(kube.now()) and window.holder != _HOLDER:
            if window.holder.startswith(install.BY_HAND):
                lease.release(kube, window.holder)
            elif time.monotonic() >= deadline:
                raise lease.held_by(window)
            time.sleep(0.5)
        steps = {"datasets": self._release_datasets, "registry": self._restore_registry, "postponed-work": self._resume}
        for step in starmap(attempt, steps.items()):
            # After a failure, Helm would not start the Job that tries this again and does the rest.
            yield Step(step.name, State.SKIPPED, step.message) if step.state == State.FAILED else step

    def _wait_for_webhook(self) -> None:
        """Where no install has been, any webhook counts, or a wrong -n would clear the storage of one at work."""
        kube, deadline, told = self._kube, time.monotonic() + self._wait, False
        traces = (LEASES.path(kube.namespace, names.LEASE), CONFIG_MAPS.path(kube.namespace, names.UNINSTALL))
        for deployment in self._installed(DEPLOYMENTS, names.WEBHOOK_SERVICE):
            if deployment["metadata"]["namespace"] == kube.namespace or not any(map(kube.find, traces)):
                raise _still_runs(DEPLOYMENTS.describe(deployment))
        selector = f"app.kubernetes.io/name in ({names.WEBHOOK_SERVICE},{names.DATASETS})"
        alive = "status.phase!=Succeeded,status.phase!=Failed"
        # Pods outlive their Deployment for a moment before they are even told to stop.
        while pod := next(kube.objects(PODS, kube.namespace, labelSelector=selector, fieldSelector=alive), None):
            if time.monotonic() >= deadline:
                raise _still_runs(PODS.describe(pod))
            if not told:
                log.info("Waiting up to %s for the install's Pods to end", format_duration(self._wait))
                told = True
            time.sleep(0.5)

    def _installed(self, resource: Resource, name: str) -> list[Object]:
        return [obj for obj in install.named(self._kube, resource, name) if "deletionTimestamp" not in obj["metadata"]]

    def _delete_crds(self) -> str:
        """They take every policy in the cluster with them, so whatever can't be listed fails this step."""
        kube, users = self._kube, set[str]()
        signs = {CRON_JOBS: names.CRON_JOB, DEPLOYMENTS: names.WEBHOOK_SERVICE}
        for resource, name in (signs | dict.fromkeys((POLICIES, *DATASET_KINDS))).items():
            with ignoring(404):
                found = kube.objects(resource, fieldSelector=name and f"metadata.name={name}")
                users.update(obj["metadata"]["namespace"] for obj in found)
        if others := sorted(users - {kube.namespace}):
            return f"They stay, for the install, policies or Datasets in {first_few(others)}."
        deleted = [crd for crd in rights.OWN_CRDS if kube.delete(CRDS.path(name=crd))]
        return "Deleted them with the policies, as this was the last install." if deleted else "They are gone already."

    def _release_datasets(self) -> str:
        return datasets.release(self._kube)

    def _restore_registry(self) -> str:
        done = []
        for registry in self._registries():
            changes = {"it is gone": True}
            with ignoring(404):
                changes = {
                    "made it serve and take pushes again": registry.make_writable(),
                    f"removed the condition {names.MAINTENANCE_CONDITION}": registry.remove_condition(),
                }
            done.append(f"{registry}: {', '.join(text for text in changes if changes[text]) or 'nothing to undo'}.")
        return " ".join(done) or f"No workload in the namespace {self._kube.namespace} has a marker of Lowtide's."

    def _registries(self) -> list[Workload]:
        """The config may have gone with the install, so without one the markers themselves lead the way."""
        kube = self._kube
        if registry := Workload.of(kube, self._config):
            return [registry]
        return [
            Workload(kube, f"{kind}/{found['metadata']['name']}")
            for kind, resource in workload.KINDS.items()
            for found in filter(_is_marked, kube.objects(resource, kube.namespace))
        ]

    def _clear_history(self) -> str:
        """`kubectl rollout undo` would bring a read-only revision back, with no webhook left to end it."""
        kube, deadline, count = self._kube, time.monotonic() + self._wait, 0
        while True:
            serving = None
            for resource, revision in self._marked_revisions():
                meta, path = revision["metadata"], resource.path_of(revision)
                # A StatefulSet's revision holds its template as a patch.
                if not workload.has_switch({"metadata": meta, "spec": revision.get("data", revision)["spec"]}):
                    kube.patch(path, {"metadata": {"annotations": {names.READ_ONLY_ANNOTATION: None}}})
                elif self._is_serving(resource, revision):
                    serving = resource.describe(revision)
                    continue
                else:
                    kube.delete(path, {"preconditions": {"uid": meta["uid"]}})
                count += 1
            if not serving:
                return f"Cleared {format_count(count, 'revision')} of the registry."
            if time.monotonic() >= deadline:
                raise LowtideError(
                    f"The read-only {serving} still serves. See why the registry's rollout is stuck, and run again."
                )
            time.sleep(0.5)

    def _is_serving(self, resource: Resource, revision: Object) -> bool:
        if resource == REPLICA_SETS:
            return bool(revision["spec"]["replicas"])
        meta = revision["metadata"]
        return any(
            self._kube.objects(PODS, meta["namespace"], labelSelector=f"controller-revision-hash={meta['name']}")
        )

    def _marked_revisions(self) -> Iterator[tuple[Resource, Object]]:
        registry = Workload.of(self._kube, self._config)
        for resource in REPLICA_SETS, CONTROLLER_REVISIONS:
            for revision in self._kube.objects(resource, registry.namespace if registry else self._kube.namespace):
                owners = [owner["name"] for owner in revision["metadata"].get("ownerReferences") or []]
                if workload.read_only_holder(revision) is not None and (not registry or registry.name in owners):
                    yield resource, revision

    def _resume(self) -> str:
        resumed = resume_all(self._kube, self._profiles)
        done = f"Resumed {format_count(resumed.count, 'object')}."
        if resumed.failures:
            raise LowtideError(f"{done} {format_count(len(resumed.failures), 'failure')}: {resumed.failures[0]}")
        return done

    def _delete_records(self) -> str:
        if self._kube.delete(CLEANUP_RUNS.path(self._kube.namespace)):
            return "Deleted the CleanupRuns."
        return "The CleanupRuns went with their CRD."

    def _delete(self, path: str) -> str:
        name = path.rpartition("/")[2]
        return f"Deleted {name}." if self._kube.delete(path) else f"{name} is gone already."


def _is_marked(deployment: Object) -> bool:
    """Others may call a condition Maintenance too."""
    ours = any(entry["manager"] == names.FIELD_MANAGER for entry in deployment["metadata"].get("managedFields") or [])
    return workload.read_only_holder(deployment) is not None or ours


def _still_runs(what: str) -> Refused:
    return Refused(
        Reason.WEBHOOK_RUNNING,
        f"The webhook still runs ({what}), so nothing was changed. "
        "Delete the install first, with `kubectl delete -k` and its folder, or name the right namespace with -n.",
    )
