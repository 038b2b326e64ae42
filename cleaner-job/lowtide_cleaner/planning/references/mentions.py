"""What one string says: whole references, and the names and versions that others may complete."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from lowtide.image_names import DIGEST_PATTERN, TAG_PATTERN, without_host
from lowtide.pages import parse_json
from lowtide.semver import parse_range
from lowtide_cleaner.planning.references.fields import CHART, IMAGE, NAMING_KEYS, PAIR, VERSION, Field, Roles
from lowtide_cleaner.planning.references.packed import Unpacker, may_be_packed
from lowtide_cleaner.planning.references.stored import StoredNames, Tag, plain_version, segments

_DIGESTS = re.compile(DIGEST_PATTERN).findall
_STARTS_WITH_DIGEST = re.compile(DIGEST_PATTERN).match
_is_bare_digest = re.compile("[0-9a-f]{64}").fullmatch
_WORDS = re.compile("[A-Za-z0-9_./:@-]+").findall
_TAG = re.compile(TAG_PATTERN).match
_PULL_URL = re.compile(f"(?>.*?/v2/)(.+)/manifests/({TAG_PATTERN})").match
_is_dotted = re.compile(r"[0-9]+\.[0-9]").match
# Helm's label `shop-1.0.0`, and its file `shop-1.0.0.tgz`.
_PACKAGE = re.compile(r"(.+?)-(v?[0-9]++\.[0-9]++\.[0-9].*?)(?:\.tgz)?").fullmatch
_LONGEST_PACKAGE = 1024
# Text such as a script or embedded YAML may escape a line break or any other character.
_ESCAPE = re.compile(r"\\+(?:[nrt]|u00([0-9a-fA-F]{2}))?|%(2[Ff]|3[Aa]|40)").sub
# Helm stores the version 1.0.0+build under the tag 1.0.0_build.
_BUILD = re.compile(r"(\.[0-9]++(?:-[\w.-]{1,64}+)?)\+").sub
# `${TAG:-stable}` stands for `stable`, unless something sets it.
_DEFAULT = re.compile(r"\$\{\w{1,128}+:?[-=]([\w./:@-]{1,512}+)\}").sub
# A range in place of a tag, as in `app:~1.4` or `app:1.x`.
_TAG_RANGES = re.compile(r":(?<=\w:)((?:[~^]|[<>]=?)v?[0-9][\w.*-]{0,64}+|v?[0-9.]{2,32}+[x*])").findall
# A key in YAML, JSON, TOML or a shell, or a flag. It needs no valid document, so a template is read too.
_KEYS = re.compile(
    r"""(?<![\w./-])(([A-Za-z_-][\w./-]*+)(?:["']\s*+:|[ \t]*+:(?![^\s"'\[{])|["']?[ \t]*+=)|(--[\w.-]++)\s)"""
).split
_RANGE = re.compile(r"""(?:[\s"'\[]|[|>][-+]?\n|&\w+|- )*+([-<>=^~!|,.*+\w ]*+)""").match
# Anything but one word, a digest, or a package's version.
_is_special = re.compile(r"[^\w./:@\0-]|sha[0-9]{3}:|-v?[0-9]++\.[0-9]++\.|(?:^|\0):", re.ASCII).search
# Longer strings are known by their digest. Together these bound the caches.
_CACHED_LENGTH, _CACHED_STRINGS, _CACHED_DIGESTS = 512, 1 << 15, 1 << 12


@dataclass(slots=True)
class Mentions:
    tags: set[Tag] = field(default_factory=set)
    digests: set[str] = field(default_factory=set)
    # Names of stored repositories, whole or partial, without a tag.
    names: set[str] = field(default_factory=set)
    # Those of them that can hardly be anything else, as they have a path or stand in a field for names.
    sure_names: set[str] = field(default_factory=set)
    # Those of them that a client takes the highest version of, if it is given none.
    charts: set[str] = field(default_factory=set)
    # Those of them whose tag a template fills in, as in `app:$(params.node)`.
    templated: set[str] = field(default_factory=set)
    # Where repositories are stored, for an operator that knows their names, as in Istio's `hub`.
    folders: set[str] = field(default_factory=set)
    # What stands in a field for a tag, or looks like a version.
    versions: set[str] = field(default_factory=set)
    ranges: set[str] = field(default_factory=set)
    # Other words that are a tag somewhere in the store.
    words: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return any(getattr(self, name) for name in self.__slots__)

    def update(self, other: "Mentions") -> None:
        for name in self.__slots__:
            getattr(self, name).update(getattr(other, name))

    def frozen(self) -> "Mentions":
        """Turns the sets into tuples, for a cache. Empty sets alone would take 2 kB for each string."""
        for name in self.__slots__:
            setattr(self, name, tuple(getattr(self, name)))
        return self


_NOTHING = Mentions()


class Scanner:
    def __init__(self, stored: StoredNames) -> None:
        self._stored = stored
        self._roles = Roles(lambda key: not self._is_plain(key))
        # Strings that say nothing unless their key does, and what the others say. Objects share most of theirs.
        self._plain: set[str] = set()
        self._known: dict[tuple[str, int], Mentions] = {}
        # Every namespace has the same CA, and every revision of a Helm release much the same templates.
        self._known_long: dict[tuple[bytes, int], Mentions] = {}

    def scan(
        self, document: Any, unpacker: Unpacker, role: int = 0, depth: int = 0, *, is_object: bool
    ) -> list[tuple[Field, Mentions]]:
        """The fields that say something. `is_object` is whether the document is a Kubernetes object."""
        known = self._known
        for cache in self._plain, known:
            if len(cache) > _CACHED_STRINGS:
                cache.clear()
        fields = self._roles.fields(document, role, self._plain, is_object)
        # Names and addresses are new in each object, and one look at them all is quicker than one at each.
        new = [text for text, role, _, _ in fields if not role and (text, 0) not in known and not may_be_packed(text)]
        if new and self._is_plain("\0".join(new)):
            self._plain.update(text for text in new if len(text) <= _CACHED_LENGTH)
        found = []
        for each in fields:
            if (mentions := known.get(key := each[:2])) is None:
                if not each.role and each.text in self._plain:
                    continue
                mentions = self._read_once(*key, unpacker, depth)
            if mentions is not _NOTHING:
                found.append((each, mentions))
        return found

    def _read_once(self, text: str, role: int, unpacker: Unpacker, depth: int) -> Mentions:
        digest = hashlib.sha256(text.encode(errors="replace")).digest() if len(text) > _CACHED_LENGTH else None
        if digest and (mentions := self._known_long.get((digest, role))) is not None:
            return mentions
        mentions = self._read(text, role, unpacker, depth).frozen() or _NOTHING
        if not unpacker.complete:
            return mentions
        if digest:
            if len(self._known_long) > _CACHED_DIGESTS:
                self._known_long.clear()
            self._known_long[digest, role] = mentions
        elif mentions is _NOTHING and not role:
            self._plain.add(text)
        else:
            self._known[text, role] = mentions
        return mentions

    def _is_plain(self, text: str) -> bool:
        return not _is_special(text) and self._stored.words.isdisjoint(segments(text))

    def _read(self, text: str, role: int, unpacker: Unpacker, depth: int) -> Mentions:
        found = Mentions()
        if role == PAIR:
            path, _, tag = text.rpartition(":")
            found.tags.update((name, tag) for name in self._stored.named_by(path) if self._stored.has(name, tag))
        elif (document := _as_json(text)) is not None:
            is_object = isinstance(document, dict) and document.keys() >= {"apiVersion", "kind"}
            for _, mentions in self.scan(document, unpacker, role, depth, is_object=is_object):
                found.update(mentions)
        else:
            if role or not self._is_plain(text):
                self._read_text(found, text, role)
            for inner in unpacker.texts_in(text, depth):
                found.update(self._read(inner, role, unpacker, depth + 1))
        return found

    def _read_text(self, found: Mentions, text: str, role: int) -> None:
        unescaped = _ESCAPE(_unescaped, text) if "\\" in text or "%" in text else text
        with_builds = _BUILD(r"\1_", unescaped) if "+" in text else text
        with_defaults = _DEFAULT(r"\1", unescaped) if "${" in text else text
        for reading in {text, unescaped, with_builds, with_defaults}:
            found.digests.update(_DIGESTS(reading))
            found.ranges.update(filter(parse_range, _TAG_RANGES(reading)))
            pieces = [
                (_take_range(found, piece) if its_role == VERSION else piece, its_role)
                for piece, its_role in self._pieces(reading, role)
            ]
            whole = "".join(piece for piece, _ in pieces)
            for piece, its_role in {(whole, role), *(each for each in pieces if each[1])}:
                for word in set(_WORDS(piece)):
                    if its_role or not self._is_plain(word):
                        self._read_word(found, word, its_role)

    def _pieces(self, text: str, role: int) -> Iterator[tuple[str, int]]:
        """All of the text, cut at its keys. What follows a key, up to the next, has that key's role."""
        parts, named = _KEYS(text), 0
        yield parts[0], role
        for written, key, flag, value in zip(*(parts[start::4] for start in (1, 2, 3, 4)), strict=True):
            yield written, 0
            if key in NAMING_KEYS:
                named = self._roles.of(words[0]) if (words := _WORDS(value[:_CACHED_LENGTH])) else 0
            yield value, named if key in ("value", "default") else self._roles.of(key or flag)

    def _read_word(self, found: Mentions, word: str, role: int) -> None:
        if url := _PULL_URL(word):
            word = f"{url[1]}:{url[2]}"
        # What follows an `@` is a digest, a version, or the rest of `user@host/app:v1`.
        for name, following in pairwise([*word.split("@"), ""]):
            parts = name.split(":")
            for path, rest in pairwise(parts):
                self._read_tagged(found, path, rest, role)
            last = parts[-1]
            if _STARTS_WITH_DIGEST(following) or (len(parts) > 1 and "/" not in last):
                continue
            has_host = "/" in last and (len(parts) > 1 or without_host(last) != last)
            if has_host or role == IMAGE:
                found.tags.update((each, "latest") for each in self._stored.spelled_by(last, "latest"))
            self._read_name(found, last, CHART if parts[0] == "oci" else role)
            if "/" not in last:
                self._read_value(found, last, role)
            if len(last) < _LONGEST_PACKAGE and (package := _PACKAGE(last.rpartition("/")[2])):
                found.tags.update(self._stored.tags_of(package[1]).get(plain_version(package[2]), ()))

    def _read_tagged(self, found: Mentions, path: str, rest: str, role: int) -> None:
        tag = match[0] if (match := _TAG(rest)) else ""
        # The second is for the end of a sentence.
        tags = {(name, each) for each in {tag, tag.rstrip(".-")} - {""} for name in self._stored.spelled_by(path, each)}
        found.tags |= tags
        if not path:
            # As in `${REPOSITORY}:42`.
            self._read_value(found, tag, VERSION)
        elif "/" not in rest and not any(self._stored.has(*each) for each in tags):
            # As in `app:${TAG}`, or a default that another field overrides.
            self._read_name(found, path, role)
            if not rest and path in found.sure_names:
                found.templated.add(path)

    def _read_name(self, found: Mentions, path: str, role: int) -> None:
        if self._stored.named_by(path):
            found.names.add(path)
            is_file = path.startswith("/") and not path.startswith("//")
            if role in (IMAGE, CHART) or ("/" in path and not is_file):
                found.sure_names.add(path)
            if role == CHART:
                found.charts.add(path)
        if role == IMAGE and self._stored.repositories_in(path):
            found.folders.add(path)

    def _read_value(self, found: Mentions, text: str, role: int) -> None:
        value = plain_version(text.strip(".-"))
        if role == VERSION:
            found.versions.add(value)
            if _is_bare_digest(value):
                found.digests.add(f"sha256:{value}")
        elif value in self._stored.words and not value.isdigit():
            (found.versions if _is_dotted(value) else found.words).add(value)


def _take_range(found: Mentions, value: str) -> str:
    """Notes the range that a value starts with. Returns the value without its bounds, which are no versions in use."""
    if not (match := _RANGE(value)) or not parse_range(wanted := match[1].strip(", ")):
        return value
    found.ranges.add(wanted)
    return value[match.end() :] if wanted[0] in "<>^~" else value


def _as_json(text: str) -> Any:
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        return parse_json(text.encode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def _unescaped(escape: re.Match[str]) -> str:
    if code := escape[1] or escape[2]:
        return chr(int(code, 16))
    return "" if escape[0].endswith("\\") else " "
