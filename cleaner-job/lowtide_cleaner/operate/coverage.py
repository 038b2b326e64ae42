"""Whether runs can read all that may refer to an image: the doctor's look at kinds and other clusters."""

import re
from collections.abc import Iterator, Sequence

from lowtide.config import Config
from lowtide.errors import LowtideError
from lowtide.globs import glob_matcher
from lowtide.kube import Kube
from lowtide.profiles import Profile
from lowtide.resources import CRDS, Object, Resource
from lowtide.units import first_few, format_count
from lowtide_cleaner.cluster.cluster import or_refuse
from lowtide_cleaner.cluster.discovery import Discovery, Listable
from lowtide_cleaner.cluster.usage.sources import connect, ignored_by, require_extra_kinds, sources_of
from lowtide_cleaner.cluster.usage.unread import Unread, how_to_grant, unread_refusal
from lowtide_cleaner.operate import rights

_NAMES_AN_IMAGE = re.compile("image(s|ref|reference|name|url)?$", re.IGNORECASE).search


def kinds_read(kube: Kube, config: Config, profiles: Sequence[Profile]) -> Listable:
    served = Discovery(kube)
    declared = [found for source in sources_of(config, profiles) if (found := served.version_of(source.resource))]
    others, silent = served.listable(ignored_by(config))
    return Listable(list({str(kind): kind for kind in (*others, *declared)}.values()), silent)


def try_clusters(kube: Kube, config: Config, profiles: Sequence[Profile]) -> str:
    read = _all_kinds(kube, "", config, profiles)
    found = [f"{format_count(len(read), 'kind')} in this cluster"]
    for other in config.references.clusters:
        there = connect(other)
        with or_refuse(f"the cluster {other.name}"):
            theirs = _all_kinds(there, other.name, config, profiles)
            lacking = rights.denied(there, list(rights.to_read(theirs)), {})
        if lacking:
            fix = how_to_grant((str(right.resource) for right in lacking), other.name)
            raise LowtideError(f"Lowtide may not {first_few(tuple(map(str, lacking)))} in {other.name}. {fix}")
        found.append(f"{len(theirs)} in {other.name} ({there.host})")
        read += theirs
    require_extra_kinds(config, set(map(str, read)))
    return f"Runs read {', '.join(found)}."


def _all_kinds(kube: Kube, cluster: str, config: Config, profiles: Sequence[Profile]) -> list[Resource]:
    kinds, silent = kinds_read(kube, config, profiles)
    if silent:
        raise unread_refusal([Unread(cluster, group, str(error)) for group, error in silent.items()])
    return kinds


def ignored_image_fields(kube: Kube, config: Config, profiles: Sequence[Profile]) -> dict[str, str]:
    """For each CRD that the config has runs ignore, the shortest path of a field that seems to name an image."""
    read, unread = {str(source.resource) for source in sources_of(config, profiles)}, {}
    is_ignored = glob_matcher(config.references.ignore_kinds)
    for crd in kube.objects(CRDS) if config.references.ignore_kinds else ():
        name, spec = crd["metadata"]["name"], crd["spec"]
        if name in read or not is_ignored(name):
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
