"""Patterns for repositories and tags: `*` and `?` stay within a path segment, `**` crosses segments."""

import re
from collections.abc import Iterable

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def compile_globs(patterns: Iterable[str]) -> re.Pattern[str]:
    """Use with `fullmatch`. No patterns match nothing."""
    alternatives = [
        "".join(_WILDCARDS.get(part) or re.escape(part) for part in re.split(r"(\*\*/|\*\*|\*|\?)", pattern))
        for pattern in patterns
    ]
    return re.compile("|".join(alternatives) or "(?!)")
