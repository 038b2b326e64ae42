"""Deleting the kits that a first reading condemned, as far as they are still unused."""

import logging
import time

from lowtide.errors import LowtideError, Reason, Refused
from lowtide.image_names import ImageRef
from lowtide.kube import ApiError, Kube
from lowtide.profiles import Kits
from lowtide.units import format_count
from lowtide_cleaner.kits.reading import Reading, read
from lowtide_cleaner.kits.tree import Kit

log = logging.getLogger(__name__)

# A precondition guards only the kit itself, not what uses it. So no delete rests on a reading older than this.
FRESH_SECONDS = 1.0
_CHANGED = "it changed meanwhile"


class Pruning:
    def __init__(self, kube: Kube, section: Kits, min_age: float) -> None:
        self._kube, self._section, self._min_age = kube, section, min_age
        self._held: dict[str, str] = {}
        self.first = self._read()
        self.planned = self.first.tree.to_delete()
        self.deleted: list[Kit] = []
        # Planned to go, but needed after all, and why.
        self.spared: dict[Kit, str] = {}

    def execute(self) -> None:
        """Never deletes more than was planned. It may stop midway, with `deleted` as far as it came."""
        pending = self.planned
        while pending:
            pending = self._delete_while_fresh(pending)

    def images_left(self) -> list[ImageRef]:
        return self.first.tree.images_of(self.deleted)

    def _read(self) -> Reading:
        return read(self._kube, self._section, self._min_age, self._held)

    def _delete_while_fresh(self, pending: list[Kit]) -> list[Kit]:
        """Returns those that need another reading."""
        reading = self._read()
        if refusal := reading.refusal():
            raise refusal
        planned = {kit.uid: kit for kit in pending}
        for kit, reason in reading.tree.kept.items():
            if kit.uid in planned:
                self.spared[planned[kit.uid]] = reason
        to_delete, gone = reading.tree.to_delete(), {kit.uid for kit in self.deleted}
        # An unplanned or changed kit stays, and so its ancestors must.
        if others := [kit for kit in to_delete if planned.get(kit.uid) != kit and kit.uid not in gone]:
            self._held |= {kit.uid: _CHANGED for kit in others}
            return pending
        to_delete = [kit for kit in to_delete if kit.uid in planned]
        for position, kit in enumerate(to_delete):
            if position and time.monotonic() - reading.ended > FRESH_SECONDS:
                return to_delete[position:]
            if not self._delete(kit):
                self._held[kit.uid] = _CHANGED
                return to_delete[position:]
            self._delete_builds(reading, kit)
        return []

    def _delete(self, kit: Kit) -> bool:
        """False if it is no longer what was read."""
        resource = self._section.kit.resource
        options = {"preconditions": {"uid": kit.uid, "resourceVersion": kit.resource_version}}
        try:
            self._kube.delete(resource.path(kit.namespace, kit.name), options)
        except ApiError as error:
            if error.status == 409:
                return False
            if error.status == 403:
                raise Refused(
                    Reason.KITS_FORBIDDEN,
                    f"This account may not delete {resource} in {kit.namespace}. Use one that may, or give the "
                    "cleaner that right by the profile's component in manifests/components.",
                ) from None
            raise
        self.deleted.append(kit)
        log.info("Deleted %s %s", resource.kind, kit)
        return True

    def _delete_builds(self, reading: Reading, kit: Kit) -> None:
        """Kubernetes would delete them soon, but until then they name the kit's image, and so keep it."""
        for path, uid in reading.builds.get(kit.uid, ()):
            try:
                self._kube.delete(path, {"preconditions": {"uid": uid}})
            except ApiError as error:
                log.warning("The build of %s keeps its image until Kubernetes deletes it: %s", kit, error)


def stopped(error: LowtideError, deleted: int) -> LowtideError:
    """A refusal promises that nothing was deleted."""
    return LowtideError(f"Stopped after deleting {format_count(deleted, 'kit')}. {error}") if deleted else error
