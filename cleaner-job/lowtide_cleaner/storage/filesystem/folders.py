"""Making, syncing and removing folders in a tree that the registry writes at the same time."""

import errno
import os
import stat
from contextlib import suppress

from lowtide_cleaner.storage.filesystem.walk import is_known

# O_NONBLOCK, as opening a named pipe would wait for ever.
WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
# More levels than the registry makes below a repository's name.
_DEEPEST = 8
# Sticky, yet only its owner may write: nobody sets that, so it marks a folder that a killed run had not handed over.
_UNFINISHED = 0o1755


def require_real(path: str, known: set[str] | None = None) -> str:
    """The path, unless it is or passes a symbolic link. `known` saves a second look at a folder."""
    known = set() if known is None else known
    step, steps = path, []
    while step and step not in known:
        try:
            if stat.S_ISLNK(os.lstat(step).st_mode):
                raise OSError(errno.ELOOP, "A symbolic link, which Lowtide does not follow", step)
        except FileNotFoundError:
            pass
        steps.append(step)
        step = step.rpartition("/")[0]
    known.update(steps)
    return path


def is_real(path: str) -> bool:
    return os.path.realpath(path) == path


def make_folders(path: str) -> None:
    """New folders take their parent's owner and mode, so that the registry can write there whoever runs us."""
    _make_folders(require_real(path))


def _make_folders(path: str) -> None:
    parent = os.path.dirname(path)
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        _make_folders(parent)
        with suppress(FileExistsError):
            os.mkdir(path, _UNFINISHED)
            _finish_folder(path)
        return
    if not stat.S_ISDIR(status.st_mode):
        raise OSError(errno.ENOTDIR, "Not a real folder", path)
    if status.st_mode & (stat.S_ISVTX | stat.S_IWGRP | stat.S_IWOTH) == stat.S_ISVTX:
        _finish_folder(path)


def _finish_folder(path: str) -> None:
    parent = os.path.dirname(path)
    inherit_owner(path, stat.S_IMODE(os.stat(parent).st_mode))
    sync_folder(parent)


def inherit_owner(path: str, mode: int) -> None:
    parent = os.stat(os.path.dirname(path))
    # Only root may give a file away, and some filesystems have no modes.
    with suppress(PermissionError):
        os.chown(path, parent.st_uid, parent.st_gid)
    with suppress(PermissionError):
        os.chmod(path, mode)


def sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_if_empty(path: str) -> bool:
    """Whether it is gone. rmdir can't take anything that a push has just written."""
    try:
        os.rmdir(path)
    except FileNotFoundError:
        pass
    except OSError:
        return False
    return True


def remove_empty_parents(path: str, up_to: str) -> None:
    while (path := os.path.dirname(path)).startswith(f"{up_to}/") and remove_if_empty(path):
        pass


def remove_empty_repository(folder: str) -> bool:
    """Whether its own folders are gone. The one of its name stays if it holds other repositories."""
    parts = (f"{folder}/{part}" for part in ("_manifests", "_layers", "_uploads"))
    if emptied := all(not os.path.islink(part) and _remove_empty_tree(part) for part in parts):
        remove_if_empty(folder)
    return emptied


def _remove_empty_tree(path: str, depth: int = _DEEPEST) -> bool:
    if not depth:
        return False
    try:
        with os.scandir(path) as entries:
            below = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    except FileNotFoundError:
        return True
    emptied = all(remove_if_empty(folder) or _remove_empty_tree(folder, depth - 1) for folder in below)
    return emptied and remove_if_empty(path)


def remove_known(folder: str, depth: int = _DEEPEST) -> bool:
    """Deletes what the registry wrote in an item's folder. Whether that was all."""
    with os.scandir(folder) as scan:
        entries = list(scan)
    whole = True
    for entry in entries:
        if not depth or not is_known(entry):
            whole = False
        elif entry.is_dir(follow_symlinks=False):
            whole &= remove_known(entry.path, depth - 1)
        else:
            os.unlink(entry.path)
    if whole:
        os.rmdir(folder)
    return whole
