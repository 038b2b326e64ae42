"""Finding the stored images that an object spells, in whatever field."""

import json
import re
from collections.abc import Collection, Container, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from lowtide_cleaner.layout import DIGEST_PATTERN, TAG_PATTERN
from lowtide_cleaner.planning.usage import Owner, Usage, Use

_DIGESTS = re.compile(DIGEST_PATTERN).findall
_WORDS = re.compile("[A-Za-z0-9_./:@-]+").findall
_SEGMENTS = re.compile("[A-Za-z0-9_](?:[A-Za-z0-9_.-]*[A-Za-z0-9_])?").findall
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
# Longer strings are rarely repeated. Together these bound the caches.
_CACHED_LENGTH, _CACHED_STRINGS = 512, 1 << 15
# It only repeats the names of fields.
_MANAGED = "managedFields"

Spelled = tuple[tuple[tuple[str, str], ...], tuple[str, ...]]
Path = tuple[Any, str | int] | None
_NOTHING: Spelled = ((), ())


class References:
    def __init__(self, repositories: Collection[str], usage: Usage) -> None:
        self._repositories, self._usage = repositories, usage
        self._last_segments = {segment for name in repositories for segment in _SEGMENTS(name)[-1:]}
        # Strings that spell nothing in any field, and are not JSON. Objects share most of theirs.
        self._inert: set[str] = set()
        # What the others spell, outside an image field and in one.
        self._spelled: dict[str, tuple[Spelled, Spelled]] = {}

    def add_object(self, kind: str, obj: dict[str, Any], spent: Container[str] = (), cluster: str = "") -> None:
        """Looks at every string, keys too, and opens JSON in a string. Strings in `spent` don't count."""
        user, inert = Owner.of(kind, obj), self._inert
        if not self._may_add(_strings_in(obj) - inert, user, cluster):
            return
        # Each value with its path and the name of its field.
        pending: list[tuple[Path, str, Any]] = [(None, "", obj)]
        push = pending.append
        while pending:
            path, key, value = pending.pop()
            if isinstance(value, str):
                found = self._look_up(value, key)
                if found is not _NOTHING and value not in spent:
                    self._keep(found, user, cluster, path)
                if value[:1] in ("{", "["):
                    with suppress(ValueError, RecursionError):
                        push((path, key, json.loads(value)))
            elif isinstance(value, dict):
                for name, inner in reversed(value.items()):
                    if (":" in name or "/" in name) and name not in inert and name not in spent:
                        self._keep(self._look_up(name, ""), user, cluster, (path, name))
                    if not (type(inner) is str and inner in inert) and name != _MANAGED:
                        # An image volume names its image in `image.reference`.
                        push(((path, name), key if name == "reference" else name, inner))
            elif isinstance(value, list):
                for index in range(len(value) - 1, -1, -1):
                    push(((path, index), key, value[index]))

    def _may_add(self, strings: set[str], user: Owner, cluster: str) -> bool:
        """Most objects of a large cluster repeat their siblings, and that can be told without knowing the fields."""
        usage = self._usage
        if any(len(text) > _CACHED_LENGTH or text[:1] in ("{", "[") for text in strings):
            return True
        if self._is_plain(" ".join(new := strings.difference(self._spelled))):
            self._bound_caches()
            self._inert |= new
            strings -= new
        for text in strings:
            # An image field finds all that another does.
            tags, digests = self._look_up(text, "image")
            for tag in tags:
                if usage.has_room(usage.tags, tag, user, cluster):
                    return True
            for digest in digests:
                if usage.has_room(usage.digests, digest, user, cluster):
                    return True
        return False

    def _keep(self, found: Spelled, user: Owner, cluster: str, path: Path) -> None:
        usage, (tags, digests) = self._usage, found
        for tag in tags:
            if usage.has_room(usage.tags, tag, user, cluster):
                usage.add(usage.tags, tag, Use(user, _format(path), cluster))
        for digest in digests:
            if usage.has_room(usage.digests, digest, user, cluster):
                usage.add(usage.digests, digest, Use(user, _format(path), cluster))

    def _look_up(self, text: str, key: str) -> Spelled:
        """As `spelled_in`, but quick for a string that was seen before."""
        in_image_field = key[-6:].lower().endswith(("image", "images"))
        if len(text) > _CACHED_LENGTH:
            return self._search(text, in_image_field)
        if (both := self._spelled.get(text)) is None:
            self._bound_caches()
            found = self._search(text, True)
            if found is _NOTHING and text[:1] not in ("{", "["):
                self._inert.add(text)
                return found
            both = self._spelled[text] = self._search(text, False), found
        return both[in_image_field]

    def _bound_caches(self) -> None:
        for cache in (self._inert, self._spelled):
            if len(cache) > _CACHED_STRINGS:
                cache.clear()

    def _search(self, text: str, in_image_field: bool) -> Spelled:
        found = _NOTHING if self._is_plain(text) else self.spelled_in(text, in_image_field)
        return found if any(found) else _NOTHING

    def _is_plain(self, text: str) -> bool:
        """Names, UIDs and times are new in each object. Without an escape, a repository's name cannot hide its end."""
        return "\\" not in text and self._last_segments.isdisjoint(_SEGMENTS(text)) and not _DIGESTS(text)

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


def _strings_in(obj: dict[str, Any]) -> set[str]:
    """Keys and values. This loop is much of the time that a large cluster takes."""
    strings: list[str] = []
    values: list[Any] = [obj]
    for value in values:
        if isinstance(value, str):
            strings.append(value)
        elif isinstance(value, dict):
            strings += value
            values += (value | {_MANAGED: None} if _MANAGED in value else value).values()
        elif isinstance(value, list):
            values += value
    return set(strings)


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1]:
        return chr(int(escape[1], 16))
    return "" if escape[0].endswith("\\") else " "


def _format(path: Path) -> str:
    steps: list[str] = []
    while path and len(steps) < _PATH_STEPS:
        path, step = path
        step = step[:_STEP_LENGTH] if isinstance(step, str) else step
        steps.append(f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step}]")
    return "".join(reversed(steps)).lstrip(".")
