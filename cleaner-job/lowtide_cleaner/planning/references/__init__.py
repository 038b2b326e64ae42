"""Finding the stored images that an object names: in whatever field, whole or split over several.

docs/references.md has the rules. Where a reading is only possible, it counts: keeping too much is just a cost.
"""

from collections.abc import Container, Iterator
from typing import Any

from lowtide_cleaner.planning.references.fields import Field, Paths
from lowtide_cleaner.planning.references.mentions import Mentions, Scanner
from lowtide_cleaner.planning.references.packed import Unpacker
from lowtide_cleaner.planning.references.stored import StoredNames, Tag, Tags
from lowtide_cleaner.planning.usage import Owner, Usage, Use

# Of one object's names with its ranges, each of which takes a search.
_MOST_RANGES = 100_000

Found = list[tuple[Field, Mentions]]


class References:
    """`held` are the tags in quarantine."""

    def __init__(self, stored: Tags, usage: Usage, held: Tags | None = None) -> None:
        self._stored, self._usage = StoredNames(stored, held), usage
        self._scanner = Scanner(self._stored)

    def add_object(self, kind: str, obj: dict[str, Any], spent: Container[str] = (), cluster: str = "") -> bool:
        """Whether all of it could be read within the limits. Strings in `spent` don't count."""
        unpacker = Unpacker()
        found = [each for each in self._scanner.scan(obj, unpacker) if each[0].text not in spent]
        if not found:
            return unpacker.complete
        usage, user, paths = self._usage, Owner.of(kind, obj), None

        def keep(table: dict[Any, list[Use]], key: Tag | str, *fields: Field) -> None:
            nonlocal paths
            if usage.has_room(table, key, user, cluster):
                paths = paths or Paths(obj)
                usage.add(table, key, Use(user, " with ".join(dict.fromkeys(map(paths.of, fields))), cluster))

        # Whole references first, as they tell best why an image stays.
        for field, mentions in sorted(found, key=_is_quoted):
            for tag in mentions.tags:
                keep(usage.tags, tag, field)
            for digest in mentions.digests:
                keep(usage.digests, digest, field)
        if not (names := _first_fields(found, "names")):
            return unpacker.complete
        ranges = _first_fields(found, "ranges")
        too_many = len(names) * len(ranges) > _MOST_RANGES
        for tag, fields in self._split(found, names, {} if too_many else ranges):
            keep(usage.tags, tag, *fields)
        return unpacker.complete and not too_many

    def _split(
        self, found: Found, names: dict[str, Field], ranges: dict[str, Field]
    ) -> Iterator[tuple[Tag, tuple[Field, ...]]]:
        """The images that a name in one field and a version in another make, each with those fields."""
        versions, words = _first_fields(found, "versions"), _first_fields(found, "words")
        sure, charts = _first_fields(found, "sure_names"), _first_fields(found, "charts")
        anything = words | versions
        for name, where in (names | sure).items():
            tags, values = self._stored.tags_of(name), anything if name in sure else versions
            made = [(tag, values[value]) for value in values.keys() & tags.keys() for tag in tags[value]]
            for variant in self._stored.variants.intersection(words):
                made += [
                    (tag, field) for value, field in versions.items() for tag in tags.get(f"{value}-{variant}", ())
                ]
            made += [(tag, field) for wanted, field in ranges.items() for tag in self._stored.highest(name, wanted)]
            if name in charts and not made:
                made = [(tag, where) for tag in self._stored.highest(name, "*")]
            yield from ((tag, (where, field)) for tag, field in made)


def _first_fields(found: Found, what: str) -> dict[str, Field]:
    return {value: field for field, mentions in reversed(found) for value in getattr(mentions, what)}


def _is_quoted(entry: tuple[Field, Mentions]) -> bool:
    """An image field explains more than the same name in an annotation."""
    return not entry[0].role
