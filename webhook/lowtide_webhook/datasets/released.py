"""The record of the repositories that Datasets have let go. Runs free nothing else that no Dataset owns."""

from collections.abc import Collection

from lowtide import names
from lowtide.kube import Kube
from lowtide.resources import CONFIG_MAPS

# So many of the longest names fit into a ConfigMap.
_MOST = 7000


def update(kube: Kube, released: Collection[str], claimed: Collection[str]) -> None:
    path = CONFIG_MAPS.path(kube.namespace, names.DATASETS)
    stored = ((kube.find(path) or {}).get("data") or {}).get(names.RELEASED_KEY, "").split()
    wanted = [name for name in dict.fromkeys([*stored, *sorted(released)]) if name not in claimed][-_MOST:]
    if wanted != stored:
        record = {"apiVersion": "v1", "kind": CONFIG_MAPS.kind, "metadata": {"name": names.DATASETS}}
        kube.apply(path, record | {"data": {names.RELEASED_KEY: "".join(f"{name}\n" for name in wanted)}})
