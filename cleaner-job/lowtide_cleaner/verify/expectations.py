"""The images that objects surely expect in this registry.

A run keeps whatever might be a reference. Calling an image missing takes the opposite caution.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from lowtide.globs import glob_matcher
from lowtide.image_names import ImageRef
from lowtide.postponement import is_postponed
from lowtide.profiles import Kind, Profile
from lowtide.resources import CORE_WORKLOADS, Object
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.cluster.usage.reader import Reader
from lowtide_cleaner.cluster.usage.sources import Source
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.planning.ownership import spent_references
from lowtide_cleaner.planning.references.stored import Tags
from lowtide_cleaner.planning.usage import MAX_USERS, Owner, Usage, Use

_SERVICE_SUFFIX = re.compile(r"(?:\.svc(?:\.cluster\.local)?)?(?::(?:80|443))?$|\.svc(?:\.cluster\.local)?(?=:)").sub


def read_cluster(cluster: Cluster, inventory: Inventory, held: Tags) -> tuple[Usage, dict[ImageRef, list[Use]]]:
    """Who uses what, and which images are expected."""
    expectations = Expectations(cluster.config.registry.url, cluster.profiles, inventory.repositories)

    def expect(source: Source, obj: Object) -> None:
        # Any other kind may name an image that is yet to be built. In another cluster, a host's name means another.
        if source.kinds or source.resource in CORE_WORKLOADS:
            expectations.see(source.resource.kind, source.kinds, obj)

    reader = Reader(cluster, inventory, held, on_object=expect)
    reader.list_all()
    return reader.usage(), expectations.references()


class Expectations:
    def __init__(self, url: str | None, profiles: Sequence[Profile], stored: Container[str] = ()) -> None:
        self._stored = stored
        self._host = _plain(urlsplit(url).netloc) if url else None
        # A pattern that starts with a wildcard fits other registries' images as well.
        globs = [glob for profile in profiles for glob in profile.repositories if glob[:1].isalnum()]
        self._is_managed = glob_matcher(globs)
        self._uses: dict[ImageRef, list[Use]] = defaultdict(list)
        self._importing: set[str] = set()

    def references(self) -> dict[ImageRef, list[Use]]:
        return {found: uses for found, uses in self._uses.items() if found.repository not in self._importing}

    def see(self, kind_name: str, kinds: Sequence[Kind], obj: Object) -> None:
        if any(_is_importing(kind, obj) for kind in kinds):
            self._importing.update(name for kind in kinds if kind.owns for name in kind.owns.repositories_of(obj))
            return
        status = obj.get("status") or {}
        if obj["metadata"].get("deletionTimestamp") or status.get("phase") in ("Failed", "Succeeded"):
            return
        user, spent = Owner.of(kind_name, obj), spent_references(kinds, obj)
        waiting = _failing_pulls(status) if kind_name == "Pod" else set()
        # Annotations quote earlier versions, and a Pod's status may give any name that the node knows its image by.
        for key in obj.keys() - ({"metadata"} if kinds else {"metadata", "status"}):
            for path, text in _image_fields(key, obj[key]):
                if text not in spent and (reference := self._parse(text, path, text in waiting)):
                    uses = self._uses[reference]
                    if len(uses) < MAX_USERS and all(use.user != user for use in uses):
                        uses.append(Use(user, path))

    def _parse(self, text: str, path: str, fails_to_pull: bool) -> ImageRef | None:
        written = ImageRef.parse(text.removeprefix("docker://").removeprefix("oci://"))
        if not written.host or not written.is_valid():
            return None
        ref = written.without_host()
        is_ours = _plain(written.host) == self._host or self._is_managed(ref.repository)
        if not is_ours and not (fails_to_pull and ref.repository in self._stored):
            return None
        return ref.as_pulled() if ref.tag or ref.digest or not path.lower().endswith("url") else None


def _is_importing(kind: Kind, obj: Object) -> bool:
    unsettled = kind.postpone and kind.postpone.when(obj) and not kind.postpone.settled(obj)
    return bool(unsettled or is_postponed(obj) or any(busy and busy(obj) for busy in (kind.provisioning, kind.idle)))


def _failing_pulls(status: Object) -> set[str]:
    """A Pod that can't pull from a repository which is stored here likely means this registry, by whatever host."""
    return {
        container["image"]
        for key in ("initContainerStatuses", "containerStatuses")
        for container in status.get(key) or ()
        if container.get("state", {}).get("waiting", {}).get("reason") in ("ErrImagePull", "ImagePullBackOff")
    }


def _image_fields(path: str, value: Any) -> Iterator[tuple[str, str]]:
    """An argument or a variable may name an image that is yet to be built, so those don't count."""
    if isinstance(value, dict):
        for key, inner in value.items():
            if key != "metadata":
                yield from _image_fields(f"{path}.{key}", inner)
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _image_fields(f"{path}[{index}]", inner)
    elif isinstance(value, str) and path.lower().endswith(("image", "image.reference", "url")):
        yield path, value


def _plain(host: str) -> str:
    return _SERVICE_SUFFIX("", host.lower())
