"""Reading the kits, what builds them and what uses them."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lowtide.errors import Reason, Refused
from lowtide.kube import ApiError, Kube
from lowtide.profiles import KitKind, Kits, KitUser
from lowtide.resources import Object, Resource
from lowtide.units import first_few, parse_time
from lowtide_cleaner.cluster.cluster import or_refuse
from lowtide_cleaner.cluster.discovery import Discovery
from lowtide_cleaner.kits.tree import Kit, Tree, image_of
from lowtide_cleaner.planning.references import References
from lowtide_cleaner.planning.usage import Usage


@dataclass(frozen=True)
class Reading:
    tree: Tree
    # What is being built. Any settled kit may become its base.
    building: list[str]
    # By a kit's UID, the API path and the UID of each finished build that it owns.
    builds: Mapping[str, list[tuple[str, str]]]
    # On the monotonic clock.
    ended: float

    def refusal(self) -> Refused | None:
        if not self.building:
            return None
        return Refused(
            Reason.KIT_BUILDING,
            f"A kit is being built, and any kit may become its base: {first_few(self.building)}. "
            "Prune when that is done, or delete what is stuck.",
        )


def read(kube: Kube, section: Kits, min_age: float, held: Mapping[str, str]) -> Reading:
    """Kits first, so that whatever takes up a listed kit meanwhile is seen. `held` are reasons to stay, by UID."""
    kits, building, builds = [], [], defaultdict(list)
    with or_refuse(resource := section.kit.resource):
        for obj in _objects(kube, resource):
            kits.append(_kit(section.kit, obj))
            if not section.kit.settled(obj):
                building.append(resource.describe(obj))
    if not kits:
        return Reading(Tree([], {}, 0), [], {}, time.monotonic())
    for kind in section.builds:
        with or_refuse(kind.resource):
            for obj in _objects(kube, kind.resource):
                owners = obj["metadata"].get("ownerReferences") or []
                if kind.active(obj):
                    building.append(kind.resource.describe(obj))
                elif len(owners) == 1:
                    builds[owners[0]["uid"]].append((kind.resource.path_of(obj), obj["metadata"]["uid"]))
    users = _Users(kits)
    for user in section.users:
        with or_refuse(user.resource):
            for obj in _objects(kube, user.resource, required=True):
                users.add(user, obj)
                if user.choosing and user.choosing(obj):
                    building.append(user.resource.describe(obj))
    reasons = {kit: reason for kit in kits if (reason := users.reason(kit) or held.get(kit.uid))}
    # Creation times are cut to whole seconds, and the clocks may differ by as much.
    cutoff = kube.now() - min_age if min_age else math.inf
    return Reading(Tree(kits, reasons, cutoff), building, builds, time.monotonic())


class _Users:
    def __init__(self, kits: Sequence[Kit]) -> None:
        self._named: dict[str, str] = {}
        self._usage = Usage()
        self._references = References({kit.image.repository: () for kit in kits if kit.image}, self._usage)

    def add(self, kind: KitUser, obj: Object) -> None:
        for name in kind.kits:
            self._named.setdefault(name(obj), kind.resource.describe(obj))
        self._references.add_object(kind.kind, obj)
        # A kit may know its image only by digest, so any tag in its repository counts.
        while self._usage.tags:
            (repository, _), uses = self._usage.tags.popitem()
            self._usage.repositories.setdefault(repository, uses)

    def reason(self, kit: Kit) -> str:
        if user := self._named.get(str(kit)) or self._named.get(f"/{kit.name}"):
            return f"used by {user}"
        if not kit.image:
            return ""
        uses = self._usage.digests.get(kit.image.digest) or self._usage.repositories.get(kit.image.repository)
        return f"{uses[0].who} names its image" if uses else ""


def _objects(kube: Kube, resource: Resource, required: bool = False) -> Iterator[Object]:
    discovery = Discovery(kube)
    if discovery.serves(resource):
        yield from kube.objects(resource)
        if required and not Discovery(kube).is_whole(resource):
            raise ApiError(404, "Its CRD is being deleted, so used kits would look unused. Restore it and its objects.")
    elif other := discovery.version_of(resource):
        raise ApiError(
            404, f"The cluster serves {other.api_version}, and the profile knows {resource.version}. Update it."
        )
    elif required:
        raise ApiError(404, "The cluster has kits but not this kind, as if it were half restored. Install its CRD.")


def _kit(kind: KitKind, obj: Object) -> Kit:
    meta = obj["metadata"]
    return Kit(
        namespace=meta.get("namespace", ""),
        name=meta["name"],
        uid=meta["uid"],
        resource_version=meta["resourceVersion"],
        created=parse_time(meta["creationTimestamp"]),
        removable=kind.removable(obj),
        image=image_of(kind.image(obj)),
        base=image_of(kind.base_image(obj)),
    )
