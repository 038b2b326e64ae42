"""Lowtide's own files in storage: JSON objects with a format version."""

import gzip
import json
import zlib
from typing import Any

from lowtide.errors import Reason, Refused
from lowtide_cleaner.model import layout
from lowtide_cleaner.storage import Storage

VERSION = 1
CLUSTER = f"{layout.OWN}/cluster.json"
HISTORY = f"{layout.OWN}/history.json.gz"
LAST_SEEN = f"{layout.OWN}/last-seen.json.gz"
# A record's own numbers are times, and no date can be written past the year 9999.
LAST_TIME = 253_402_300_800


def encode(path: str, record: dict[str, Any]) -> bytes:
    data = json.dumps({"version": VERSION, **record}, separators=(",", ":")).encode()
    return gzip.compress(data, compresslevel=1) if path.endswith(".gz") else data


def write_record(storage: Storage, path: str, record: dict[str, Any]) -> None:
    storage.write(path, encode(path, record))


def read_record(storage: Storage, path: str, **fields: type | tuple[type, ...]) -> dict[str, Any] | None:
    """None if there is no such file. `fields` are the keys that it must have, with their types."""
    data = storage.read(path)
    if data is None:
        return None
    try:
        record = json.loads(gzip.decompress(data) if path.endswith(".gz") else data)
    except (ValueError, OSError, EOFError, zlib.error, RecursionError):
        record = None
    if not isinstance(record, dict) or not isinstance(record.get("version"), int):
        raise unreadable(storage, path)
    if record["version"] != VERSION:
        raise Refused(
            Reason.NEWER_FORMAT,
            f"{storage.location}/{path} has format version {record['version']}, and this release reads {VERSION}. "
            "Run the release that wrote it, or a later one.",
        )
    if not all(_is_sound(record.get(key), kind) for key, kind in fields.items()):
        raise unreadable(storage, path)
    return record


def is_time(value: object) -> bool:
    return _is_sound(value, float)


def _is_sound(value: object, kind: type | tuple[type, ...]) -> bool:
    return isinstance(value, kind) and (not isinstance(value, int | float) or 0 <= value < LAST_TIME)


def unreadable(storage: Storage, path: str) -> Refused:
    return Refused(
        Reason.RECORD_DAMAGED,
        f"Lowtide's own file {storage.location}/{path} is damaged or missing. Restore it from a backup, "
        "or follow RecordDamaged in the runbook.",
    )
