"""Reading a registry's tree on a filesystem. Nothing here writes, or follows a symbolic link."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from sys import intern

from lowtide.image_names import is_digest, is_tag
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.inventory import Inventory, Link, Repository, Stat
from lowtide_cleaner.model.inventory_builder import MAX_LINK_BYTES, InventoryBuilder, names_itself, parse_link
from lowtide_cleaner.model.layout import FOLDERS, LAYER, MANIFEST, TAG, UPLOAD
from lowtide_cleaner.runtime.progress import Advance

# O_NONBLOCK, as opening a named pipe would wait for ever.
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
# All that the registry writes in an item's folder, besides digests' folders and temporary files.
_KNOWN_FILES = ("link", "data", "startedat")
_KNOWN_FOLDERS = ("current", "index", "hashstates", *layout.ALGORITHMS)
_PARTS = {"_manifests", "_layers", "_uploads"}


def read_file(path: str, limit: int) -> tuple[bytes, os.stat_result]:
    descriptor = os.open(path, _READ)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", path)
        wanted = min(status.st_size, limit)
        data = os.read(descriptor, wanted)
        while len(data) < wanted and (more := os.read(descriptor, wanted - len(data))):
            data += more
        return data, status
    finally:
        os.close(descriptor)


def read_link(folder: str, kind: str, name: str) -> tuple[Link | None, str]:
    """The link in an item's folder (None if it has none), and what is wrong with it."""
    path = f"{folder}/{layout.FILES[kind]}"
    try:
        if kind == TAG:
            if not stat.S_ISDIR(os.lstat(f"{folder}/current").st_mode):
                return Link("", 0), "the link's folder is not a real folder"
        else:
            status = os.lstat(path)
            if names_itself(name, status.st_size) and stat.S_ISREG(status.st_mode):
                return Link(name, status.st_mtime_ns), ""
        content, status = read_file(path, MAX_LINK_BYTES)
    except FileNotFoundError:
        return None, ""
    except OSError as error:
        return parse_link(error, 0)
    return parse_link(content, status.st_mtime_ns)


def is_known(entry: os.DirEntry[str]) -> bool:
    """Whether the registry could have written this entry, somewhere in an item's folder."""
    name = entry.name
    if entry.is_dir(follow_symlinks=False):
        return name in _KNOWN_FOLDERS or any(is_digest(f"{a}:{name}") for a in layout.ALGORITHMS)
    known = name in _KNOWN_FILES or name.endswith(".tmp") or (name.isdigit() and "/hashstates/" in entry.path)
    return known and entry.is_file(follow_symlinks=False)


