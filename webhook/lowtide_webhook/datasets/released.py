"""The record of the tags that Datasets have let go, the newest last. Runs remove no other tag on their account.

The ConfigMap is in no manifest, so it outlasts a move from an overlay to Helm.
"""

from collections.abc import Collection
from itertools import accumulate

from lowtide import names
from lowtide.kube import Kube
from lowtide.resources import CONFIG_MAPS

# A ConfigMap holds 1 MiB.
_MOST_BYTES = 900_000


def update(kube: Kube, released: Collection[str], claimed: Collection[str]) -> None:
    path = CONFIG_MAPS.path(kube.namespace, names.DATASETS)
    stored = ((kube.find(path) or {}).get("data") or {}).get(names.RELEASED_KEY, "").split()
    wanted = [name for name in dict.fromkeys([*stored, *sorted(released)]) if name not in claimed]
    sizes = accumulate(len(name) + 1 for name in reversed(wanted))
    wanted = wanted[len(wanted) - sum(size <= _MOST_BYTES for size in sizes) :]
    if wanted != stored:
        record = {"apiVersion": "v1", "kind": CONFIG_MAPS.kind, "metadata": {"name": names.DATASETS}}
        kube.apply(path, record | {"data": {names.RELEASED_KEY: "".join(f"{name}\n" for name in wanted)}})
