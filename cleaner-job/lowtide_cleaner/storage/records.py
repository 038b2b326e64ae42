"""Lowtide's own files in storage: JSON objects with a format version."""

import gzip
import json
import zlib
from typing import Annotated, TypeVar

import msgspec

from lowtide.errors import Reason, Refused
from lowtide_cleaner.model import layout
from lowtide_cleaner.storage import Files
from lowtide_cleaner.storage.room import NO_ROOM

VERSION = 1
CLUSTER = f"{layout.OWN}/cluster.json"
HISTORY = f"{layout.OWN}/history.json.gz"
LAST_SEEN = f"{layout.OWN}/last-seen.json.gz"
# There once a run has worked with a registry whose cache is in Redis.
REDIS = f"{layout.OWN}/redis.json"

# No date can be written past the year 9999.
Seconds = Annotated[float, msgspec.Meta(ge=0, lt=253_402_300_800)]
Count = Annotated[int, msgspec.Meta(ge=0)]


class Record(msgspec.Struct, rename="camel"):
    """Each file's model derives from it. Keys that a model does not know are passed over."""


class _Header(Record):
    version: int


R = TypeVar("R", bound=Record)


def encode(path: str, record: Record) -> bytes:
    # msgspec's own JSON refuses the names of files that are not UTF-8.
    data = json.dumps({"version": VERSION, **msgspec.to_builtins(record)}, separators=(",", ":")).encode()
    return gzip.compress(data, compresslevel=1) if path.endswith(".gz") else data


def write_record(storage: Files, path: str, record: Record) -> None:
    storage.write(path, encode(path, record))


def write_if_room(storage: Files, path: str, data: bytes) -> bool:
    """For a file whose lack must not stop a run that is about to make room."""
    try:
        storage.write(path, data)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        return False
    return True


def read_record(storage: Files, path: str, model: type[R]) -> R | None:
    """None if there is no such file."""
    if (data := storage.read(path)) is None:
        return None
    try:
        document = json.loads(gzip.decompress(data) if path.endswith(".gz") else data)
        if (version := msgspec.convert(document, _Header).version) == VERSION:
            return msgspec.convert(document, model)
    except (ValueError, msgspec.ValidationError, OSError, EOFError, zlib.error, RecursionError):
        raise unreadable(storage, path) from None
    raise Refused(
        Reason.NEWER_FORMAT,
        f"{storage.location}/{path} has format version {version}, and this release reads {VERSION}. "
        "Run the release that wrote it, or a later one.",
    )


class Damaged(Refused):
    pass


def unreadable(storage: Files, path: str) -> Damaged:
    return Damaged(
        Reason.RECORD_DAMAGED,
        f"Lowtide's own file {storage.location}/{path} is damaged or missing. Restore it from a backup, "
        "or follow RecordDamaged in the runbook.",
    )
