"""Which volume the registry's files are on. A rename can't leave it, so Lowtide's own folder must be there too."""

import os
import re
from contextlib import suppress
from pathlib import Path

from lowtide.errors import Reason, Refused
from lowtide_cleaner.model import layout


class Volumes:
    def __init__(self, root: str) -> None:
        # From the innermost, each folder at which a volume can hold all of the registry's files.
        places = [*(f"{root}/{place}" for place in layout.TREE_FOLDERS[::-1]), root]
        self._root, self._mounts = root, _mount_points()
        self._top = next(filter(self._is_mount, places), root)
        # The folder that holds Lowtide's own: where that is already, or else at the top of the volume.
        self.home = next((place for place in places if os.path.lexists(f"{place}/{layout.OWN}")), self._top)

    def check(self) -> None:
        for folder in (layout.BLOBS, layout.REPOSITORIES):
            if self._is_mount(path := f"{self._root}/{folder}"):
                raise on_another_volume(path)
        if len(self.home) < len(self._top):
            raise Refused(
                Reason.STORAGE_SPLIT,
                f"{self.home}/{layout.OWN} is not on the registry's volume, so nothing can be moved into it. "
                f"Run `mv {self.home}/{layout.OWN} {self._top}/`, and run again.",
            )

    def _is_mount(self, path: str) -> bool:
        return path in self._mounts or os.path.ismount(path)


def on_another_volume(path: str) -> Refused:
    return Refused(
        Reason.STORAGE_SPLIT,
        f"{path} is on another volume than the rest of the registry's files, so it can't be moved into quarantine. "
        "Stop the registry, and put all that is under docker/ on one volume.",
    )


def _mount_points() -> set[str]:
    """Only the kernel's table shows a folder that is mounted from the same filesystem, as a hostPath may be."""
    with suppress(OSError):
        paths = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
        return {os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path)) for path in paths}
    return set()
