"""The names that a registry accepts."""

import re
from typing import NamedTuple

from lowtide.errors import ConfigError

DIGEST_PATTERN = "sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}"
TAG_PATTERN = "[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
HOST_PATTERN = r"(?:[A-Za-z0-9][-A-Za-z0-9.]*|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?"
# Its API is at the first.
DOCKER_HUB = ("registry-1.docker.io", "docker.io", "index.docker.io")
_COMPONENT = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"

is_digest = re.compile(DIGEST_PATTERN).fullmatch
is_tag = re.compile(TAG_PATTERN).fullmatch
is_repository = re.compile(f"{_COMPONENT}(?:/{_COMPONENT})*").fullmatch
# As clients tell a host from a repository's first segment.
_HOST = re.compile("^(?:[^/]*[.:][^/]*|localhost)/")
_SCHEME = re.compile("^[a-z-]+://")
# Four times the longest name that a registry takes.
_LONGEST = 1024


class ImageRef(NamedTuple):
    """The name of an image. As people write it, the repository may start with a host."""

    repository: str
    tag: str | None = None
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> "ImageRef":
        """Splits `[HOST/]REPO[:TAG][@DIGEST]`. Any text gives a result, which `is_valid` judges."""
        name, _, digest = text.partition("@")
        folder, slash, last = (name if digest else text).rpartition("/")
        last, colon, tag = last.partition(":")
        return cls(folder + slash + last, tag if colon else None, digest)

    @property
    def host(self) -> str:
        return match[0][:-1] if (match := _HOST.match(self.repository)) else ""

    def without_host(self) -> "ImageRef":
        return self._replace(repository=without_host(self.repository))

    def is_valid(self) -> bool:
        is_named = is_repository(without_host(self.repository))
        return bool(is_named and (self.tag is None or is_tag(self.tag)) and (not self.digest or is_digest(self.digest)))

    def repositories(self) -> list[str]:
        """The stored repositories that it may mean, likeliest first. Mirrors keep Docker Hub's own in `library/`."""
        rest = without_host(self.repository)
        return [self.repository, rest, f"library/{rest}"]

    def as_pulled(self) -> "ImageRef":
        """A client goes by the digest if there is one, and takes `latest` if there is no tag."""
        return self._replace(tag=None if self.digest else self.tag or "latest")

    def __str__(self) -> str:
        return f"{self.repository}:{self.tag}" if self.tag else f"{self.repository}@{self.digest}"


def without_host(name: str) -> str:
    return _HOST.sub("", name)


def bare(typed: str) -> str:
    """A name without what people paste around it: spaces, slashes and a scheme."""
    if len(typed) > _LONGEST:
        raise ConfigError(f"That name is longer than the limit of {_LONGEST:,} characters. Give an image's name.")
    return _SCHEME.sub("", typed.strip()).strip("/")
