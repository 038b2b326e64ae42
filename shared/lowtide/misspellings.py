"""What the author of a policy's pattern may have meant, if it matches nothing as written."""

import re
from collections.abc import Iterator

from lowtide.image_names import without_host
from lowtide.policies import Policy
from lowtide.units import format_duration

# After a digit or a wildcard, as in `1.*` or `*.*.*`, the dot is meant as a dot.
_REGEX_STAR = re.compile(r"(?<![0-9*?])\.\*")
_MOST_MONTHS = 24
_VERSIONS = [f"{digit}*.*" for digit in range(10)]


def readings(field: str, pattern: str) -> list[str]:
    """The likeliest first. `field` is `repositories`, `tags` or `keep_tags`."""
    others = _of_repositories if field == "repositories" else _of_tags
    as_globs = [pattern, _REGEX_STAR.sub("*", pattern)]
    found = [*as_globs, *(reading for each in as_globs for reading in others(each))]
    return [reading for reading in dict.fromkeys(found) if reading != pattern]


def suspicions(policy: Policy) -> list[str]:
    """Warnings for when it is applied. These patterns can be right, and only the stored names show if they are."""
    dots = [
        f"{pattern!r} is a glob, so it needs a dot there; for any ending write {_REGEX_STAR.sub('*', pattern)!r}."
        for pattern in (*policy.repositories, *(policy.tags or ()), *policy.keep_tags)
        if _REGEX_STAR.search(pattern)
    ]
    hosts = [
        f"{pattern!r} seems to start with a host; repositories have none, as in {without_host(pattern)!r}."
        for pattern in policy.repositories
        if without_host(pattern) != pattern
    ]
    minutes = [
        f"{format_duration(seconds)} is in minutes; a month is 30d."
        for seconds in (policy.ttl, policy.unused_for)
        if seconds and seconds % 60 == 0 and seconds <= _MOST_MONTHS * 60
    ]
    return [*dots[:1], *hosts[:1], *minutes[:1]]


def _of_repositories(pattern: str) -> Iterator[str]:
    for path in pattern, without_host(pattern):
        yield from (path, re.sub(r"\*+", "**", path), f"{path}/**", path.removesuffix("/**").removesuffix("/*"))


def _of_tags(pattern: str) -> Iterator[str]:
    yield from (pattern.lower(), pattern.upper(), pattern.capitalize())
    if pattern.endswith(("-", "_", ".")) or pattern == "v":
        yield f"{pattern}*"
    if pattern.endswith(".x"):
        yield f"{pattern.partition('.x')[0]}.*"
    if pattern == "v*":
        yield from _VERSIONS
    elif re.match(r"v([0-9]|[*?]+\.)", pattern):
        yield pattern[1:]
    elif pattern[0].isdigit():
        yield f"v{pattern}"
