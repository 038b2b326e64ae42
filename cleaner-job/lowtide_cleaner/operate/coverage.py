"""Whether runs can read all that may refer to an image: the doctor's look at kinds and other clusters."""

import re
from collections.abc import Iterator, Sequence

from lowtide import names
from lowtide.config import Config, OtherCluster
from lowtide.errors import LowtideError
from lowtide.kube import Kube
from lowtide.profiles import Profile
from lowtide.resources import Object, Resource
from lowtide.units import first_few, format_count
from lowtide_cleaner.cluster.cluster import or_refuse
from lowtide_cleaner.cluster.served import Served
from lowtide_cleaner.cluster.sources import Source, connect, require_extra_kinds, sources_of
from lowtide_cleaner.operate import rights

_CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
_NAMES_AN_IMAGE = re.compile("image(s|ref|reference|name|url)?$", re.IGNORECASE).search


def kinds_read(kube: Kube, config: Config, profiles: Sequence[Profile]) -> list[Resource]:
    served = Served(kube)
    return [found for source in sources_of(config, profiles) if (found := served.version_of(source.resource))]


def try_clusters(kube: Kube, config: Config, profiles: Sequence[Profile]) -> str:
    read, sources = kinds_read(kube, config, profiles), sources_of(config, profiles)
    found = [f"{format_count(len(read), 'kind')} in this cluster"]
    for other in config.references.clusters:
        host, theirs = _try_cluster(other, sources)
        found.append(f"{len(theirs)} in {other.name} ({host})")
        read += theirs
    require_extra_kinds(config, set(map(str, read)))
    return f"Runs read {', '.join(found)}."


def _try_cluster(other: OtherCluster, sources: list[Source]) -> tuple[str, list[Resource]]:
    kube = connect(other)
    with or_refuse(f"the cluster {other.name}"):
        served = Served(kube)
        kinds = [found for source in sources if (found := source.served_by(served))]
        lacking = rights.denied(kube, list(rights.to_read(kinds)), {})
    if lacking:
        raise LowtideError(
            f"In the cluster {other.name}, Lowtide may not {first_few(tuple(map(str, lacking)))}. "
            "Add that to its ClusterRole there, which starts from manifests/examples/other-cluster.yaml."
        )
    return kube.host, kinds


def unread_image_fields(kube: Kube, config: Config, profiles: Sequence[Profile]) -> dict[str, str]:
    """For each CRD that no run reads, the shortest path of a field that seems to name an image."""
    read, unread = {str(source.resource) for source in sources_of(config, profiles)}, {}
    for crd in kube.objects(_CRDS):
        name, spec = crd["metadata"]["name"], crd["spec"]
        if name in read or spec["group"] == names.GROUP:
            continue
        schemas = [version["schema"]["openAPIV3Schema"] for version in spec["versions"] if version["served"]]
        if paths := [path for schema in schemas for path in _image_fields(schema, "")]:
            unread[name] = min(paths, key=len).lstrip(".")
    return unread


def _image_fields(schema: Object, path: str) -> Iterator[str]:
    for name, inner in (schema.get("properties") or {}).items():
        if _NAMES_AN_IMAGE(name) and inner.get("type") not in ("boolean", "integer", "number"):
            yield f"{path}.{name}"
        else:
            yield from _image_fields(inner, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if isinstance(inner := schema.get(key), dict):
            yield from _image_fields(inner, f"{path}[*]")
