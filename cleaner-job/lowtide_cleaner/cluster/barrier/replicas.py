"""The registry's replicas, from the EndpointSlices of its Service."""

import logging
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

from lowtide.kube import ApiError, Kube
from lowtide.resources import ENDPOINT_SLICES, SERVICES, Object
from lowtide.watch import Mirror

log = logging.getLogger(__name__)

READY = "Ready"


class Replica(NamedTuple):
    # With the port, if the URL says which one it is.
    address: str
    node: str
    state: str


class Source(NamedTuple):
    namespace: str
    service: str
    # The name of the Service's port that the URL leads to. None if the URL goes another way, as by an Ingress.
    port: str | None


def find_source(services: list[Object], url: str, own_namespace: str, pod_labels: Object | None) -> Source | None:
    """The Service that the URL names, or else one that selects the workload's Pods."""
    parts = urlsplit(url)
    host, port = (parts.hostname or "").rstrip("."), parts.port or (443 if parts.scheme == "https" else 80)
    for service in services:
        name, namespace, spec = service["metadata"]["name"], service["metadata"]["namespace"], service["spec"]
        aliases = [f"{name}.{namespace}", *spec.get("clusterIPs", []), *([name] if namespace == own_namespace else [])]
        if host in aliases or f"{host}.".startswith(f"{name}.{namespace}.svc."):
            ports = [entry.get("name", "") for entry in spec.get("ports", []) if entry["port"] == port]
            # A headless Service has no proxy, so its ports say nothing of the URL's.
            return Source(namespace, name, ports[0] if ports and spec.get("clusterIP") != "None" else None)
    for service in services:
        selector = service["spec"].get("selector")
        if selector and pod_labels and selector.items() <= pod_labels.items():
            return Source(service["metadata"]["namespace"], service["metadata"]["name"], None)
    return None


def replicas_in(slices: list[Object], port_name: str | None) -> list[Replica]:
    """A Pod counts once, though it is in a slice for each address family, and in two while it moves between them."""
    found: dict[str, Replica] = {}
    for piece in sorted(slices, key=lambda piece: piece["addressType"], reverse=True):
        ports = [entry["port"] for entry in piece.get("ports") or [] if entry.get("name", "") == port_name]
        for endpoint in piece.get("endpoints") or []:
            address, conditions = endpoint["addresses"][0], endpoint.get("conditions") or {}
            if port_name is not None and not ports:
                continue
            if ports:
                address = f"[{address}]:{ports[0]}" if ":" in address else f"{address}:{ports[0]}"
            state = "Terminating" if conditions.get("terminating") else READY if conditions.get("ready", True) else ""
            key = (endpoint.get("targetRef") or {}).get("uid", address)
            found[key] = Replica(address, endpoint.get("nodeName", ""), state or "NotReady")
    return sorted(found.values())


class Replicas:
    def __init__(self, kube: Kube, on_change: Callable[[list[Replica]], None]) -> None:
        self._kube, self._on_change = kube, on_change
        self._source: Source | None = None
        self._slices: Mirror | None = None

    def follow(self, url: str, workload: Object | None) -> None:
        labels = (urlsplit(url).hostname or "").split(".")
        namespace = workload["metadata"]["namespace"] if workload else self._kube.namespace
        try:
            services = list(self._kube.objects(SERVICES, labels[1] if labels[2:3] == ["svc"] else namespace))
        except ApiError as error:
            if error.status != 403:
                raise
            log.warning("The registry's replicas are unknown, so its address is asked many times instead. %s", error)
            return
        pod_labels = workload and workload["spec"]["template"]["metadata"].get("labels")
        self._source = find_source(services, url, self._kube.namespace, pod_labels)
        if source := self._source:

            def tell(*_: Object) -> None:
                self._on_change(replicas_in(slices.objects(), source.port))

            query = {"labelSelector": _selector(source)}
            self._slices = slices = Mirror(self._kube, ENDPOINT_SLICES, source.namespace, bool, tell, tell, **query)
            slices.start()

    def addresses(self) -> list[str] | None:
        """Of the replicas that are Ready right now. None if they can't be asked directly."""
        source = self._source
        if not source or source.port is None:
            return None
        slices = list(self._kube.objects(ENDPOINT_SLICES, source.namespace, labelSelector=_selector(source)))
        return [replica.address for replica in replicas_in(slices, source.port) if replica.state == READY]

    def stop(self) -> None:
        if self._slices:
            self._slices.stop()


def _selector(source: Source) -> str:
    return f"kubernetes.io/service-name={source.service}"
