"""What a store holds, as plain data. Times are the storage's, in nanoseconds."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lowtide_cleaner.model.layout import LAYER, MANIFEST, TAG
from lowtide_cleaner.model.manifests import Manifest, Unreadable

EMPTY_LINK = "the link is empty"


class Damage(NamedTuple):
    path: str
    problem: str


class Link(NamedTuple):
    # The digest in it: "" if there is none to be read.
    target: str
    mtime: int


class Stat(NamedTuple):
    size: int
    mtime: int
    # Whether the folder lacks its file. The time is then the folder's.
    missing_file: bool = False


@dataclass(slots=True)
class Anomalies:
    """What few repositories have."""

    uploads: dict[str, Stat] = field(default_factory=dict)
    # Folders without their link, by kind and name, with their times.
    missing_links: dict[tuple[str, str], int] = field(default_factory=dict)
    # Links that hold another digest than their name: a blob pushed by SHA-512 is stored by SHA-256.
    aliases: dict[str, str] = field(default_factory=dict)
    # Digests whose link is damaged. They stay, with all that they need.
    damaged_links: set[str] = field(default_factory=set)
    # Damage here might refer to anything in the repository, so all of it stays.
    keep_all: bool = False
    # Its folders can't go: they hold unknown files.
    has_unknown_files: bool = False
    # The newest time of its folders, if it holds nothing else.
    mtime: int = 0


_NO_ANOMALIES = Anomalies()


@dataclass(slots=True)
class Repository:
    name: str
    tags: dict[str, Link] = field(default_factory=dict)
    manifests: dict[str, int] = field(default_factory=dict)
    layers: dict[str, int] = field(default_factory=dict)
    # When a tag was pushed, where its link's time may be later. None if the storage no longer tells.
    push_times: dict[str, int | None] = field(default_factory=dict)
    _anomalies: Anomalies | None = None

    @property
    def anomalies(self) -> Anomalies:
        """For reading."""
        return self._anomalies or _NO_ANOMALIES

    def edit_anomalies(self) -> Anomalies:
        """For writing."""
        self._anomalies = self._anomalies or Anomalies()
        return self._anomalies

    def pushed(self, tag: str) -> int:
        return self.push_times.get(tag) or self.tags[tag].mtime

    def link(self, kind: str, name: str) -> Link | None:
        if kind == TAG:
            return self.tags.get(name)
        mtime = (self.manifests if kind == MANIFEST else self.layers).get(name)
        if mtime is None:
            return None
        return Link("" if name in self.anomalies.damaged_links else self.anomalies.aliases.get(name, name), mtime)

    def add_link(self, kind: str, name: str, link: Link) -> None:
        if kind == TAG:
            self.tags[name] = link
            if not link.target:
                self.edit_anomalies().keep_all = True
            return
        (self.layers if kind == LAYER else self.manifests)[name] = link.mtime
        if not link.target:
            self.edit_anomalies().damaged_links.add(name)
            # Data is stored by its SHA-256, which only the link of a blob that was pushed by another digest tells.
            self.edit_anomalies().keep_all |= not name.startswith("sha256:")
        elif link.target != name:
            self.edit_anomalies().aliases[name] = link.target

    def manifest_digests(self) -> set[str]:
        """Of the data behind its tags and manifest links."""
        digests = {*self.manifests, *(link.target for link in self.tags.values())} - {""}
        aliases = self.anomalies.aliases
        return {aliases.get(digest, digest) for digest in digests} if aliases else digests

    def size(self) -> int:
        """How many items it has."""
        links = len(self.tags) + len(self.manifests) + len(self.layers)
        return links + len(self.anomalies.uploads) + len(self.anomalies.missing_links)


@dataclass
class Inventory:
    repositories: dict[str, Repository] = field(default_factory=dict)
    blobs: set[str] = field(default_factory=set)
    manifests: dict[str, Manifest] = field(default_factory=dict)
    unreadable: dict[str, Unreadable] = field(default_factory=dict)
    damage: list[Damage] = field(default_factory=list)
    # Paths that the registry does not write. They are left alone.
    unknown: list[str] = field(default_factory=list)
    # Some links could not even be listed. They might need any blob, so none may go.
    listing_incomplete: bool = False

    def drop_listing(self) -> None:
        """Makes room for its successor, whoever still holds it. Only the manifests and repositories' names stay."""
        self.blobs = set()
        for repository in self.repositories.values():
            repository.tags, repository.manifests, repository.layers, repository.push_times = {}, {}, {}, {}

    def repository(self, name: str) -> Repository:
        if name not in self.repositories:
            self.repositories[name] = Repository(name)
        return self.repositories[name]
