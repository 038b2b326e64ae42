"""Versions and ranges of them, as Helm, Flux and Argo CD read them."""

import re
from collections.abc import Callable
from typing import NamedTuple

_LONGEST_RANGE = 200
# A tag has `_` in place of `+`.
_ENDING = r"(?:-([0-9A-Za-z.-]+))?(?:[+_][0-9A-Za-z.-]+)?"
_VERSION = re.compile(rf"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+))?{_ENDING}").fullmatch
_PARTIAL = r"v?[0-9xX*]++(?:\.[0-9xX*]++){0,2}+"
_TERM = re.compile(rf"[\s,]*+(!=|>=|=>|<=|=<|~>|[=<>~^])?\s*+({_PARTIAL}){_ENDING}(?:[\s,]++|$)").match
_FROM_TO = re.compile(r"(\S+)\s+-\s+(\S+)").sub
_SYNONYMS = {None: "=", "=>": ">=", "=<": "<=", "~>": "~"}


class Version(NamedTuple):
    """They compare by precedence."""

    numbers: tuple[int, ...]
    is_release: bool
    prerelease: tuple[tuple[bool, int, str], ...]


Test = Callable[[Version], bool]


def parse_version(text: str) -> Version | None:
    match = _VERSION(text)
    return match and _version([int(number or 0) for number in match.groups()[:3]], match[4])


def parse_range(text: str) -> Test | None:
    """Such as `^1.2`, `1.x` or `>=1.0.0, <2 || 3.1`. A prerelease is in a range only if that names one."""
    if len(text) > _LONGEST_RANGE:
        return None
    alternatives = []
    for rest in _FROM_TO(r">=\1 <=\2", text).split("||"):
        terms = []
        while term := _TERM(rest):
            terms.append(term)
            rest = rest[term.end() :]
        if rest or not terms:
            return None
        alternatives.append(([_test(*term.groups()) for term in terms], any(term[3] for term in terms)))
    return lambda version: any(
        (version.is_release or takes_prereleases) and all(test(version) for test in tests)
        for tests, takes_prereleases in alternatives
    )


def _version(numbers: list[int], prerelease: str | None) -> Version:
    parts = prerelease.split(".") if prerelease else []
    order = tuple((False, int(part), "") if part.isdigit() else (True, 0, part) for part in parts)
    return Version((*numbers, 0, 0, 0)[:3], not parts, order)


def _test(operator: str | None, partial: str, prerelease: str | None) -> Test:
    given = [int(number) for number in re.findall(r"[0-9]+", re.split("[xX*]", partial)[0])]
    lowest = _version(given, prerelease)

    def shares(count: int) -> Test:
        return lambda version: version >= lowest and version.numbers[:count] == lowest.numbers[:count]

    equal: Test = lowest.__eq__ if len(given) == 3 else shares(len(given))
    tests: dict[str, Test] = {
        "=": equal,
        "!=": lambda version: not equal(version),
        ">=": lowest.__le__,
        "<": lowest.__gt__,
        ">": lambda version: version > lowest and not equal(version),
        "<=": lambda version: version < lowest or equal(version),
        "~": shares(min(len(given), 2)),
        "^": shares(next((place for place, number in enumerate(given, 1) if number), len(given))),
    }
    return tests[_SYNONYMS.get(operator) or str(operator)]
