"""The folder that `init` writes. It replaces only what it wrote itself, and what nobody has edited since."""

import hashlib
import json
from pathlib import Path

import msgspec

from lowtide import documents
from lowtide.errors import ConfigError
from lowtide.resources import Object
from lowtide_cleaner.install.helm import VALUES
from lowtide_cleaner.install.overlay import CONFIG, POLICIES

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

    def settings(self, name: str) -> Object:
        """What is so far in the file that users edit: an overlay's config, or the chart's values."""
        if self._written and name not in self._written:
            does = "Leave out" if name == VALUES else "Give"
            raise ConfigError(f"{self._path} holds another kind of install. {does} --helm, or give -o a new folder.")
        document = documents.read_document(file) if (file := self._path / name).exists() else None
        if not isinstance(document, dict | None):
            raise ConfigError(f"{file} must be a mapping of keys to values ('key: value').")
        return document or {}

    def applies_crds(self) -> bool:
        file = self._path / "kustomization.yaml"
        return file.exists() and b"- lowtide/crds" in file.read_bytes()

    def write(self, files: dict[str, str]) -> None:
        theirs = {name for name in (CONFIG, VALUES, POLICIES) if name in self._written and (self._path / name).exists()}
        files = files | {name: self._kept(name, files[name]) for name in theirs}
        digests = {name: [_digest(_bytes(text))] for name, text in files.items()}
        known = {name: self._written.get(name, []) + digests.get(name, []) for name in self._written | digests}
        for name, ours in known.items():
            file = self._path / name
            if name not in theirs and file.exists() and _digest(file.read_bytes()) not in ours:
                fix = "Move them to its settings or to an overlay on top of this folder, and delete that file"
                if name == POLICIES:
                    fix = "The overlay now applies that file: move it aside, and put back what is to be in force"
                raise ConfigError(
                    f"{file} has changes that `lowtide init` did not make, so nothing was written. {fix}."
                )
        # Both versions are recorded first, so that a run which is cut short can be repeated.
        self._put(_RECORD, json.dumps({"version": 1, "files": known}))
        for name, text in files.items():
            self._put(name, text)
        for name in self._written.keys() - files.keys():
            (self._path / name).unlink(missing_ok=True)
        self._put(_RECORD, json.dumps({"version": 1, "files": digests}, indent=1) + "\n")

    def _kept(self, name: str, text: str) -> str:
        """The user's own text, with its comments, unless a setting has to change."""
        old = (self._path / name).read_bytes()
        is_same = name == POLICIES or documents.parse(old, name) == documents.parse(text, name)
        return old.decode(errors="surrogateescape") if is_same else text

    def _put(self, name: str, text: str) -> None:
        file = self._path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{file.name}.tmp")
        try:
            draft.write_bytes(_bytes(text))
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
            raise ConfigError(f"{self._path / _RECORD} is damaged. Give -o a new folder, and copy your settings over.")
        return files


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
