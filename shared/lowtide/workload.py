"""The registry's Deployment or StatefulSet: its Maintenance condition, and the switch that keeps writers off.

The switch makes it read-only or, on a full disk, stops it. The Job, the webhook and the uninstaller may each take the
switch back, so the workload itself records how.
"""

import copy
import json
import time
from collections.abc import Callable

from lowtide import names
from lowtide.config import Config
from lowtide.errors import LowtideError
from lowtide.kube import ApiError, Kube
from lowtide.patches import Patch, if_unchanged
from lowtide.resources import DEPLOYMENTS, STATEFUL_SETS, Object
from lowtide.units import format_time

KINDS = {"deployment": DEPLOYMENTS, "statefulset": STATEFUL_SETS}
# The whole section, as distribution 2.8 crashes on a variable for a key below one that its config lacks.
_READ_ONLY = {"name": "REGISTRY_STORAGE_MAINTENANCE_READONLY", "value": '{"enabled":true}'}
_SECONDS = 10.0
_TRIES = 10
_PAUSE_SECONDS = 1.0


class Workload:
    def __init__(self, kube: Kube, reference: str) -> None:
        """`reference` is `[NAMESPACE/]KIND/NAME`."""
        *namespace, kind, self.name = reference.split("/")
        self.namespace, self.resource = namespace[0] if namespace else kube.namespace, KINDS[kind]
        self._kube, self.path = kube, self.resource.path(self.namespace, self.name)

    @classmethod
    def of(cls, kube: Kube, config: Config) -> "Workload | None":
        return cls(kube, config.registry.workload) if config.registry.workload else None

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.namespace}/{self.name}"

    def get(self) -> Object:
        return self._kube.get(self.path, timeout=_SECONDS)

    def make_read_only(self, holder: str) -> None:
        """Sets the variable in every container, so that there is no guessing which one is the registry."""

        def switch_on(workload: Object) -> None:
            _switch_off(workload)
            replaced = {}
            for container in _containers(workload):
                env = container.setdefault("env", [])
                replaced[container["name"]] = [entry for entry in env if entry["name"] == _READ_ONLY["name"]]
                env[:] = [entry for entry in env if entry["name"] != _READ_ONLY["name"]] + [_READ_ONLY]
            _write_note(workload, holder, replaced=replaced)

        self.change(switch_on)

    def stop(self, holder: str) -> None:
        def switch_on(workload: Object) -> None:
            _switch_off(workload)
            _write_note(workload, holder, replicas=workload["spec"]["replicas"])
            workload["spec"]["replicas"] = 0

        self.change(switch_on)

    def make_writable(self, holder: str | None = None) -> bool:
        """Takes back the switch, if `holder` (or without one, anybody) set it. Says whether it did."""
        return self.change(lambda found: _switch_off(found) if holder in (None, read_only_holder(found)) else None)

    def change(self, edit: Callable[[Object], None]) -> bool:
        """Edits the annotations, the replicas and the Pod template by compare-and-swap. Says if anything changed."""
        maybe_changed = False
        for tries_left in reversed(range(_TRIES)):
            workload = self.get()
            before = json.dumps(workload)
            edit(workload)
            if json.dumps(workload) == before:
                return maybe_changed
            meta = workload["metadata"]
            patch: Patch = [
                {"op": "add", "path": "/metadata/annotations", "value": meta.get("annotations") or {}},
                {"op": "replace", "path": "/spec/template", "value": workload["spec"]["template"]},
                {"op": "replace", "path": "/spec/replicas", "value": workload["spec"]["replicas"]},
            ]
            try:
                self._kube.patch(
                    self.path, if_unchanged(workload, patch), fieldManager=names.FIELD_MANAGER, timeout=_SECONDS
                )
            except ApiError as error:
                if error.transient and tries_left:
                    # It may have been stored all the same, so `edit` can meet its own result.
                    maybe_changed = True
                    time.sleep(_PAUSE_SECONDS)
                elif error.status != 409:
                    raise
            else:
                return True
        raise LowtideError(f"{self} keeps changing. Stop whatever else writes to it.")

    def set_condition(self, active: bool, reason: str, message: str, if_version: str | None = None) -> None:
        """With `if_version`, a workload that has changed since gives a 409."""
        # One try, as a report is not worth holding up a run for.
        workload = self._kube.request("GET", self.path, timeout=_SECONDS)
        stored, now = condition(workload) or {}, format_time(self._kube.now())
        wanted = {"type": names.MAINTENANCE_CONDITION, "status": str(active), "reason": reason, "message": message}
        if not wanted.items() <= stored.items():
            since = stored.get("lastTransitionTime", now) if stored.get("status") == str(active) else now
            self._patch_condition(wanted | {"lastUpdateTime": now, "lastTransitionTime": since}, if_version)

    def remove_condition(self) -> bool:
        if found := condition(self.get()):
            self._patch_condition({"type": names.MAINTENANCE_CONDITION, "$patch": "delete"})
        return bool(found)

    def _patch_condition(self, entry: Object, version: str | None = None) -> None:
        patch = {"status": {"conditions": [entry]}, "metadata": {"resourceVersion": version} if version else {}}
        self._kube.patch(
            f"{self.path}/status", patch, strategic=True, fieldManager=names.FIELD_MANAGER, timeout=_SECONDS
        )


def condition(workload: Object) -> Object | None:
    conditions = (workload.get("status") or {}).get("conditions") or []
    return next((entry for entry in conditions if entry["type"] == names.MAINTENANCE_CONDITION), None)


def read_only_holder(workload: Object) -> str | None:
    """The run that made it read-only or stopped it, if Lowtide did."""
    note = _note(workload)
    return None if note is None else str(note.get("holder", ""))


def has_switch(owner: Object) -> bool:
    """Whether it is Lowtide that made the Pods of this workload or revision read-only."""
    without = copy.deepcopy(owner)
    _switch_off(without)
    return _containers(without) != _containers(owner)


def _write_note(workload: Object, holder: str, **before: object) -> None:
    note = json.dumps({"version": 1, "holder": holder, **before})
    workload["metadata"].setdefault("annotations", {})[names.READ_ONLY_ANNOTATION] = note


def _note(workload: Object) -> Object | None:
    text = (workload["metadata"].get("annotations") or {}).get(names.READ_ONLY_ANNOTATION)
    try:
        return None if text is None else dict(json.loads(text))
    except (ValueError, TypeError):
        # Edited by hand. The registry must take writes again all the same.
        return {}


def _switch_off(workload: Object) -> None:
    if (note := _note(workload)) is None:
        return
    del workload["metadata"]["annotations"][names.READ_ONLY_ANNOTATION]
    if "replicas" in note:
        # Whoever has scaled it up meanwhile has the last word.
        workload["spec"]["replicas"] = workload["spec"].get("replicas") or note["replicas"]
        return
    for container in _containers(workload):
        if _READ_ONLY in (env := container.get("env") or []):
            place = env.index(_READ_ONLY)
            env[place : place + 1] = note.get("replaced", {}).get(container["name"], [])


def _containers(workload: Object) -> list[Object]:
    containers: list[Object] = workload["spec"]["template"]["spec"]["containers"]
    return containers
