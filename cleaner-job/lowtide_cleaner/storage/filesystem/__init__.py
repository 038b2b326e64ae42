"""A registry's storage on a filesystem."""

import errno
import fcntl
import json
import os
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from pathlib import Path

import msgspec

from lowtide.errors import ConfigError, Reason, Refused
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.inventory import Damage, Inventory, Stat
from lowtide_cleaner.model.layout import BLOB, FOLDERS, MANIFEST, TAG, UPLOAD, Item
from lowtide_cleaner.runtime.parallel import in_parallel_if_slow
from lowtide_cleaner.runtime.progress import Advance
from lowtide_cleaner.storage import Capacity, Guard, Isolation, Precautions, Storage
from lowtide_cleaner.storage.filesystem import folders
from lowtide_cleaner.storage.filesystem.quarantine import RenameQuarantine
from lowtide_cleaner.storage.filesystem.reserve import PIECE_BYTES, Reserve
from lowtide_cleaner.storage.filesystem.volumes import Volumes
from lowtide_cleaner.storage.filesystem.walk import Walk, read_file
from lowtide_cleaner.storage.room import NO_ROOM, Room

_LOCK = f"{layout.OWN}/lock"
_FIXED_FOLDERS = (*layout.TREE_FOLDERS, layout.BLOBS, layout.REPOSITORIES, layout.OWN, layout.RUNS)


class _LockRecord(msgspec.Struct):
    holder: str