class Walk:
    def __init__(self, root: str, inventory: Inventory) -> None:
        self._root, self._inventory, self._builder = root, inventory, InventoryBuilder(inventory)
        # Folders under blobs/ that can't be looked into. Whether their data exists is not known.
        self.opaque: set[str] = set()

    def blobs(self) -> None:
        found = self._inventory.blobs
        for algorithm, path in self._blob_folders(f"{self._root}/{layout.BLOBS}"):
            if algorithm not in layout.ALGORITHMS:
                self._unknown(path)
                continue
            for prefix, shard in self._blob_folders(path):
                for name, folder in self._blob_folders(shard):
                    digest = f"{algorithm}:{name}"
                    if name[:2] == prefix and is_digest(digest):
                        found.add(intern(digest))
                    else:
                        self._unknown(folder)

    def repositories(self, advance: Advance) -> None:
        base = f"{self._root}/{layout.REPOSITORIES}"
        pending = [base]
        for folder in pending:
            name = folder[len(base) + 1 :]
            pending += self._look_into(folder, Repository(name))
            advance(name in self._inventory.repositories)

    def stat_folder(self, folder: str, repository: Repository | None = None) -> Stat | None:
        """An upload, or a folder that lacks its file. None if it must be left alone."""
        try:
            size, mtime = 0, os.lstat(folder).st_mtime_ns
            for entry in self._tree(folder):
                if not is_known(entry):
                    self._unknown(entry.path, repository)
                    return None
                status = entry.stat(follow_symlinks=False)
                size += status.st_size if entry.name == "data" else 0
                mtime = max(mtime, status.st_mtime_ns)
        except FileNotFoundError:
            return None
        except OSError as error:
            self.damage(folder, f"the folder cannot be read: {error.strerror}")
            if repository:
                repository.edit_anomalies().has_unknown_files = True
            return None
        return Stat(size, mtime, missing_file=True)

    def damage(self, path: str, problem: str) -> None:
        self._builder.add_damage(self._relative(path), problem)

    def _look_into(self, folder: str, repository: Repository) -> list[str]:
        """Returns the folders in it that may be other repositories."""
        below = dict(self._folders(folder, repository))
        if parts := {name: below.pop(name) for name in _PARTS & below.keys()}:
            self._repository(repository, parts)
        return list(below.values())

    def _repository(self, repository: Repository, parts: dict[str, str]) -> None:
        # Tags, then manifests, then layers: the reverse of a push, so that none is seen without the next.
        if "_manifests" in parts:
            below = dict(self._folders(parts["_manifests"], repository))
            if path := below.pop("tags", ""):
                self._tags(repository, path)
            if path := below.pop("revisions", ""):
                self._digest_links(repository, MANIFEST, path)
            for path in below.values():
                self._unknown(path, repository)
        if FOLDERS[LAYER] in parts:
            self._digest_links(repository, LAYER, parts[FOLDERS[LAYER]])
        if FOLDERS[UPLOAD] in parts:
            for name, path in self._folders(parts[FOLDERS[UPLOAD]], repository, holds_links=False):
                if not layout.is_upload(name):
                    self._unknown(path, repository)
                elif status := self.stat_folder(path, repository):
                    repository.edit_anomalies().uploads[name] = status
        if not repository.size():
            for path in parts.values():
                with suppress(OSError):
                    repository.edit_anomalies().mtime = max(repository.anomalies.mtime, os.lstat(path).st_mtime_ns)
        self._builder.add_repository(repository)

    def _tags(self, repository: Repository, folder: str) -> None:
        for name, path in self._folders(folder, repository):
            if is_tag(name):
                self._link(repository, TAG, name, path)
            else:
                self._builder.add_set_aside(self._relative(path), repository)

    def _digest_links(self, repository: Repository, kind: str, folder: str) -> None:
        for algorithm, below in self._folders(folder, repository):
            if algorithm not in layout.ALGORITHMS:
                self._unknown(below, repository)
                continue
            for name, path in self._folders(below, repository):
                digest = intern(f"{algorithm}:{name}")
                if is_digest(digest):
                    self._link(repository, kind, digest, path)
                else:
                    self._unknown(path, repository)

    def _link(self, repository: Repository, kind: str, name: str, folder: str) -> None:
        link, problem = read_link(folder, kind, name)
        if link:
            self._builder.add_link(repository, kind, name, link, problem)
        elif status := self.stat_folder(folder, repository):
            self._builder.add_missing_link(repository, kind, name, status.mtime)

    def _folders(self, folder: str, repository: Repository, holds_links: bool = True) -> list[tuple[str, str]]:
        """The real folders in one under repositories/. What can't be seen there might need any blob."""
        folders, hidden = self._list(folder, repository)
        if hidden:
            repository.edit_anomalies().has_unknown_files = True
            if holds_links:
                repository.edit_anomalies().keep_all = self._inventory.listing_incomplete = True
        return folders

    def _blob_folders(self, folder: str) -> list[tuple[str, str]]:
        folders, hidden = self._list(folder, None)
        self.opaque.update(hidden)
        return folders

    def _list(self, folder: str, repository: Repository | None) -> tuple[list[tuple[str, str]], list[str]]:
        """Names and paths of real folders, and paths that the registry may see into but we can't."""
        folders, hidden = [], []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append((entry.name, entry.path))
                    elif entry.is_symlink():
                        self.damage(entry.path, "a symbolic link, which the registry follows and Lowtide does not")
                        hidden.append(entry.path)
                    else:
                        self._unknown(entry.path, repository)
        except FileNotFoundError:
            pass
        except OSError as error:
            self.damage(folder, f"the folder cannot be listed: {error.strerror}")
            hidden.append(folder)
        return folders, hidden

    def _tree(self, folder: str) -> Iterator[os.DirEntry[str]]:
        with os.scandir(folder) as scan:
            entries = list(scan)
        for entry in entries:
            yield entry
            if entry.is_dir(follow_symlinks=False):
                yield from self._tree(entry.path)

    def _unknown(self, path: str, repository: Repository | None = None) -> None:
        self._builder.add_unknown(self._relative(path), repository)

    def _relative(self, path: str) -> str:
        return path[len(self._root) + 1 :]
