"""Profiles: what Lowtide knows of a platform that keeps images in the registry."""

import difflib
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from lowtide import documents, names
from lowtide.documents import Model, ObjectName
from lowtide.errors import ConfigError
from lowtide.expressions import Expression
from lowtide.kinds import KindName
from lowtide.resources import Object

_BUILTIN = Path(__file__).with_name("builtin_profiles")
_Template = Annotated[str, Field(pattern=r"^([a-z0-9._/-]|\{name\}|\{namespace\}|\{part\})+$")]


class Ownership(Model):
    """The images that an object keeps without spelling them."""

    # Such as `vd/{namespace}/{name}`. It also names the owner of a repository whose object is gone.
    repository: _Template
    # Where else the platform may put the object's image. They count as `repository` does.
    other_repositories: tuple[_Template, ...] = ()
    # For an object with several repositories, what stands for `{part}` in each.
    parts: Expression[list[str]] | None = None
    # An image whose repository counts as `repository` does, or "" for none.
    repository_of_image: Expression[str] | None = None
    keeps_repository: Expression[bool]
    # If `keeps_repository` is false: the parts whose repositories stay whole all the same.
    keeps_parts: Expression[list[str]] | None = None
    # A tag that stays in whichever repository has it, or "" for none.
    keeps_tag: Expression[str] | None = None
    # A string in this object that names an image which it no longer needs, or "" for none.
    spent_reference: Expression[str] | None = None
    # A ConfigMap that lists the tags which such objects have let go. With it, no other tag goes, and the objects own
    # nothing outside Lowtide's namespace.
    released_in: ObjectName | None = None

    def repositories_of(self, obj: Object) -> list[str]:
        found = self._filled_in(obj, self.parts(obj) if self.parts else [""])
        if self.repository_of_image and (image := self.repository_of_image(obj)):
            name = re.sub(":[^/]*$", "", image.partition("@")[0])
            # The first segment may be a host.
            found += filter(None, (name, name.partition("/")[2]))
        return found

    def kept_by(self, obj: Object) -> list[str]:
        """The repositories in which all stays."""
        if self.keeps_repository(obj):
            return self.repositories_of(obj)
        return self._filled_in(obj, self.keeps_parts(obj)) if self.keeps_parts else []

    def _filled_in(self, obj: Object, parts: list[str]) -> list[str]:
        place = {"name": obj["metadata"]["name"], "namespace": obj["metadata"].get("namespace", "")}
        return [each.format(part=part, **place) for each in self.repositories for part in parts]

    def owner_of(self, repository: str) -> tuple[str, str] | None:
        """The namespace and name that a repository's name implies."""
        for template, pattern in self._patterns.items():
            if match := pattern.fullmatch(repository):
                parts = dict(zip(re.findall(r"\{(\w+)\}", template), match.groups(), strict=True))
                return parts.get("namespace", ""), parts.get("name", "")
        return None

    @property
    def repositories(self) -> tuple[str, ...]:
        return self.repository, *self.other_repositories

    @cached_property
    def _patterns(self) -> dict[str, re.Pattern[str]]:
        return {
            template: re.compile("([^/]+)".join(map(re.escape, re.split(r"\{\w+\}", template))))
            for template in self.repositories
        }


class Postponing(Model):
    # Whether provisioning this object writes to the registry.
    when: Expression[bool]
    # Whether it is ready or has failed for good, so that its status must be left alone.
    settled: Expression[bool]
    # Status fields that go with the condition.
    status: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)


class Kind(KindName):
    """Every kind's objects are searched for references. The rest is optional."""

    # The only fields to search, as paths such as `spec.sources.image`, which pass through lists.
    searched_fields: Expression[list[str]] | None = None
    owns: Ownership | None = None
    postpone: Postponing | None = None
    # Whether the object is writing to the registry, so that a run waits for it.
    provisioning: Expression[bool] | None = None
    # Whether it is being made from an image in the registry. A run waits for that too, as a restart would cut it off.
    downloading: Expression[bool] | None = None
    # Whether its writer Pod waits for a user, perhaps for ever, so that a run waits for neither.
    idle: Expression[bool] | None = None


class WriterPods(Model):
    labels: dict[str, str] = Field(min_length=1)
    hold: Literal["Gate", "Refuse"] = "Gate"

    @property
    def selector(self) -> str:
        return ",".join(f"{key}={value}" for key, value in self.labels.items())

    def matches(self, pod: Object) -> bool:
        return self.labels.items() <= (pod["metadata"].get("labels") or {}).items()


class OtherCollector(KindName):
    """An object that exists while the platform's own collector is at work."""

    namespace: str | None = None
    name: str


class KitKind(KindName):
    """An object that stands for a built image, on which later ones are built."""

    # Whether it is the platform's own, which would build it again if needed.
    removable: Expression[bool]
    # Whether it is built or has failed for good.
    settled: Expression[bool]
    # Each is "" for none.
    image: Expression[str]
    base_image: Expression[str]


class KitUser(KindName):
    """It also uses each kit whose image it spells, in whatever field."""

    # Each gives `namespace/name`, `/name` for that name in any namespace, or `/` for none.
    kits: tuple[Expression[str], ...] = ()
    # Whether it is about to take any kit.
    choosing: Expression[bool] | None = None


class KitBuild(KindName):
    active: Expression[bool]


class Kits(Model):
    """What `lowtide kits prune` works on."""

    # Whether each `gc auto-cleanup` prunes them first.
    scheduled: bool = False
    kit: KitKind
    users: tuple[KitUser, ...] = Field(min_length=1)
    builds: tuple[KitBuild, ...] = ()


class Profile(Model):
    name: str
    repositories: tuple[str, ...] = ()
    kinds: tuple[Kind, ...] = ()
    writer_pods: tuple[WriterPods, ...] = ()
    other_collectors: tuple[OtherCollector, ...] = ()
    kits: Kits | None = None

    @property
    def needs_release(self) -> bool:
        """Whether a repository is its own only if an object has it, or has let it go."""
        return any(kind.owns and kind.owns.released_in for kind in self.kinds)


def writer_pods(profiles: Iterable[Profile]) -> list[WriterPods]:
    """The profiles' writer Pods, then those that users label themselves. The first match holds a Pod."""
    return [
        *(pods for profile in profiles for pods in profile.writer_pods),
        WriterPods(labels={names.WRITER_LABEL: "true"}),
    ]


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _BUILTIN.glob("*.yaml"))


def load_profiles(entries: Iterable[str]) -> list[Profile]:
    """Each entry is the name of a built-in profile or the path of a YAML file."""
    return [documents.load(Profile, _path(entry)) for entry in dict.fromkeys(entries)]


def _path(entry: str) -> Path:
    if entry.endswith((".yaml", ".yml")):
        return Path(entry)
    known = builtin_names()
    if entry not in known:
        nearest = difflib.get_close_matches(entry, known, n=1, cutoff=0)[0]
        raise ConfigError(
            f"Unknown profile {entry!r}; the nearest right one is {nearest!r}. "
            f"Name a built-in profile ({', '.join(known)}) or a .yaml file."
        )
    return _BUILTIN / f"{entry}.yaml"