class FilesystemStorage(Storage):
    keeps_deleted = False

    def __init__(self, root: Path) -> None:
        self.location = self._root = os.path.realpath(root)
        self._volumes = Volumes(self._root)
        self._home = self._volumes.home
        self._opaque: set[str] = set()
        self._clock_offset, self._full = 0, False
        self._reserve = Reserve(self._path(f"{layout.OWN}/reserve"))
        self._check_root(root)

    def precautions(self, isolation: Isolation) -> Precautions:
        """A rename takes along what a racing push writes. So even a read-only registry takes writes again at once."""
        return Precautions(racing=isolation is not Isolation.STOPPED)

    @contextmanager
    def lock(self, holder: str) -> Iterator[Guard]:
        """The kernel drops a dead holder's lock, and never a paused one's."""
        self._volumes.check()
        with ExitStack() as stack:
            try:
                # A folder can be locked on a full disk. Only the file can be locked over NFS.
                descriptor = os.open(self._home, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._clock_offset, self._full = time.time_ns() - time.monotonic_ns(), False
                # On a full disk there may be no lock file to read the storage's clock from.
                with suppress(OSError):
                    os.utime(descriptor)
                    self._read_clock(descriptor)
                self._reserve.spending(lambda: self._lock_file(holder, stack))
            except BlockingIOError:
                raise Refused(
                    Reason.STORAGE_LOCKED,
                    f"Another collector, {self._lock_holder()}, is at work on {self.location}. "
                    "Wait for it to end. Its lock goes when its process does.",
                ) from None
            except OSError as error:
                self._full = error.errno in NO_ROOM
                if not self._full:
                    raise Refused(
                        Reason.STORAGE_NOT_WRITABLE,
                        f"Cannot write to {self.location}: {error.strerror}. "
                        "Mount the volume read-write, and run as the registry's user and group.",
                    ) from None
            yield lambda: None

    def now(self) -> int:
        return time.monotonic_ns() + self._clock_offset

    def capacity(self) -> Capacity:
        volume = os.statvfs(self._home)
        blocks = volume.f_blocks, volume.f_blocks - volume.f_bfree, volume.f_bavail
        return Capacity(*(count * volume.f_frsize for count in blocks))

    def room(self) -> Room:
        free, reserved = self._free(), self._reserve.room()
        # The lock did not fit though the volume has room for it, so a quota is used up.
        if self._full and free.bytes >= PIECE_BYTES and free.inodes >= 2:
            return Room(0, 0)
        return Room(free.bytes + reserved.bytes, free.inodes + reserved.inodes)

    def housekeep(self, cutoff: int, guard: Guard) -> None:
        self._reserve.fill(self._free())

    def delete_at_once(self, items: Iterable[Item], guard: Guard) -> tuple[int, list[Damage]]:
        freed, damage, real = 0, [], set[str]()
        for kind, alike in groupby(items, lambda item: item.kind):
            for item in alike:
                guard()
                try:
                    with suppress(FileNotFoundError):
                        folders.remove_known(folders.require_real(self._path(item.folder), real))
                        freed += item.size
                except OSError as error:
                    damage.append(Damage(item.folder, f"the folder cannot be deleted: {error.strerror}"))
            if kind not in (UPLOAD, BLOB):
                if damage:
                    break
                # A power cut must not bring back a link whose data is gone.
                os.sync()
        return freed, damage

    def scan(self, advance: Advance) -> Inventory:
        inventory = Inventory()
        walk = Walk(self._root, inventory)
        walk.blobs()
        walk.repositories(advance)
        self._opaque = walk.opaque
        return inventory

    def read_blobs(self, digests: Collection[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        opaque = tuple(f"{folder}/" for folder in self._opaque)
        for digest in digests:
            path = self._path(layout.blob_file(digest))
            try:
                if path.startswith(opaque):
                    raise OSError(errno.EIO, "Its folder cannot be looked into")
                yield digest, read_file(path, limit)[0]
            except OSError as error:
                yield digest, error

    def stream_blob(self, digest: str) -> Iterator[bytes]:
        descriptor = os.open(self._path(layout.blob_file(digest)), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(descriptor, "rb", buffering=0) as file:
            while piece := file.read(1 << 20):
                yield piece

    def stat_blobs(self, digests: Collection[str], inventory: Inventory) -> dict[str, Stat]:
        walk, found = Walk(self._root, inventory), {}
        for digest in digests:
            folder = self._path(layout.folder_of(BLOB, "", digest))
            try:
                status = os.lstat(f"{folder}/data")
            except FileNotFoundError:
                if missing_file := walk.stat_folder(folder):
                    found[digest] = missing_file
            except OSError as error:
                walk.damage(folder, f"the folder cannot be read: {error.strerror}")
            else:
                if stat.S_ISREG(status.st_mode):
                    found[digest] = Stat(status.st_size, status.st_mtime_ns)
                else:
                    walk.damage(f"{folder}/data", "not a regular file")
        return found

    def quarantine(self, folder: str) -> RenameQuarantine:
        return RenameQuarantine(self._root, self._path(folder), self._reserve)

    def new_quarantine(self, folder: str, racing: bool, undo: bool) -> RenameQuarantine:
        return self.quarantine(folder)

    def tidy(self, items: Iterable[Item], repositories: Iterable[str], guard: Guard) -> None:
        removed: dict[str, set[str]] = defaultdict(set)
        for item in items:
            if item.kind == MANIFEST:
                removed[item.repository].add(item.name)
        base, real = self._path(layout.REPOSITORIES), set[str]()
        emptied = []

        def remove(name: str) -> None:
            guard()
            # What is left behind is untidy, and no more.
            with suppress(OSError):
                if folders.remove_empty_repository(folders.require_real(f"{base}/{name}", real)):
                    emptied.append(name)
                    removed.pop(name, None)

        list(in_parallel_if_slow(remove, repositories))
        for name in {name.rpartition("/")[0]: name for name in emptied}.values():
            folders.remove_empty_parents(f"{base}/{name}", base)
        for name, digests in removed.items():
            guard()
            with suppress(OSError):
                self._trim_histories(name, digests)

    def exists(self, path: str) -> bool:
        return os.path.lexists(self._path(path))

    def read(self, path: str) -> bytes | None:
        try:
            return read_file(self._path(path), 1 << 31)[0]
        except FileNotFoundError:
            return None

    def write(self, path: str, data: bytes) -> None:
        self._reserve.spending(lambda: self._write(self._path(path), data))

    def _write(self, target: str, data: bytes) -> None:
        folder, draft = os.path.dirname(target), f"{target}.tmp"
        folders.make_folders(folder)
        try:
            with open(os.open(draft, folders.WRITE, 0o664), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            folders.inherit_owner(draft, 0o664)
            os.rename(draft, target)
        except OSError:
            with suppress(OSError):
                os.unlink(draft)
            raise
        folders.sync_folder(folder)

    def remove(self, path: str, up_to: str) -> None:
        target = self._path(path)
        if not folders.is_real(os.path.dirname(target)):
            return
        for file in (f"{target}.tmp", target):
            with suppress(FileNotFoundError):
                os.unlink(file)
        folders.remove_empty_parents(target, self._path(up_to))

    def children(self, folder: str) -> list[str]:
        try:
            with os.scandir(self._path(folder)) as entries:
                return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        except FileNotFoundError:
            return []

    def remove_own(self) -> bool:
        self._reserve.remove()
        folders.remove_if_empty(self._path(layout.RUNS))
        self.remove(_LOCK, layout.OWN)
        return folders.remove_if_empty(self._path(layout.OWN))

    def _lock_file(self, holder: str, stack: ExitStack) -> None:
        path = self._path(_LOCK)
        folders.make_folders(os.path.dirname(path))
        with ExitStack() as attempt:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o664)
            attempt.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            folders.inherit_owner(path, 0o664)
            record = json.dumps({"version": 1, "holder": holder}).encode()
            os.pwrite(descriptor, record, 0)
            os.ftruncate(descriptor, len(record))
            self._read_clock(descriptor)
            stack.push(attempt.pop_all())

    def _read_clock(self, just_written: int) -> None:
        self._clock_offset = os.fstat(just_written).st_mtime_ns - time.monotonic_ns()

    def _free(self) -> Room:
        volume = os.statvfs(self._home)
        # Some filesystems have no fixed number of inodes, and report none.
        return Room(volume.f_bavail * volume.f_frsize, volume.f_favail if volume.f_files else sys.maxsize)

    def _path(self, path: str) -> str:
        return f"{self._root if path.startswith('docker') else self._home}/{path}"

    def _trim_histories(self, repository: str, digests: set[str]) -> None:
        tags = f"{layout.REPOSITORIES}/{repository}/{FOLDERS[TAG]}"
        for tag in self.children(tags):
            history = f"{tags}/{tag}/index/sha256"
            for name in self.children(history):
                if (digest := f"sha256:{name}") in digests:
                    entry = self._path(f"{history}/{name}")
                    if folders.is_real(entry) and not self.exists(layout.folder_of(MANIFEST, repository, digest)):
                        folders.remove_known(entry)

    def _lock_holder(self) -> str:
        with suppress(OSError, ValueError, msgspec.DecodeError):
            return msgspec.json.decode(self.read(_LOCK) or b"", type=_LockRecord).holder
        return "which has not yet given its name"

    def _check_root(self, given: Path) -> None:
        fix = "Give the registry's root directory, the one that holds docker/."
        try:
            entries = os.listdir(self._root)
        except OSError as error:
            raise ConfigError(f"Cannot open the storage folder {given}: {error.strerror}. {fix}") from None
        if "docker" not in entries and set(entries) - {layout.OWN, "lost+found"}:
            above, found, _ = f"{self._root}/".partition("/docker/")
            hint = f" Did you mean {above}?" if found and os.path.isdir(f"{above}/{layout.V2}") else ""
            raise ConfigError(f"{given} is not a registry's storage: it has no docker/ folder. {fix}{hint}")
        for folder in _FIXED_FOLDERS:
            if os.path.islink(self._path(folder)):
                raise ConfigError(
                    f"{self._path(folder)} is a symbolic link, which Lowtide does not follow. "
                    "Give the root directory that really holds the registry's tree."
                )
