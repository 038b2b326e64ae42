"""Finding the stored images that an object names: in whatever field, whole or split over several.

docs/references.md has the rules. Where a reading is only possible, it counts: keeping too much is just a cost.
"""

import json
import re
from collections.abc import Container, Iterator
from itertools import chain
from typing import Any

from lowtide_cleaner.planning.references.fields import Field, Paths
from lowtide_cleaner.planning.references.mentions import Mentions, Scanner
from lowtide_cleaner.planning.references.packed import Unpacker
from lowtide_cleaner.planning.references.stored import StoredNames, Tag, Tags
from lowtide_cleaner.planning.usage import Owner, Usage, Use

# Of one object's names with its ranges, each of which takes a search.
_MOST_RANGES = 100_000
_NUMBERS = re.compile(r"(?<![\w.-])[0-9]++(?![\w.-])").findall
_HELM_RELEASE = "meta.helm.sh/release-name"

Found = list[tuple[Field, Mentions]]
# Images, each with the fields that make its name.
Made = Iterator[tuple[Tag, tuple[Field, ...]]]


class References:
    """`held` are the tags in quarantine."""

    def __init__(self, stored: Tags, usage: Usage, held: Tags | None = None) -> None:
        self._stored, self._usage = StoredNames(stored, held), usage
        self._scanner = Scanner(self._stored)

    def add_object(self, kind: str, obj: dict[str, Any], spent: Container[str] = (), cluster: str = "") -> bool:
        """Whether all of it could be read within the limits. Strings in `spent` don't count."""
        unpacker = Unpacker()
        found = [each for each in self._scanner.scan(obj, unpacker, is_object=True) if each[0].text not in spent]
        if not found:
            return unpacker.complete
        usage, user, paths = self._usage, Owner.of(kind, obj), None

        def keep(table: dict[Any, list[Use]], key: Tag | str, *fields: Field, note: str = "") -> None:
            nonlocal paths
            if usage.has_room(table, key, user, cluster):
                paths = paths or Paths(obj)
                where = " with ".join(dict.fromkeys(map(paths.of, fields)))
                usage.add(table, key, Use(user, f"{where}, {note}" if note else where, cluster))

        # Whole references first, as they tell best why an image stays.
        for field, mentions in sorted(found, key=_is_quoted):
            for tag in mentions.tags:
                keep(usage.tags, tag, field)
            for digest in mentions.digests:
                keep(usage.digests, digest, field)
        if _HELM_RELEASE in (obj.get("metadata", {}).get("annotations") or ()):
            for tag, field in self._released_with(found):
                keep(usage.tags, tag, field, note="whose tag a Helm hook's image may share")
        names, folders = _first_fields(found, "names"), _first_fields(found, "folders")
        if not names and not folders:
            return unpacker.complete
        ranges = _first_fields(found, "ranges")
        too_many = len(names) * len(ranges) > _MOST_RANGES
        for tag, fields in chain(
            self._split(found, names, {} if too_many else ranges),
            self._in_folders(found, folders),
            self._filled_in(found, obj),
        ):
            keep(usage.tags, tag, *fields)
        return unpacker.complete and not too_many

    def _released_with(self, found: Found) -> Iterator[tuple[Tag, Field]]:
        """A hook shows in no object until it runs. Its image mostly lies beside its release's, under the same tag."""
        for field, mentions in found:
            yield from ((other, field) for tag in mentions.tags for other in self._stored.beside(*tag))

    def _in_folders(self, found: Found, folders: dict[str, Field]) -> Made:
        versions = _first_fields(found, "versions") if folders else {}
        for folder, where in folders.items():
            for name in self._stored.repositories_in(folder):
                yield from ((tag, (where, field)) for tag, field in self._tags_among(name, versions))

    def _filled_in(self, found: Found, obj: dict[str, Any]) -> Made:
        """A template may take its tag from any field, so here even a plain number counts."""
        if templated := _first_fields(found, "templated"):
            numbers = set(_NUMBERS(json.dumps(obj).replace("\\n", " ")))
            for name, where in templated.items():
                yield from ((tag, (where,)) for tag, _ in self._tags_among(name, dict.fromkeys(numbers, where)))

    def _split(self, found: Found, names: dict[str, Field], ranges: dict[str, Field]) -> Made:
        """The images that a name in one field and a version in another make."""
        versions, words = _first_fields(found, "versions"), _first_fields(found, "words")
        sure, charts = _first_fields(found, "sure_names"), _first_fields(found, "charts")
        anything = words | versions
        for name, where in (names | sure).items():
            tags, made = self._stored.tags_of(name), self._tags_among(name, anything if name in sure else versions)
            for variant in self._stored.variants.intersection(words):
                made += [
                    (tag, field) for value, field in versions.items() for tag in tags.get(f"{value}-{variant}", ())
                ]
            made += [(tag, field) for wanted, field in ranges.items() for tag in self._stored.highest(name, wanted)]
            if name in charts and not made:
                made = [(tag, where) for tag in self._stored.highest(name, "*")]
            yield from ((tag, (where, field)) for tag, field in made)

    def _tags_among(self, name: str, values: dict[str, Field]) -> list[tuple[Tag, Field]]:
        """The tags of `name` that are among the values, each with the field that has it."""
        tags = self._stored.tags_of(name)
        return [(tag, values[value]) for value in values.keys() & tags.keys() for tag in tags[value]]


def _first_fields(found: Found, what: str) -> dict[str, Field]:
    return {value: field for field, mentions in reversed(found) for value in getattr(mentions, what)}


def _is_quoted(entry: tuple[Field, Mentions]) -> bool:
    """An image field explains more than the same name in an annotation."""
    return not entry[0].role
