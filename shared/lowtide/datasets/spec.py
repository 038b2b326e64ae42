"""What a Dataset and a DataLifecyclePolicy state, and the lifecycle that follows from both."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, StrictInt, StrictStr, model_validator

from lowtide import documents, schedule
from lowtide.datasets.sources import Source
from lowtide.documents import Model
from lowtide.errors import ConfigError
from lowtide.resources import DATA_POLICIES, DATASETS, Object, applied_spec
from lowtide.units import parse_duration

NEVER = "never"
_LONGEST_NAME = 63
_next_run = lru_cache(maxsize=4096)(schedule.next_run)


def _interval(text: str) -> str:
    """Other tools read 0 as "never", so it must not pass for "at once"."""
    if text != NEVER and parse_duration(text) < 1:
        raise ValueError(f"must be at least 1s, or {NEVER}")
    return text


def _is_cron(text: str) -> bool:
    return text.startswith("@") or "*" in text or len(text.split()) >= 5


def _refresh(text: str) -> str:
    if not _is_cron(text := text.strip()):
        try:
            return _interval(text)
        except ValueError:
            raise ValueError(f"must be an interval such as 1h, a schedule such as '0 3 * * *', or {NEVER}") from None
    try:
        if _next_run(text, None, time.time() // 86400 * 86400) is None:
            raise ValueError("never fires; check its day and month")
    except ConfigError as error:
        raise ValueError(str(error).replace("A CronJob refuses", "cannot read").rstrip(".")) from None
    return text


def _zone(text: str) -> str:
    try:
        schedule.check_zone(text)
    except ConfigError:
        raise ValueError("must be an IANA name, such as Europe/Berlin") from None
    return text


class Lifecycle(Model):
    """A field that is not stated is left to a policy, and then to its default."""

    refresh: Annotated[str, AfterValidator(_refresh)] = NEVER
    time_zone: Annotated[str, AfterValidator(_zone)] = "UTC"
    verify: Annotated[str, AfterValidator(_interval)] = "24h"
    ttl: Annotated[str, AfterValidator(_interval)] = NEVER
    expire_action: Literal["Purge", "Retain"] = "Purge"

    def over(self, other: "Lifecycle") -> "Lifecycle":
        return other.model_copy(update=self.model_dump(exclude_unset=True))

    def refresh_after(self, last: float) -> float | None:
        return _next_run(self.refresh, self.time_zone, last) if _is_cron(self.refresh) else _after(self.refresh, last)

    def verify_after(self, last: float) -> float | None:
        return _after(self.verify, last)

    def expiry(self, created: float) -> float | None:
        return _after(self.ttl, created)


def _after(interval: str, start: float) -> float | None:
    return None if interval == NEVER else start + parse_duration(interval)


class _Requirement(Model):
    key: str = Field(min_length=1)
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[StrictStr, ...] = ()

    @model_validator(mode="after")
    def _values_fit(self) -> "_Requirement":
        if bool(self.values) != self.operator.endswith("In"):
            raise ValueError("`values` go with In and NotIn, which need them")
        return self

    def matches(self, labels: Mapping[str, str]) -> bool:
        is_there = labels.get(self.key) in self.values if self.values else self.key in labels
        return is_there == (self.operator in ("In", "Exists"))


class Selector(Model):
    """As in Kubernetes, an empty one selects all."""

    match_labels: dict[str, StrictStr] = Field(default_factory=dict)
    match_expressions: tuple[_Requirement, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _labels_have_a_heading(cls, value: Any) -> Any:
        """A Pod's nodeSelector has none."""
        for key, inner in value.items() if isinstance(value, dict) else ():
            if isinstance(inner, str) and not str(key).startswith("match"):
                raise ValueError(f"has no key {str(key)[:60]!r}; labels go under matchLabels")
        return value

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(e.matches(labels) for e in self.match_expressions)


