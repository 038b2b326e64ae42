"""Which kinds a cluster serves, and in which version."""

from functools import cache

from lowtide.kube import Kube
from lowtide.resources import CORE_WORKLOADS, Resource


class Served:
    """Asks once for each API group and version, so make a new one to see CRDs that came since."""

    def __init__(self, kube: Kube) -> None:
        self._get = cache(kube.find)

    def version_of(self, resource: Resource) -> Resource | None:
        """The kind in its own version if that is served, else in another."""
        if resource in CORE_WORKLOADS:
            return resource
        return self.find(resource.group, resource.plural, resource.api_version)

    def find(self, group: str, plural: str, preferred: str | None = None) -> Resource | None:
        versions = ["v1"]
        if group:
            if not (found := self._get(f"/apis/{group}")):
                return None
            versions = [*filter(None, [preferred]), *(entry["groupVersion"] for entry in found["versions"])]
        for version in versions:
            listing = self._get(f"/{'apis' if group else 'api'}/{version}") or {"resources": []}
            for entry in listing["resources"]:
                if entry["name"] == plural:
                    return Resource(version, entry["kind"], plural)
        return None
