"""Retention policies, as an ImageLifecyclePolicy or the config file states them."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictInt, StrictStr, model_validator

from lowtide import documents
from lowtide.documents import Model, ObjectName
from lowtide.errors import ConfigError
from lowtide.globs import example_of, glob_matcher
from lowtide.image_names import is_repository, is_tag
from lowtide.resources import POLICIES, applied_spec
from lowtide.units import parse_duration

# The CRD states the same limits.
_MOST_PATTERNS, _LONGEST_PATTERN = 100, 255


def parse_lifetime(value: object) -> float:
    """Other tools read 0 as "for ever", so it must not pass for "at once"."""
    if not (seconds := parse_duration(value)):
        raise ValueError("must be longer than 0s")
    return seconds


def _glob(characters: str, is_name: Callable[[str], object], example: str) -> AfterValidator:
    """A pattern that can match nothing, such as a regular expression, would protect nothing."""

    def check(pattern: str) -> str:
        if len(pattern) > _LONGEST_PATTERN or not re.fullmatch(f"[{characters}*?-]+", pattern):
            raise ValueError(f"{pattern[:40]!r} is not a glob such as {example}")
        if not is_name(example_of(pattern)):
            raise ValueError(
                f"{pattern[:40]!r} can match no name that a registry takes; write a glob such as {example}"
            )
        return pattern

    return AfterValidator(check)


def _not_empty(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if not patterns:
        raise ValueError("must have at least one pattern")
    return patterns


_Lifetime = Annotated[float, BeforeValidator(parse_lifetime)]
_Repositories = Annotated[
    tuple[Annotated[str, _glob("a-z0-9._/", is_repository, "ci/** (in lower case, without a host or a tag)")], ...],
    Field(max_length=_MOST_PATTERNS),
]
_Tags = Annotated[tuple[Annotated[str, _glob("A-Za-z0-9._", is_tag, "pr-*")], ...], Field(max_length=_MOST_PATTERNS)]


class PolicySpec(Model):
    repositories: Annotated[_Repositories, AfterValidator(_not_empty)]
    tags: Annotated[_Tags, AfterValidator(_not_empty)] | None = None
    labels: dict[StrictStr, StrictStr] = Field(default_factory=dict)
    keep_last: StrictInt | None = Field(None, ge=1)
    ttl: _Lifetime | None = None
    unused_for: _Lifetime | None = None
    keep_tags: _Tags = ()
    delete_untagged: StrictBool = False
    expire_action: Literal["Purge", "Retain"] = "Purge"
    priority: StrictInt = 0
    suspend: StrictBool = False

    @model_validator(mode="before")
    @classmethod
    def _no_blank_fields(cls, spec: Any) -> Any:
        """`tags:` with its only entry commented out must not read as "all tags"."""
        if blank := _blank_in(spec):
            raise ValueError(f"`{blank[0][:40]}:` has no value; give it one, or take the line out")
        return spec


class Policy(PolicySpec):
    name: ObjectName

    @cached_property
    def _matchers(self) -> tuple[Callable[[str], bool], ...]:
        return tuple(map(glob_matcher, (self.repositories, self.tags or (), self.keep_tags)))

    @property
    def is_shield(self) -> bool:
        """With neither rules nor keep lists, it keeps all that it selects."""
        return not (self.keep_last or self.ttl or self.unused_for or self.delete_untagged or self.keep_tags)

    def with_patterns(self, field: str, patterns: Iterable[str]) -> "Policy":
        fields: dict[str, Any] = {name: getattr(self, name) for name in Policy.model_fields}
        fields[field] = (*fields[field], *patterns)
        return Policy.model_construct(**fields)

    def covers(self, repository: str) -> bool:
        return self._matchers[0](repository)

    def selects(self, tag: str | None) -> bool:
        """One that names tags speaks of untagged manifests only if it says that they go."""
        return not self.tags or (self._matchers[1](tag) if tag else self.delete_untagged)

    def keeps(self, tag: str) -> bool:
        return self._matchers[2](tag)

    def has_rule_for(self, tag: str | None) -> bool:
        return bool(self.keep_last or self.ttl or self.unused_for) if tag else self.delete_untagged


def in_force(policies: Iterable[Policy]) -> list[Policy]:
    """The highest priority first."""
    return sorted((policy for policy in policies if not policy.suspend), key=lambda p: (-p.priority, p.name))


def named_once(policies: tuple[Policy, ...]) -> tuple[Policy, ...]:
    names = [policy.name for policy in policies]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"the name {repeated!r} appears twice; rename one")
    return policies


class _Metadata(Model, extra="ignore"):
    name: ObjectName


class _PolicyObject(Model):
    api_version: Literal["lowtide.dev/v1alpha1"]
    kind: Literal["ImageLifecyclePolicy"]
    metadata: _Metadata
    spec: PolicySpec
    status: Any = None


def policy_of(obj: Any, source: str) -> Policy:
    """Raises a ConfigError that names the field."""
    checked = documents.validate(_PolicyObject, as_applied(obj), source)
    return Policy.model_construct(name=checked.metadata.name, **dict(checked.spec))


def as_applied(obj: Any) -> Any:
    """With the blank fields of the file that was applied."""
    if (blank := _blank_in(applied_spec(obj))) and isinstance(obj.get("spec"), dict):
        return obj | {"spec": dict.fromkeys(blank) | obj["spec"]}
    return obj


def _blank_in(spec: Any) -> list[str]:
    return [str(key) for key, value in spec.items() if value is None] if isinstance(spec, dict) else []


def read_policy_file(path: Path) -> list[Any]:
    """The checked objects in a file that `kubectl apply` would take, without what a run ignores."""
    found = []
    for number, document in enumerate(documents.read_documents(path), 1):
        match document:
            case {"kind": "List" | "ImageLifecyclePolicyList", "items": list(objects)}:
                pass
            case _:
                objects = [document]
        for obj in objects:
            name, namespace = policy_of(obj, f"{path}, document {number}").name, obj["metadata"].get("namespace")
            found.append(obj | {"metadata": {"name": name, "namespace": str(namespace or "")}, "status": None})
    if not found:
        raise ConfigError(f"{path} holds no {POLICIES.kind}. Check that it is the right file.")
    return found


def policies_in(namespace: str | None, objects: Sequence[Any]) -> tuple[Policy, ...]:
    """Of objects that are to be applied, for the install in `namespace` if there is one yet."""
    policies = tuple(policy_of(obj, "A policy") for obj in objects)
    for policy, obj in zip(policies, objects, strict=True):
        if namespace and (given := obj["metadata"].get("namespace")) and given != namespace:
            raise ConfigError(
                f"The policy {policy.name} is in the namespace {given}, where no run would read it. "
                f"Set its metadata.namespace to {namespace}."
            )
    try:
        return named_once(policies)
    except ValueError as error:
        raise ConfigError(f"Among the policies, {error}.") from None
