"""Making, syncing and removing folders in a tree that the registry writes at the same time."""

import errno
import os
import stat
from contextlib import suppress

from lowtide_cleaner.storage.walk import is_known


def make_folders(path: str) -> None:
    """New folders take their parent's owner and mode, so that the registry can write there whoever runs us."""
    parent = os.path.dirname(path)
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        make_folders(parent)
        with suppress(FileExistsError):
            os.mkdir(path)
            inherit_owner(path, stat.S_IMODE(os.stat(parent).st_mode))
            sync_folder(parent)
        return
    if not stat.S_ISDIR(status.st_mode):
        raise OSError(errno.ENOTDIR, "Not a real folder", path)


def inherit_owner(path: str, mode: int) -> None:
    parent = os.stat(os.path.dirname(path))
    # Only root may give a file away, and some filesystems have no modes.
    with suppress(PermissionError):
        os.chmod(path, mode)
        os.chown(path, parent.st_uid, parent.st_gid)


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


def remove_empty_tree(path: str) -> bool:
    try:
        with os.scandir(path) as entries:
            below = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    except FileNotFoundError:
        return True
    return all(remove_if_empty(folder) or remove_empty_tree(folder) for folder in below) and remove_if_empty(path)


def remove_known(folder: str) -> bool:
    """Deletes what the registry wrote in an item's folder. Whether that was all."""
    with os.scandir(folder) as scan:
        entries = list(scan)
    whole = True
    for entry in entries:
        if not is_known(entry):
            whole = False
        elif entry.is_dir(follow_symlinks=False):
            whole &= remove_known(entry.path)
        else:
            os.unlink(entry.path)
    if whole:
        os.rmdir(folder)
    return whole
