"""What the name of a field says about its value."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from lowtide import names

# A role is a set of these bits. They are plain numbers, as a large cluster has millions of fields.
# It holds the name of an image or of a chart, or a tag or a version.
IMAGE, CHART, VERSION = 1, 2, 4
# The key itself may name an image.
_KEY = 8
# It has the role of the list or the field around it, or of the name beside it.
_OUTER, _NAMED = 16, 32
_SKIPPED = 64
# A key and its value, joined by a colon. They count only if that is a stored image.
PAIR = 128
_MEANINGS = IMAGE | CHART | VERSION

_ROLES = [
    (IMAGE, re.compile("(images?|imagename|imageref|repository|repo|registry|hub)$").search),
    (CHART, re.compile("(charts?|chartname)$").search),
    (VERSION, re.compile("(tags?|tagname|versions?|range|semver|constraints?|targetrevision|digest|sha)$").search),
    (VERSION, re.compile("(git)?(ref|commit|branch)|ver|channel|release|build(id|number)?").fullmatch),
    # An image volume names its image in `image.reference`.
    (_OUTER, re.compile("reference").fullmatch),
    (_NAMED, re.compile("values?|default").fullmatch),
]
# What says what a `value` is, as in a variable or a JSON patch.
NAMING_KEYS = ("name", "path", "key")
# Kubernetes' own bookkeeping, and the webhook's copy of Lowtide's config, which names what is to go.
_NEVER_IMAGES = {
    *("apiVersion", "resourceVersion", "managedFields", "uid", "containerID"),
    *("creationTimestamp", "lastTransitionTime", "lastUpdateTime", "startTime", "startedAt"),
    f"{names.GROUP}/config",
}
# At the top of an object, and in its metadata, these keys are Kubernetes' own, so they name no repository.
_STANDARD_KEYS = {"metadata", "labels", "annotations", "spec", "status", "data"}
_CACHED_KEYS = 1 << 15
# Of a field's path, which is only shown.
_PATH_STEPS, _STEP_LENGTH = 32, 320


class Field(NamedTuple):
    text: str
    role: int
    # The mapping or list that it is in, and its key there.
    parent: Any
    key: str | int


class Roles(dict[str | int, int]):
    """By key. `may_name` tells whether a key may itself name an image."""

    def __init__(self, may_name: Callable[[str], bool]) -> None:
        self._may_name = may_name

    def __missing__(self, key: str | int) -> int:
        if len(self) > _CACHED_KEYS:
            self.clear()
        if isinstance(key, int):
            role = _OUTER
        elif key in _NEVER_IMAGES:
            role = _SKIPPED
        else:
            word = re.sub("[^a-z]", "", key[-40:].lower())
            role = next((role for role, matches in _ROLES if matches(word)), 0) | _KEY * self._may_name(key)
        self[key] = role
        return role

    def of(self, key: str) -> int:
        return self[key] & _MEANINGS

    def fields(self, document: Any, role: int, plain: set[str], is_object: bool) -> list[Field]:
        """All that may matter: without `plain` strings, and numbers, where the key says nothing.

        This loop is much of the time that a large cluster takes.
        """
        found: list[Field] = []
        pending = [(document, role)]
        for parent, outer in pending:
            for key, value in enumerate(parent) if type(parent) is list else parent.items():
                if role := self[key]:
                    if role == _SKIPPED:
                        continue
                    if role & _KEY and not (is_object and _is_standard_key(document, parent, key)):
                        found += _of_key(parent, key, value)
                    role = self._borrowed(role, parent, key, outer) if role & (_OUTER | _NAMED) else role & _MEANINGS
                if (kind := type(value)) is str:
                    if role or value not in plain:
                        found.append(Field(value, role, parent, key))
                elif kind is dict or kind is list:
                    pending.append((value, role))
                elif role == VERSION and kind in (int, float):
                    found.append(Field(str(value), role, parent, key))
        return found

    def _borrowed(self, role: int, parent: Any, key: Any, outer: int) -> int:
        if role & _NAMED:
            return next((self.of(name) for each in NAMING_KEYS if type(name := parent.get(each)) is str), 0)
        if type(key) is int and key and type(flag := parent[key - 1]) is str and flag[:1] == "-" and "=" not in flag:
            return self.of(flag)
        return outer


def _is_standard_key(obj: dict[str, Any], parent: Any, key: Any) -> bool:
    return key in _STANDARD_KEYS and (parent is obj or parent is obj.get("metadata"))


def _of_key(parent: Any, key: Any, value: Any) -> list[Field]:
    """`shop: {tag: …}` names a repository, and `shop: b12` an image. A label such as `app: web` does neither."""
    found = [Field(key, 0, parent, key)] if type(value) is dict or ":" in key or "/" in key else []
    if type(value) is str and not value.isdigit():
        found.append(Field(f"{key}:{value}", PAIR, parent, key))
    return found


class Paths:
    """Where the fields of one object are."""

    def __init__(self, obj: Any) -> None:
        self._above: dict[int, tuple[Any, str | int]] = {}
        pending = [obj]
        for parent in pending:
            for key, value in enumerate(parent) if type(parent) is list else parent.items():
                if type(value) in (dict, list) and key not in _NEVER_IMAGES:
                    self._above[id(value)] = parent, key
                    pending.append(value)

    def of(self, field: Field) -> str:
        steps: list[str] = []
        place: tuple[Any, str | int] | None = field.parent, field.key
        while place and len(steps) < _PATH_STEPS:
            step = place[1][:_STEP_LENGTH] if isinstance(place[1], str) else place[1]
            steps.append(f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step}]")
            place = self._above.get(id(place[0]))
        return "".join(reversed(steps)).lstrip(".")
