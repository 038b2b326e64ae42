"""The repository that a source lands in, which takes a blob from the registry's others where it can."""

import json
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from lowtide.errors import LowtideError, Refused
from lowtide.image_names import is_repository
from lowtide.names import DATASETS_FOLDER
from lowtide.units import format_bytes
from lowtide_cleaner.model.receipts import receipt_for
from lowtide_cleaner.registry.client import Client
from lowtide_cleaner.registry.repository import Document, Repository
from lowtide_cleaner.runtime.parallel import in_parallel

log = logging.getLogger(__name__)

# The API can't say where a blob is, so repositories are asked one by one. That must cost less than sending it.
_FEWEST_ASKED, _BYTES_FOR_EACH_MORE = 20, 1 << 20
_CATALOG_PAGES = ("n=500&last=datasets", "n=500")


class Target(Repository):
    """`origin` is the source's name upstream, under which the registry may have it too. `room` is in bytes."""

    def __init__(self, client: Client, name: str, origin: str, room: int | None) -> None:
        super().__init__(client, name)
        self._room = room
        self._origin, self._others, self._listing = origin, list[str](), threading.Lock()
        # The digests and tags that were found missing, and those of them that are there now.
        self.missing: set[str] = set()
        self.added: set[str] = set()
        # Whether signatures were replaced, so that what was added is no repair.
        self.has_new_signatures = False
        # What each tag pointed to when it was first read.
        self._first_seen: dict[str, str | None] = {}

    def resolve(self, tag: str) -> str | None:
        digest = super().resolve(tag)
        self._first_seen.setdefault(tag, digest)
        return digest

    def find(self, digest: str, size: int) -> bool:
        """Whether the blob is here, if need be by a mount."""
        if self.has(digest):
            return True
        self.missing.add(digest)
        for other in self._likeliest()[: _FEWEST_ASKED + size // _BYTES_FOR_EACH_MORE]:
            with suppress(Refused):
                if self.client.has_blob(other, digest):
                    self.mount(digest, other)
                    if self.has(digest):
                        log.info("Mounted %s from %s", digest, other)
                        self.added.add(digest)
                        return True
        return False

    def check_room(self, size: int) -> None:
        """A full volume would stop every push, and distribution 2.8 keeps the half of a blob that did not fit."""
        if self._room is not None and size > self._room:
            raise LowtideError(
                f"It needs {format_bytes(size)}, and the registry's volume has {format_bytes(self._room)} to spare. "
                "Make room, and have it measured again by `lowtide job -- gc auto-cleanup`."
            )

    def add(self, digest: str, size: int, chunks: Callable[[], Iterable[bytes]]) -> None:
        def of_stated_size() -> Iterator[bytes]:
            left = size
            for chunk in chunks():
                if (left := left - len(chunk)) < 0:
                    break
                yield chunk
            if left:
                raise LowtideError(f"Upstream's blob {digest} does not have the size that its manifest states.")

        self.upload(of_stated_size, lambda: digest)
        self.confirm(digest)
        log.info("Copied %s (%s)", digest, format_bytes(size))

    def confirm(self, digest: str) -> None:
        """The registry takes an upload, and keeps what it has under that digest, even if that is cut short."""
        if not self.has(digest):
            raise LowtideError(f"The registry took the blob {digest}, but does not serve it. Run `lowtide verify`.")
        self.added.add(digest)

    def point(self, tag: str, document: Document) -> None:
        """It leaves a tag that is right, as a write counts as a push, and one that someone has written meanwhile."""
        if (current := self._served_as(tag)) == document.digest:
            return
        if current != self._first_seen.get(tag, current):
            raise LowtideError(f"{self.name}:{tag} changed while the Job ran. The next try keeps what was added.")
        self.missing.add(tag)
        self.put_manifest(document, tag)
        self.added.add(tag)

    def claim(self, documents: Iterable[Document], tag: str = "") -> None:
        """Writes their receipts. Do so before the manifests, so that a Job that is cut off leaves none without one."""

        def write(document: Document) -> None:
            if not self.has_claimed(document, tag):
                self.put_manifest(_receipt(document, tag))

        list(in_parallel(write, list(documents)))

    def has_claimed(self, document: Document, tag: str = "") -> bool:
        return self._served_as(digest := _receipt(document, tag).digest) == digest

    def _served_as(self, version: str) -> str | None:
        """It answers 500 for a manifest whose data is gone."""
        try:
            return self.resolve(version)
        except Refused:
            return None

    def _likeliest(self) -> list[str]:
        with self._listing:
            if not self._others:
                ends = {name.rpartition("/")[2] for name in (self.name, self._origin)}
                folders = (self.name.rpartition("/")[0] + "/", DATASETS_FOLDER)

                def rank(name: str) -> tuple[bool, ...]:
                    return name.rpartition("/")[2] in ends, *map(name.startswith, folders)

                others = sorted(self._catalog() - {self.name, self._origin}, key=rank, reverse=True)
                self._others = [self._origin, *others]
            return [name for name in self._others if name != self.name]

    def _catalog(self) -> set[str]:
        """As much as it shows. Without it, more is sent."""
        found: set[str] = set()
        for query in _CATALOG_PAGES:
            with suppress(Refused, ValueError, LookupError, TypeError):
                found.update(json.loads(self.client.read("", f"_catalog?{query}", 1 << 20).data)["repositories"])
        return set(filter(is_repository, found))


def _receipt(document: Document, tag: str) -> Document:
    return Document.of(receipt_for(document.digest, document.data, tag))
