"""The config that the registry runs with: its file, with the REGISTRY_* variables on top."""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from lowtide.errors import ConfigError
from lowtide.image_names import ImageRef
from lowtide.resources import Object
from lowtide_cleaner.install.container import Container

_DEFAULT_FILES = {"2": "/etc/docker/registry/config.yml", "3": "/etc/distribution/config.yml"}
# What matters here of the file that both official images ship.
_IMAGE_DEFAULT = """
storage: {cache: {blobdescriptor: inmemory}, filesystem: {rootdirectory: /var/lib/registry}}
http: {addr: ":5000"}
"""
# Only these are looked up, so that Secrets which don't matter here aren't read.
_VARIABLES = re.compile("REGISTRY_(STORAGE|AUTH|HTTP_(ADDR|PREFIX|TLS)|PROXY_REMOTEURL)(_.+)?|REGISTRY_(HTTP|PROXY)")
_NOT_DRIVERS = {"cache", "delete", "maintenance", "redirect", "tag"}


@dataclass(frozen=True, repr=False)
class Settings:
    """It may hold secrets, so it has no repr."""

    document: Object
    # Where it came from, for people.
    origin: str

    def get(self, *path: str) -> Any:
        value: Any = self.document
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def choices(self, section: str) -> list[str]:
        """A section such as `auth` is either a name, or a mapping from the name to its parameters."""
        value = self.get(section)
        return [str(key) for key in value] if isinstance(value, dict) else [str(value)] if value else []

    @property
    def driver(self) -> str:
        drivers = sorted(set(self.choices("storage")) - _NOT_DRIVERS)
        if len(drivers) != 1:
            raise ConfigError(
                f"The registry's config ({self.origin}) names {len(drivers)} storage drivers, and needs one. "
                "If that is not the file that it runs with, give a copy of the right one by --registry-config."
            )
        return drivers[0]

    @property
    def cache(self) -> str | None:
        section = self.get("storage", "cache")
        kind = section.get("blobdescriptor", section.get("layerinfo")) if isinstance(section, dict) else None
        return kind if kind in ("inmemory", "redis") else None


def read_settings(container: Container, given: bytes | None = None) -> Settings:
    """`given` stands in for a file that the API doesn't show."""
    text, origin = (given, "--registry-config") if given is not None else _file(container)
    document = _parse(text, f"The registry's config ({origin})")
    if not isinstance(document, dict):
        raise ConfigError(f"The registry's config ({origin}) is not a YAML mapping. Check that the registry starts.")
    # In order, so that REGISTRY_AUTH comes before the keys below it.
    for name, value in sorted(container.variables(lambda name: bool(_VARIABLES.fullmatch(name))).items()):
        *sections, last = name.lower().split("_")[1:]
        place = document
        for section in sections:
            if not isinstance(old := place.get(section), dict):
                place[section] = {old: {}} if old and isinstance(old, str) else {}
            place = place[section]
        place[last] = _parse(value, f"The registry's variable {name}")
    return Settings(document, origin)


def _file(container: Container) -> tuple[bytes | str, str]:
    paths = _paths(container)
    for path in paths:
        if key := container.source_of(path):
            return container.read(key), str(key)
    for path in paths:
        if found := container.mounted(path):
            raise ConfigError(
                f"Cannot read the registry's config {path}: no ConfigMap or Secret of the volume "
                f"{found.volume['name']!r} holds it. Give a copy of the file by --registry-config."
            )
    return _IMAGE_DEFAULT, "in the image, taken to be the official default; if not, give --registry-config"


def _paths(container: Container) -> list[str]:
    words = container.words
    named = words[words.index("serve") + 1 :][:1] if "serve" in words else []
    if named := named or [word for word in words if word.endswith((".yml", ".yaml"))][-1:]:
        return named
    # The image's own arguments come before this variable, and only a command drops those.
    if words and (variable := container.variables("REGISTRY_CONFIGURATION_PATH".__eq__)):
        return list(variable.values())
    image = ImageRef.parse(container.spec.get("image", ""))
    version = (image.tag or "").partition(".")[0] if image.repository.rpartition("/")[2] == "registry" else ""
    return [_DEFAULT_FILES[version]] if version in _DEFAULT_FILES else list(_DEFAULT_FILES.values())


def _parse(text: bytes | str, what: str) -> Any:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError):
        # The library's message quotes the text, which may hold a secret.
        raise ConfigError(f"{what} is not valid YAML. Check that the registry starts.") from None
