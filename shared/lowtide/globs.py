"""Patterns for repositories and tags: `*` and `?` stay within a path segment, `**` crosses segments."""

import re
from collections.abc import Callable, Iterable

import re2

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_parts = re.compile(r"(\*\*/|\*\*|\*|\?)").split


def glob_matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Tells whether a whole name matches one of the patterns.

    RE2 takes linear time. Python's own engine backtracks, and would never finish a pattern of twenty stars.
    """
    alternatives = ["".join(_WILDCARDS.get(part) or re.escape(part) for part in _parts(each)) for each in patterns]
    if not alternatives:
        return lambda name: False
    # A folder's name need not be valid UTF-8.
    matches = re2.compile("|".join(alternatives).encode(errors="replace")).fullmatch
    return lambda name: matches(name.encode(errors="replace")) is not None


def example_of(pattern: str) -> str:
    """A name that the pattern matches. If a registry would not take this one, it takes none that matches."""
    return re.sub(r"\*+|\?", "a", pattern)
