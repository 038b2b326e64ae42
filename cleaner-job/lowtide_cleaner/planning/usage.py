"""What the cluster refers to."""

from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

# Enough to answer "who uses this?", and a bound on memory when thousands of Pods share an image. Past it, only the
# first user of each further namespace and kind is noted, so that space by either is exact.
MAX_USERS = 10
_LONG_NAME, _STEM = 63, 48
K = TypeVar("K")


class Owner(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, kind: str, obj: dict[str, Any]) -> "Owner":
        meta = obj.get("metadata") or {}
        return cls(kind, meta.get("namespace", ""), meta.get("name", ""))

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


class Use(NamedTuple):
    user: Owner
    field: str
    # Its name under `references.clusters`, or "" for the own cluster.
    cluster: str = ""

    @property
    def who(self) -> str:
        return f"{self.user} in the cluster {self.cluster}" if self.cluster else str(self.user)


@dataclass
class Usage:
    """It only grows: what was in use at any moment of a run stays."""

    tags: dict[tuple[str, str], list[Use]] = field(default_factory=dict)
    digests: dict[str, list[Use]] = field(default_factory=dict)
    repositories: dict[str, list[Use]] = field(default_factory=dict)
    # Tags that stay in whichever repository has them.
    owned_tags: dict[str, list[Use]] = field(default_factory=dict)
    # Owners by their repository's name and by their UID, and by each `repository:tag` that they have let go.
    owners: dict[str, Owner] = field(default_factory=dict)
    # Rises whenever something new is kept.
    version: int = 0
    # For each key whose list of users is full, their clusters, namespaces and kinds.
    _crowded: dict[Any, set[tuple[str, str, str]]] = field(default_factory=dict)

    def has_room(self, table: dict[K, list[Use]], key: K, user: Owner, cluster: str = "") -> bool:
        uses = table.get(key, ())
        if len(uses) < MAX_USERS:
            return (user, cluster) not in [(use.user, use.cluster) for use in uses]
        return (cluster, user.namespace, user.kind) not in self._crowded.get(key, ())

    def add(self, table: dict[K, list[Use]], key: K, use: Use) -> None:
        uses = table.get(key)
        if uses is None:
            table[key] = [use]
            self.version += 1
        elif self.has_room(table, key, use.user, use.cluster):
            uses.append(use)
            if len(uses) >= MAX_USERS:
                noted = uses if len(uses) == MAX_USERS else [use]
                groups = ((each.cluster, each.user.namespace, each.user.kind) for each in noted)
                self._crowded.setdefault(key, set()).update(groups)

    def absorb(self, other: "Usage", cluster: str) -> None:
        """Adds what was found in another cluster."""
        for table in ("tags", "digests", "repositories", "owned_tags"):
            for key, uses in getattr(other, table).items():
                for use in uses:
                    self.add(getattr(self, table), key, use._replace(cluster=cluster))
        for key, owner in other.owners.items():
            self.owners.setdefault(key, owner)

    def copy(self) -> "Usage":
        return Usage(**{name: copy(value) for name, value in vars(self).items()})

    def keep_repository(self, repository: str, use: Use) -> None:
        """A platform may cut a long name short and add a hash, so such a name keeps all that start alike."""
        self.add(self.repositories, repository, use)
        if len(repository.rpartition("/")[2]) > _LONG_NAME:
            self.add(self.repositories, _stem(repository), use)

    def of_repository(self, repository: str) -> list[Use] | None:
        return self.repositories.get(repository) or self.repositories.get(_stem(repository))

    def of_tag(self, repository: str, tag: str) -> list[Use] | None:
        return self.tags.get((repository, tag)) or self.owned_tags.get(tag)


def _stem(repository: str) -> str:
    return repository[: repository.rfind("/") + 1 + _STEM] + "*"
