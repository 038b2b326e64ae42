"""The config that a registry runs with: its file, with the REGISTRY_* variables on top."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lowtide import documents
from lowtide.config import FilesystemConfig, RedisConfig, S3Config, StorageConfig
from lowtide.errors import ConfigError
from lowtide.resources import Object
from lowtide_cleaner.registry.cache import DescriptorCache

# Only these are looked up, so that Secrets which don't matter here aren't read.
is_setting = re.compile(
    "REGISTRY_(STORAGE|AUTH|HTTP_(ADDR|PREFIX|TLS)|PROXY_REMOTEURL)(_.+)?|REGISTRY_(HTTP|PROXY|REDIS)"
    # A Service named registry-redis makes variables such as REGISTRY_REDIS_PORT.
    "|REGISTRY_REDIS_(ADDRS?|DB|USERNAME|(SENTINEL)?PASSWORD|MASTERNAME|TLS)(_.+)?"
).fullmatch
_NOT_DRIVERS = {"cache", "delete", "maintenance", "redirect", "tag"}
_DRIVERS: dict[str, type[FilesystemConfig | S3Config]] = {"filesystem": FilesystemConfig, "s3": S3Config}


@dataclass(frozen=True, repr=False)
class Settings:
    """It may hold secrets, so it has no repr."""

    document: Object
    # Where it came from, for people.
    origin: str

    @classmethod
    def of(cls, text: bytes | str, origin: str, variables: Mapping[str, str]) -> "Settings":
        document = _parse(text, f"The registry's config ({origin})")
        if not isinstance(document, dict):
            raise ConfigError(f"The registry's config ({origin}) is not a YAML mapping. Give the registry's own file.")
        # In order, so that REGISTRY_AUTH comes before the keys below it.
        for name in sorted(filter(is_setting, variables)):
            value = _parse(variables[name], f"The registry's variable {name}")
            if (
                name.startswith("REGISTRY_REDIS_")
                and name.endswith(("PASSWORD", "NAME"))
                and not isinstance(value, str)
            ):
                # These are text to the registry, whatever they look like.
                value = variables[name]
            document = _overridden(document, name.lower().split("_")[1:], value)
        return cls(document, origin)

    def get(self, *path: str) -> Any:
        value: Any = self.document
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def choices(self, section: str) -> list[str]:
        """A section such as `auth` is either a name, or a mapping from the name to its parameters."""
        value = self.get(section)
        return [str(key) for key in value] if isinstance(value, dict) else [str(value)] if value else []

    def driver(self) -> tuple[str, Object]:
        """Its name, and those of its parameters that the registry reads. It passes over any others."""
        drivers = sorted(set(self.choices("storage")) - _NOT_DRIVERS)
        if len(drivers) != 1:
            raise ConfigError(
                f"The registry's config ({self.origin}) and its REGISTRY_STORAGE variables name {len(drivers)} storage "
                "drivers, and need one. If that is not the file that it runs with, give the right one by "
                "--registry-config."
            )
        name, given = drivers[0].replace("s3aws", "s3"), self.get("storage", drivers[0]) or {}
        if name not in _DRIVERS or not isinstance(given, dict):
            shown = name if name.isalnum() and len(name) < 12 else "another"
            raise ConfigError(f"The registry's storage driver is {shown}, and Lowtide knows only filesystem and s3.")
        return name, {key: given[key] for key in _DRIVERS[name].model_fields if given.get(key) not in (None, "")}

    def storage(self) -> StorageConfig:
        """A relative root directory starts at the working directory, as it does for the registry."""
        return documents.validate(StorageConfig, dict([self.driver()]), f"The registry's storage ({self.origin})")

    @property
    def cache(self) -> str | None:
        section = self.get("storage", "cache")
        kind = section.get("blobdescriptor", section.get("layerinfo")) if isinstance(section, dict) else None
        return kind if kind in ("inmemory", "redis") else None

    def redis(self) -> Object:
        """Lowtide's `registry.redis`, without the password. Version 2.8 has one `addr`, and 3 has `addrs`."""
        if self.get("redis", "tls", "certificate") or self.get("redis", "sentinelpassword"):
            raise ConfigError(
                "The registry's Redis wants a client certificate or a sentinel's password, and Lowtide has neither. "
                "Turn the registry's cache off, or set it to inmemory."
            )
        authorities = self.get("redis", "tls", "rootcas")
        section = {
            "addrs": self.get("redis", "addrs") or [self.get("redis", "addr")],
            "masterName": self.get("redis", "mastername"),
            "db": self.get("redis", "db"),
            "username": self.get("redis", "username"),
            "tls": bool(authorities or self.get("redis", "tls", "enabled")),
            "caFile": authorities[0] if isinstance(authorities, list) and authorities else None,
        }
        section = {key: value for key, value in section.items() if value}
        self._checked(section)
        return section

    def open_cache(self) -> DescriptorCache | None:
        if self.cache != "redis":
            return None
        return DescriptorCache(self._checked(self.redis()), str(self.get("redis", "password") or "") or None)

    def _checked(self, redis: Object) -> RedisConfig:
        return documents.validate(RedisConfig, redis, f"The registry's redis ({self.origin})")


def _overridden(value: Any, path: list[str], new: Any) -> Any:
    """A copy, as an alias may have put the same section in two places."""
    if not path:
        return new
    key, *rest = path
    if key.isdigit() and isinstance(value, list | None):
        entries, place = value or [], int(key)
        return [*entries[:place], _overridden(next(iter(entries[place:]), None), rest, new), *entries[place + 1 :]]
    section = value if isinstance(value, dict) else {value: {}} if value and isinstance(value, str) else {}
    return section | {key: _overridden(section.get(key), rest, new)}


def _parse(text: bytes | str, what: str) -> Any:
    """The registry reads the first document, and takes the last of a repeated key."""
    return next(iter(documents.parse(text, what, strict=False)), None)
