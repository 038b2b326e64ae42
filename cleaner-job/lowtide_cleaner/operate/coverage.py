"""Whether runs can read all that may refer to an image: the doctor's look at kinds and other clusters."""

import re
from collections.abc import Iterator
from dataclasses import replace

from lowtide.errors import LowtideError
from lowtide.globs import glob_matcher
from lowtide.resources import CRDS, Object, Resource
from lowtide.units import first_few, format_count
from lowtide_cleaner.cluster.cluster import Cluster, or_refuse
from lowtide_cleaner.cluster.discovery import Discovery, Listable
from lowtide_cleaner.cluster.usage.sources import connect, ignored_by, require_extra_kinds, sources_of
from lowtide_cleaner.cluster.usage.unread import Unread, how_to_grant, unread_refusal
from lowtide_cleaner.operate import rights

_NAMES_AN_IMAGE = re.compile("image(s|ref|reference|name|url)?$", re.IGNORECASE).search


def kinds_read(cluster: Cluster) -> Listable:
    served, config, profiles = Discovery(cluster.kube), cluster.config, cluster.profiles
    declared = [found for source in sources_of(config, profiles) if (found := served.version_of(source.resource))]
    others, silent = served.listable(ignored_by(config))
    return Listable(list({str(kind): kind for kind in (*others, *declared)}.values()), silent)


def try_clusters(cluster: Cluster) -> str:
    read, config = _all_kinds(cluster, ""), cluster.config
    found = [f"{format_count(len(read), 'kind')} in this cluster"]
    for other in config.references.clusters:
        there = connect(other)
        with or_refuse(f"the cluster {other.name}"):
            theirs = _all_kinds(replace(cluster, kube=there), other.name)
            lacking = rights.denied(there, list(rights.to_read(theirs)), {})
        if lacking:
            fix = how_to_grant((str(right.resource) for right in lacking), config, other.name)
            raise LowtideError(f"Lowtide may not {first_few(tuple(map(str, lacking)))} in {other.name}. {fix}")
        found.append(f"{len(theirs)} in {other.name} ({there.host})")
        read += theirs
    require_extra_kinds(config, set(map(str, read)))
    return f"Runs read {', '.join(found)}."


def _all_kinds(cluster: Cluster, name: str) -> list[Resource]:
    kinds, silent = kinds_read(cluster)
    if silent:
        raise unread_refusal([Unread(name, group, str(error)) for group, error in silent.items()], cluster.config)
    return kinds


def ignored_image_fields(cluster: Cluster) -> dict[str, str]:
    """For each CRD that the config has runs ignore, the shortest path of a field that seems to name an image."""
    config, unread = cluster.config, {}
    read = {str(source.resource) for source in sources_of(config, cluster.profiles)}
    is_ignored = glob_matcher(config.references.ignore_kinds)
    for crd in cluster.kube.objects(CRDS) if config.references.ignore_kinds else ():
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
