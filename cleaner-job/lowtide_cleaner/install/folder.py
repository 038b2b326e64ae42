"""The overlay's folder. `init` replaces only what it wrote itself, and what nobody has edited since."""

import hashlib
import json
from pathlib import Path

import msgspec

from lowtide import documents
from lowtide.config import Config
from lowtide.errors import ConfigError
from lowtide.resources import Object
from lowtide_cleaner.install.overlay import CONFIG

# Each file that `init` wrote, with the digests that it may have.
_RECORD = ".lowtide-init.json"


class _Record(msgspec.Struct):
    files: dict[str, list[str]]


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path
        if path.exists() and not (path.is_dir() and ((path / _RECORD).exists() or not any(path.iterdir()))):
            raise ConfigError(f"{path} exists, and `lowtide init` did not write it. Give -o a new or empty folder.")
        self._written = self._read_record() if (path / _RECORD).exists() else {}

    def config(self) -> tuple[Object, str]:
        """The config so far, and its text."""
        if not (file := self._path / CONFIG).exists():
            return {}, ""
        document = documents.read_document(file)
        documents.validate(Config, document, str(file))
        return document or {}, file.read_text(encoding="utf-8")

    def write(self, files: dict[str, str]) -> None:
        digests = {name: [_digest(text.encode())] for name, text in files.items()}
        known = {name: self._written.get(name, []) + digests.get(name, []) for name in self._written | digests}
        for name, ours in known.items():
            file = self._path / name
            if name != CONFIG and file.exists() and _digest(file.read_bytes()) not in ours:
                raise ConfigError(
                    f"{file} has changes that `lowtide init` did not make, so nothing was written. Move them to "
                    f"{CONFIG} or to an overlay on top of this folder, and delete that file."
                )
        # Both versions are recorded first, so that a run which is cut short can be repeated.
        self._put(_RECORD, json.dumps({"version": 1, "files": known}))
        for name, text in files.items():
            self._put(name, text)
        for name in self._written.keys() - files.keys():
            (self._path / name).unlink(missing_ok=True)
        self._put(_RECORD, json.dumps({"version": 1, "files": digests}, indent=1) + "\n")

    def _put(self, name: str, text: str) -> None:
        file = self._path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{file.name}.tmp")
        try:
            draft.write_bytes(text.encode())
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)

    def _read_record(self) -> dict[str, list[str]]:
        try:
            files = msgspec.json.decode((self._path / _RECORD).read_bytes(), type=_Record).files
        except (ValueError, msgspec.DecodeError):
            files = None
        if files is None or not all(
            (self._path / name).resolve().is_relative_to(self._path.resolve()) for name in files
        ):
            raise ConfigError(f"{self._path / _RECORD} is damaged. Give -o a new folder, and copy {CONFIG} over after.")
        return files


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
