"""Finding the stored images that an object spells, in whatever field."""

import json
import re
from collections.abc import Container, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

from lowtide_cleaner.layout import DIGEST_PATTERN, TAG_PATTERN
from lowtide_cleaner.planning.usage import Owner, Usage, Use

_DIGESTS = re.compile(DIGEST_PATTERN).findall
_WORDS = re.compile("[A-Za-z0-9_./:@-]+").findall
_TAG = re.compile(TAG_PATTERN).match
_STARTS_WITH_DIGEST = re.compile(DIGEST_PATTERN).match
# Text such as a script or embedded YAML may escape a line break or any other character, or have a field of its own.
_ESCAPE = re.compile(r"\\+(?:[nrt]|u00([0-9a-fA-F]{2}))?").sub
_IMAGE_FIELDS = re.compile(r"""(?i:image)["']?(?:\s*+[:=]|[^\S ]*+ )\s*+["']?([A-Za-z0-9_./:@-]+)""").findall
_PULL_URL = re.compile(f"(?>.*?/v2/)(.+)/manifests/({TAG_PATTERN})").match
# Four times the longest name that a registry takes. Like the atomic groups above, it keeps the time linear.
_NAME_LENGTH = 1024
# Of a field's path, which is only shown.
_PATH_STEPS, _STEP_LENGTH = 32, 320
# Longer strings are rarely repeated, and would make the cache large.
_CACHED_LENGTH = 512

Spelled = tuple[tuple[tuple[str, str], ...], tuple[str, ...]]


class References:
    def __init__(self, repositories: Container[str], usage: Usage) -> None:
        self._repositories, self._usage = repositories, usage
        self._cached = lru_cache(maxsize=1 << 16)(self.spelled_in)

    def add_object(self, kind: str, obj: dict[str, Any], spent: Container[str] = ()) -> None:
        """Strings in `spent` don't count."""
        user, usage = Owner.of(kind, obj), self._usage
        for path, key, text in _strings(obj):
            find = self._cached if len(text) <= _CACHED_LENGTH else self.spelled_in
            tags, digests = find(text, key[-6:].lower().endswith(("image", "images")))
            if (tags or digests) and text not in spent:
                use = Use(user, _format(path))
                for tag in tags:
                    usage.add(usage.tags, tag, use)
                for digest in digests:
                    usage.add(usage.digests, digest, use)

    def spelled_in(self, text: str, in_image_field: bool = False) -> Spelled:
        """Tags of stored repositories, and all digests. A name without a tag means `latest`."""
        plain = f"{text} {_ESCAPE(_unescaped, text)}" if "\\" in text else text
        tags = {tag for word in _WORDS(plain) for tag in self._tags_in(word, in_image_field)}
        tags.update(tag for word in _IMAGE_FIELDS(plain) for tag in self._tags_in(word, True))
        return tuple(tags), tuple(_DIGESTS(plain))

    def _tags_in(self, word: str, bare_counts: bool) -> Iterator[tuple[str, str]]:
        if url := _PULL_URL(word):
            word = f"{url[1]}:{url[2]}"
        # What follows an `@` is a digest, or the rest of `user@host/app:v1`.
        for name, following in pairwise([*word.split("@"), ""]):
            yield from self._tags_named(name, bare_counts, has_digest=bool(_STARTS_WITH_DIGEST(following)))

    def _tags_named(self, name: str, bare_counts: bool, has_digest: bool) -> Iterator[tuple[str, str]]:
        parts = name.split(":")
        for path, rest in pairwise(parts):
            if tag := _TAG(rest):
                for repository in self._stored(path):
                    yield repository, tag[0]
                    # The end of a sentence.
                    yield repository, tag[0].rstrip(".-")
        has_host = "/" in parts[-1] and (
            len(parts) > 1 or "." in name.partition("/")[0] or name.startswith("localhost/")
        )
        if not has_digest and (has_host or (bare_counts and len(parts) == 1)):
            for repository in self._stored(parts[-1]):
                yield repository, "latest"

    def _stored(self, path: str) -> list[str]:
        """The first segment may be a host. If neither reading is stored, a mirror's prefix may follow the host."""
        path = path.strip("/.-")
        rest = path.partition("/")[2]
        found = [name for name in (path, rest, f"library/{path}", f"library/{rest}") if name in self._repositories]
        rest = rest[-_NAME_LENGTH:]
        while not found and (rest := rest.partition("/")[2]):
            found = [rest] if rest in self._repositories else []
        return found


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1]:
        return chr(int(escape[1], 16))
    return "" if escape[0].endswith("\\") else " "


Path = tuple[Any, str | int] | None


def _strings(obj: Any) -> Iterator[tuple[Path, str, str]]:
    """Every string, keys too, with its path and the name of its field. JSON in a string is opened as well."""
    pending: list[tuple[Path, str, Any]] = [(None, "", obj)]
    while pending:
        path, key, value = pending.pop()
        if isinstance(value, str):
            yield path, key, value
            if value[:1] in ("{", "["):
                try:
                    pending.append((path, key, json.loads(value)))
                except (ValueError, RecursionError):
                    continue
        elif isinstance(value, dict):
            for name, inner in reversed(value.items()):
                if ":" in name or "/" in name:
                    yield (path, name), "", name
                # They only repeat the names of fields.
                if name != "managedFields":
                    # An image volume names its image in `image.reference`.
                    pending.append(((path, name), key if name == "reference" else name, inner))
        elif isinstance(value, list):
            pending.extend(((path, index), key, inner) for index, inner in reversed(list(enumerate(value))))


def _format(path: Path) -> str:
    steps: list[str] = []
    while path and len(steps) < _PATH_STEPS:
        path, step = path
        step = step[:_STEP_LENGTH] if isinstance(step, str) else step
        steps.append(f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step}]")
    return "".join(reversed(steps)).lstrip(".")
