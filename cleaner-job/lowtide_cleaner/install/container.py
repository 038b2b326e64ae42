"""The registry's container, and the variables and files that it sees."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from lowtide.errors import ConfigError
from lowtide.image_names import ImageRef
from lowtide.resources import Object

Kind = Literal["ConfigMap", "Secret"]
# The data of a ConfigMap or Secret in the registry's namespace, or None if there is none by that name.
Lookup = Callable[[Kind, str], dict[str, bytes] | None]
_KINDS: dict[str, Kind] = {"configMap": "ConfigMap", "secret": "Secret"}


class Key(NamedTuple):
    kind: Kind
    name: str
    key: str

    def __str__(self) -> str:
        return f"key {self.key!r} of {self.kind} {self.name}"


class Mounted(NamedTuple):
    volume: Object
    mount: Object
    # The rest of the path, below the mount point.
    below: PurePosixPath


@dataclass(frozen=True)
class Container:
    pod: Object
    spec: Object
    lookup: Lookup

    @classmethod
    def of_registry(cls, pod: Object, lookup: Lookup, name: str | None = None) -> "Container":
        names = [spec["name"] for spec in pod["containers"]]
        best = max(map(_likeness, pod["containers"]))
        found = [spec for spec in pod["containers"] if (spec["name"] == name if name else _likeness(spec) == best)]
        if len(found) != 1:
            cause = f"There is no container {name!r}" if name else "Cannot tell which container is the registry"
            raise ConfigError(f"{cause}. Give --container with one of: {', '.join(names)}.")
        return cls(pod, found[0], lookup)

    @property
    def words(self) -> list[str]:
        """Of the command line, also where a shell runs it."""
        return [word for part in _command(self.spec) for word in re.findall(r"""[^\s;"']+""", self.expand(part))]

    def variables(self, wanted: Callable[[str], bool]) -> dict[str, str]:
        return self._variables(wanted, self.spec.get("env") or [])

    def secret_behind(self, variable: str) -> Key | None:
        """The Secret's key that a variable takes its value from, if it is one."""
        for entry in reversed(self.spec.get("env") or []):
            if entry["name"] == variable:
                found = (entry.get("valueFrom") or {}).get("secretKeyRef")
                return Key("Secret", found["name"], found["key"]) if found and self._value(entry, []) else None
        for source in reversed(self.spec.get("envFrom") or []):
            prefix, name = source.get("prefix", ""), (source.get("secretRef") or {}).get("name")
            if name and variable.startswith(prefix) and variable[len(prefix) :] in (self.lookup("Secret", name) or {}):
                return Key("Secret", name, variable[len(prefix) :])
        return None

    def expand(self, text: str, env: list[Object] | None = None) -> str:
        """Fills in `$(NAME)` as the kubelet does."""
        if not (named := set(re.findall(r"\$\((\w+)\)", text))):
            return text
        values = self._variables(named.__contains__, self.spec.get("env") or [] if env is None else env)
        return re.sub(r"\$\$|\$\((\w+)\)", lambda match: values.get(match[1], match[0]) if match[1] else "$", text)

    def mounted(self, path: str) -> Mounted | None:
        """The innermost mount that holds a path."""
        target = self.absolute(path)
        holding = [(point, mount) for point, mount in self.mounts() if target.is_relative_to(point)]
        if not holding:
            return None
        point, mount = max(holding, key=lambda entry: len(entry[0].parts))
        volume = next(volume for volume in self.pod["volumes"] if volume["name"] == mount["name"])
        return Mounted(volume, mount, target.relative_to(point))

    def mounts(self) -> list[tuple[PurePosixPath, Object]]:
        return [(self.absolute(mount["mountPath"]), mount) for mount in self.spec.get("volumeMounts") or []]

    def absolute(self, path: str) -> PurePosixPath:
        return PurePosixPath(posixpath.normpath(posixpath.join(self.spec.get("workingDir") or "/", path)))

    def source_of(self, path: str) -> Key | None:
        """The key that is mounted as this file, if a ConfigMap or Secret has it."""
        if not (found := self.mounted(path)):
            return None
        inside = PurePosixPath(found.mount.get("subPath") or "") / found.below
        for kind, name, items in _projections(found.volume):
            keys = [item["key"] for item in items if PurePosixPath(item["path"]) == inside] if items else [str(inside)]
            if keys and keys[0] in (self.lookup(kind, name) or {}):
                return Key(kind, name, keys[0])
        return None

    def read(self, key: Key) -> bytes:
        data = self.lookup(key.kind, key.name)
        if data is None:
            raise ConfigError(f"There is no {key.kind} {key.name} in the registry's namespace. Create it first.")
        if key.key not in data:
            raise ConfigError(f"There is no {key}, which has: {', '.join(sorted(data))}. Name one of those, or add it.")
        return data[key.key]

    def _variables(self, wanted: Callable[[str], bool], env: list[Object]) -> dict[str, str]:
        values = {}
        for source in self.spec.get("envFrom") or []:
            for field, kind in _KINDS.items():
                if reference := source.get(f"{field}Ref"):
                    data = self.lookup(kind, reference["name"])
                    if data is None and not reference.get("optional"):
                        raise ConfigError(f"The registry's {kind} {reference['name']} is missing. Create it first.")
                    for key, value in (data or {}).items():
                        if wanted(name := source.get("prefix", "") + key):
                            values[name] = value.decode(errors="replace")
        for place, entry in enumerate(env):
            if wanted(entry["name"]) and (text := self._value(entry, env[:place])) is not None:
                values[entry["name"]] = text
        return values

    def _value(self, entry: Object, earlier: list[Object]) -> str | None:
        if not (source := entry.get("valueFrom")):
            return self.expand(entry.get("value", ""), earlier)
        for field, kind in _KINDS.items():
            if reference := source.get(f"{field}KeyRef"):
                if reference.get("optional") and reference["key"] not in (self.lookup(kind, reference["name"]) or {}):
                    return None
                return self.read(Key(kind, reference["name"], reference["key"])).decode(errors="replace")
        # It differs from Pod to Pod, so it stays a placeholder.
        return f"$({entry['name']})"


def _command(spec: Object) -> list[str]:
    return [*(spec.get("command") or []), *(spec.get("args") or [])]


def _likeness(spec: Object) -> int:
    """A UI or an exporter beside the registry often has `registry` in its name too, so only whole names count."""
    image = ImageRef.parse(spec.get("image", "")).repository.rpartition("/")[2]
    return (
        (image in ("registry", "distribution", "docker-registry"))
        + (spec["name"] in ("registry", "distribution", "docker-registry"))
        + 2 * bool(re.search(r"(^|registry\s+)serve\b", " ".join(_command(spec))))
        + any(re.match("REGISTRY_(STORAGE|HTTP)_", entry["name"]) for entry in spec.get("env") or [])
    )


def _projections(volume: Object) -> Iterator[tuple[Kind, str, list[Object]]]:
    for source in (volume.get("projected") or {}).get("sources") or [volume]:
        for field, kind in _KINDS.items():
            if found := source.get(field):
                yield kind, found.get("secretName") or found["name"], found.get("items") or []
