"""An image's name, as people type it."""

import re

from lowtide.errors import ConfigError
from lowtide.image_names import without_host

# Four times the longest name that a registry takes.
_LONGEST = 1024
_SCHEME = re.compile("^[a-z-]+://")


def bare(text: str) -> str:
    if len(text) > _LONGEST:
        raise ConfigError(f"That name is longer than the limit of {_LONGEST:,} characters. Give an image's name.")
    return _SCHEME.sub("", text.strip()).strip("/")


def split(text: str) -> tuple[str, str | None, str | None]:
    """The path, which may start with a host, and the tag and the digest if it has them."""
    path, at, digest = bare(text).partition("@")
    folder, slash, last = path.rpartition("/")
    last, colon, tag = last.partition(":")
    return folder + slash + last, tag if colon else None, digest if at else None


def readings(path: str) -> list[str]:
    """The repositories that it may mean, likeliest first."""
    rest = without_host(path)
    return [path, rest, f"library/{rest}"]
