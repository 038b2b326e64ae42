"""Which kinds a cluster serves, and in which version."""

from functools import cache

from lowtide.kube import Kube
from lowtide.resources import CORE_WORKLOADS, Object, Resource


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
            if entry := self._entry(version, plural):
                return Resource(version, entry["kind"], plural)
        return None

    def is_whole(self, resource: Resource) -> bool:
        """A CRD that is being deleted is served until its last object has gone, but takes no new ones."""
        if not (found := self.version_of(resource)):
            return False
        verbs = self._entry(found.api_version, found.plural).get("verbs") or ()
        return "create" in verbs or "deletecollection" not in verbs

    def _entry(self, version: str, plural: str) -> Object:
        listing = self._get(f"/{'apis' if '/' in version else 'api'}/{version}") or {"resources": []}
        return next((entry for entry in listing["resources"] if entry["name"] == plural), {})
