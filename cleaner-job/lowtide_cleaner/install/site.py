"""What `init` is told, and what it learns. None of it is a secret's value."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from lowtide.resources import Object


@dataclass(frozen=True)
class Options:
    namespace: str
    # Of the registry's workload: `deployment` or `statefulset`, and its name.
    kind: str
    name: str
    schedule: str | None = None
    time_zone: str | None = None
    profiles: tuple[str, ...] = ()
    extra_kinds: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()
    image_prefix: str | None = None
    image_pull_secrets: tuple[str, ...] = ()
    container: str | None = None
    registry_config: bytes | None = field(default=None, repr=False)
    registry_url: str | None = None
    ca_secret: str | None = None
    credentials_secret: str | None = None
    s3_secret: str | None = None
    redis_secret: str | None = None
    username: str | None = None
    user: str | None = None
    datasets: bool = False
    pull_host: str | None = None

    @property
    def workload(self) -> str:
        return f"{self.kind}/{self.name}"


class Part(NamedTuple):
    """What one concern, such as storage or TLS, adds to the install."""

    # A heading and a line, for people.
    summary: tuple[str, str]
    # Keys of the config's `registry` section.
    config: Object = {}  # noqa: RUF012 (never changed)
    # Fields of the cleaner's Pod, and of its container. Lists from several parts are joined.
    pod: Object = {}  # noqa: RUF012
    container: Object = {}  # noqa: RUF012


@dataclass(frozen=True)
class Additions:
    """What the config needs beyond the shipped manifests."""

    # By the name of a ClusterRole.
    rules: dict[str, list[Object]] = field(default_factory=dict)
    # The text of each profile of the user's, by its name in the overlay's folder.
    profile_files: dict[str, str] = field(default_factory=dict)
    # Other clusters' kubeconfigs, for the cleaner alone.
    parts: list[Part] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Site:
    parts: list[Part]
    profiles: list[str]
    # Fields that the webhook's Pod takes from the registry's too.
    every_pod: Object
    notes: list[str]
    # Those of the parts that a client of the registry's API needs, as a Dataset's Job is.
    client_parts: list[Part] = field(default_factory=list)
    additions: Additions = field(default_factory=Additions)


def joined(pieces: Iterable[Object]) -> Object:
    whole: Object = {}
    for piece in pieces:
        for key, value in piece.items():
            whole[key] = whole.get(key, []) + value if isinstance(value, list) else value
    return whole