class ToNodes(Model):
    selector: Selector = Selector()
    max_parallel: StrictInt = Field(3, ge=1)


class ToDragonfly(Model):
    scope: Literal["single_seed_peer", "all_seed_peers", "all_peers"] = "all_seed_peers"


class Distribution(Model):
    nodes: ToNodes | None = None
    dragonfly: ToDragonfly | None = None


def _named_once(sources: tuple[Source, ...]) -> tuple[Source, ...]:
    if not sources:
        raise ValueError("must have at least one")
    if len({source.name for source in sources}) < len(sources):
        raise ValueError("two have the same name; rename one")
    return sources


class DatasetSpec(Model):
    sources: Annotated[tuple[Source, ...], Field(max_length=50), AfterValidator(_named_once)]
    distribution: Distribution = Distribution()
    lifecycle: Lifecycle = Lifecycle()


class PolicySpec(Model):
    selector: Selector
    priority: StrictInt = 0
    lifecycle: Lifecycle


class _Dataset(Model):
    spec: DatasetSpec


class _Policy(Model):
    spec: PolicySpec


def dataset_of(obj: Object) -> DatasetSpec:
    """Raises a ConfigError that names the field."""
    source = DATASETS.describe(obj)
    if len(obj["metadata"].get("name", "")) > _LONGEST_NAME:
        raise ConfigError(f"{source}: metadata.name must have at most {_LONGEST_NAME} characters.")
    return documents.validate(_Dataset, _stated(obj, source), source).spec


def policy_of(obj: Object) -> PolicySpec:
    """Raises a ConfigError that names the field."""
    source = DATA_POLICIES.describe(obj)
    return documents.validate(_Policy, _stated(obj, source), source).spec


def _stated(obj: Object, source: str) -> dict[str, Any]:
    """A field that belongs in `spec` may stand beside it, by a slip in indenting."""
    for written in obj.get("spec"), applied_spec(obj):
        if blank := next(_blanks(written, obj.get("spec"), "spec"), None):
            raise ConfigError(f"{source}: {blank[:200]} has no value. Give it one, or take the line out.")
    return {key: value for key, value in obj.items() if key not in ("apiVersion", "kind", "metadata", "status")}


def _blanks(written: Any, stored: Any, path: str) -> Iterator[str]:
    """A blank `sha256:` or `matchLabels:` must not read as "any", nor a blank `nodes:` as "none"."""
    if isinstance(written, list) and isinstance(stored, list):
        for index, pair in enumerate(zip(written, stored, strict=False)):
            yield from _blanks(*pair, f"{path}[{index}]")
    elif isinstance(written, dict) and isinstance(stored, dict):
        for key, value in written.items():
            if value is None and stored.get(key) is None and key not in ("lifecycle", "distribution"):
                yield f"{path}.{key}"
            yield from _blanks(value, stored.get(key), f"{path}.{key}")


class Policy(NamedTuple):
    """One that is invalid has a `problem`, and selects whatever it may have been meant to."""

    name: str
    selector: Selector
    priority: int
    lifecycle: Lifecycle
    problem: str = ""

    @classmethod
    def of(cls, obj: Object) -> "Policy":
        name, stated = obj["metadata"]["name"], obj.get("spec") or {}
        try:
            spec = policy_of(obj)
        except ConfigError as error:
            selector = Selector()
            with suppress(ConfigError):
                selector = documents.validate(Selector, stated.get("selector"), name)
            return cls(name, selector, stated.get("priority") or 0, Lifecycle(), str(error))
        return cls(name, spec.selector, spec.priority, spec.lifecycle)


def selecting(policies: Iterable[Policy], dataset: Object) -> list[Policy]:
    """The first governs: the highest priority, and then the smallest name."""
    labels = dataset["metadata"].get("labels") or {}
    return sorted((each for each in policies if each.selector.matches(labels)), key=lambda p: (-p.priority, p.name))
