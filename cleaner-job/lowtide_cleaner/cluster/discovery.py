"""Which kinds a cluster serves, and in which version."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import NamedTuple

from lowtide import names
from lowtide.kube import ApiError, Kube, in_background
from lowtide.profiles import builtin_names, load_profiles
from lowtide.resources import CORE_WORKLOADS, Object, Resource


class Listable(NamedTuple):
    kinds: list[Resource]
    # By `*.GROUP`, the API groups that would not say what they have.
    silent: dict[str, ApiError]


class Discovery:
    """Asks once for each API group and version, so make a new one to see CRDs that came since."""

    def __init__(self, kube: Kube) -> None:
        self._get = cache(kube.find)

    def serves(self, resource: Resource) -> bool:
        """Whether the kind exists in this very version."""
        return resource.plural in self._entries(resource.api_version)

    def version_of(self, resource: Resource) -> Resource | None:
        """The kind in its own version if that is served, else in another."""
        if resource in CORE_WORKLOADS:
            return resource
        return self.find(resource.group, resource.plural, resource.api_version)

    def find(self, group: str, plural: str, preferred: str | None = None) -> Resource | None:
        for version in sorted(self._groups.get(group, ()), key=lambda version: version != preferred):
            if entry := self._entries(version).get(plural):
                return Resource(version, entry["kind"], plural)
        return None

    def listable(self, is_ignored: Callable[[str], bool]) -> Listable:
        """Each kind once, in the version that the cluster prefers. `is_ignored` gets PLURAL.GROUP and *.GROUP."""
        groups = {group: versions for group, versions in self._groups.items() if not is_ignored(f"*.{group}")}
        asked = {each: in_background(partial(self._listed, each)) for versions in groups.values() for each in versions}
        kinds: dict[str, Resource] = {}
        silent = {}
        for group, versions in groups.items():
            for version in versions:
                try:
                    entries = asked[version].result()
                except ApiError as error:
                    silent[f"*.{group}"] = error
                    continue
                for plural, entry in entries.items():
                    if "/" not in plural and "list" in (entry.get("verbs") or ()):
                        kinds.setdefault(str(found := Resource(version, entry["kind"], plural)), found)
        return Listable([kind for name, kind in kinds.items() if not is_ignored(name)], silent)

    def can_watch(self, resource: Resource) -> bool:
        return resource in CORE_WORKLOADS or "watch" in self._verbs(resource)

    def is_whole(self, resource: Resource) -> bool:
        """A CRD that is being deleted is served until its last object has gone, but takes no new ones."""
        if not (found := self.version_of(resource)):
            return False
        verbs = self._verbs(found)
        return "create" in verbs or "deletecollection" not in verbs

    def _verbs(self, resource: Resource) -> list[str]:
        return self._entries(resource.api_version).get(resource.plural, {}).get("verbs") or []

    @cached_property
    def _groups(self) -> dict[str, list[str]]:
        """Their versions, the preferred one first."""
        if not (listing := self._get("/apis")) or "groups" not in listing:
            raise ApiError(0, "The API server does not list its API groups.")
        return {"": ["v1"]} | {
            group["name"]: [entry["groupVersion"] for entry in group["versions"]] for group in listing["groups"]
        }

    def _listed(self, version: str) -> dict[str, Object]:
        """For a version that the server has just named. No answer for it is no sign that it has no objects."""
        if not self._get(_path_of(version)):
            raise ApiError(404, f"The API server lists {version}, but does not say which kinds it has. Run again.")
        return self._entries(version)

    def _entries(self, version: str) -> dict[str, Object]:
        listing = self._get(_path_of(version)) or {}
        return {entry["name"]: entry for entry in listing.get("resources") or ()}


def served_profiles(served: Discovery) -> list[str]:
    """The platforms' built-in profiles of which the cluster serves any kind."""
    profiles = load_profiles(name for name in builtin_names() if name != names.DATASETS_PROFILE)
    return [profile.name for profile in profiles if any(served.version_of(kind.resource) for kind in profile.kinds)]


def _path_of(version: str) -> str:
    return f"/{'apis' if '/' in version else 'api'}/{version}"
