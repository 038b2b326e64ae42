"""What the controller observes, kept in memory by watches."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from lowtide import names
from lowtide.config import DatasetsConfig
from lowtide.datasets.spec import Policy
from lowtide.kube import Kube
from lowtide.resources import (
    CLEANUP_RUNS,
    DATA_POLICIES,
    DATASETS,
    JOBS,
    LEASES,
    NODES,
    POD_TEMPLATES,
    PODS,
    SECRETS,
    Object,
    Resource,
)
from lowtide.watch import Mirror
from lowtide.window import Window
from lowtide_webhook.datasets import work
from lowtide_webhook.datasets.plan import Node, World
from lowtide_webhook.datasets.work import KIND_LABEL, Kind, Work

_CATCH_UP_SECONDS = 2.0


class View:
    def __init__(self, kube: Kube, config: DatasetsConfig, host: str, on_change: Callable[[], None]) -> None:
        self._kube, self._config, self._host = kube, config, host
        ours = f"{names.DATASET_LABEL},{KIND_LABEL} in ({','.join(Kind)})"
        queries: dict[Resource, Object] = {
            DATASETS: {},
            DATA_POLICIES: {},
            CLEANUP_RUNS: {},
            JOBS: {"labelSelector": ours},
            PODS: {"labelSelector": ours},
            NODES: {},
            SECRETS: {"labelSelector": f"{names.SOURCE_SECRET_LABEL}=true"},
            POD_TEMPLATES: {"fieldSelector": f"metadata.name={names.DATASETS}"},
            LEASES: {"fieldSelector": f"metadata.name={names.LEASE}"},
        }
        self._mirrors = {
            resource: Mirror(
                kube,
                resource,
                None if resource == NODES else kube.namespace,
                partial(_trim, resource),
                lambda obj: on_change(),
                on_change,
                **query,
            ).start()
            for resource, query in queries.items()
        }

    def behind(self) -> list[str]:
        """The kinds that are not followed right now. A missing policy, for one, could expire a Dataset."""
        # The webhook applies the CleanupRuns' CRD, and nothing here waits for the webhook.
        needed = (resource for resource in self._mirrors if resource != CLEANUP_RUNS)
        return [str(resource) for resource in needed if not self._mirrors[resource].is_current()]

    def objects(self, resource: Resource) -> list[Object]:
        return self._mirrors[resource].objects()

    def world(self, now: float) -> World:
        window = Window.of(next(iter(self.objects(LEASES)), None))
        return World(
            self._config,
            self._kube.namespace,
            self._host,
            [Policy.of(obj) for obj in self.objects(DATA_POLICIES)],
            sorted((_node(obj) for obj in self.objects(NODES)), key=lambda node: node.name),
            {secret["metadata"]["name"] for secret in self.objects(SECRETS)},
            # Without the times of its renewals, which change no decision.
            Window(window.holder, ends_by=window.ends_by) if window.is_open(now) else None,
        )

    def work(self, now: float) -> list[Work]:
        found, pods = [], defaultdict(list)
        for pod in self.objects(PODS):
            if pod["metadata"]["labels"][KIND_LABEL] == Kind.PULL:
                found.append(work.of_pull(pod, now, self._config.timeout))
            for owner in pod["metadata"].get("ownerReferences") or []:
                pods[owner["uid"]].append(pod)
        return found + [work.of_job(job, pods[job["metadata"]["uid"]], now) for job in self.objects(JOBS)]

    def catch_up(self, written: Iterable[tuple[Resource, str, str | None]]) -> None:
        """Waits until each object, by its UID, is no longer in the version that it had before a write."""
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        for resource, uid, before in written:
            while self._mirrors[resource].version_of(uid) == before and time.monotonic() < deadline:
                time.sleep(0.005)

    def version_of(self, resource: Resource, uid: str) -> str | None:
        return self._mirrors[resource].version_of(uid)


def _trim(resource: Resource, obj: Object) -> bool:
    """Drops what is large or secret, and decides nothing."""
    meta = obj["metadata"]
    meta.pop("managedFields", None)
    if resource in (NODES, SECRETS):
        conditions = (obj.get("status") or {}).get("conditions") or []
        meta.pop("annotations", None)
        obj.clear()
        obj.update(metadata=meta, conditions=[each for each in conditions if each["type"] == "Ready"])
    return True


def _node(obj: Object) -> Node:
    meta = obj["metadata"]
    is_ready = any(each["status"] == "True" for each in obj["conditions"]) and "deletionTimestamp" not in meta
    return Node(meta["name"], meta["uid"], meta.get("labels") or {}, is_ready)
