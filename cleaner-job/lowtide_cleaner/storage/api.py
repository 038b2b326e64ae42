"""A store as the registry's HTTP API shows it, for previews from a workstation.

The API shows only what tags lead to, and no times. Each image's own `created` stands in for its push, which was later.
"""

import errno
import json
import time
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NoReturn

from lowtide.errors import Reason, Refused
from lowtide.image_names import is_digest, is_repository, is_tag
from lowtide.names import DATASETS_FOLDER
from lowtide.units import first_few, format_count
from lowtide_cleaner.model import manifests
from lowtide_cleaner.model.inventory import Inventory, Link, Stat
from lowtide_cleaner.model.layout import LAYER, MANIFEST, TAG
from lowtide_cleaner.model.manifests import MAX_MANIFEST_BYTES, Manifest, subject_of_tag
from lowtide_cleaner.model.receipts import receipt_for
from lowtide_cleaner.registry.client import Client
from lowtide_cleaner.registry.http import Answer
from lowtide_cleaner.registry.repository import Document, sha256
from lowtide_cleaner.runtime.parallel import in_parallel
from lowtide_cleaner.runtime.progress import Advance
from lowtide_cleaner.storage import Isolation, Precautions, Storage
from lowtide_cleaner.storage.labels import LabelReader
from lowtide_cleaner.storage.room import UNLIMITED, Room

# Distribution 2.8 sends all of a repository's tags at once.
_MAX_LIST_BYTES = 64 << 20
# The year 2010, before which there were none.
_FIRST_IMAGES = 1_262_304_000


class ApiView(Storage):
    """It has none of Lowtide's own files, and takes no writes."""

    keeps_deleted = False

    def __init__(self, reader: Client) -> None:
        self._reader, self.location = reader, reader.url
        # Manifests and configs, compressed, as all of them are read twice.
        self._documents: dict[str, bytes] = {}
        self._sizes: dict[str, int] = {}
        # For each blob, a repository that has it.
        self._homes: dict[str, str] = {}
        self._unread: list[str] = []
        self._undated = 0

    @property
    def warnings(self) -> list[str]:
        """What this view can't see."""
        found = [
            "The registry's API shows no untagged manifests, unused blobs or uploads, so the storage holds more, and a "
            "run may free more. Nor does it show push times, so ages are from each image's `created`."
        ]
        if not self._documents:
            found.append("The registry's catalog shows no image. If it has some, its storage or your login hides them.")
        if self._undated:
            found.append(
                f"No `created` is stated by {format_count(self._undated, 'tag')}. This view can't rank those, so "
                "keepLast keeps them all here, and a run may remove some that are not listed. For ttl they are old."
            )
        if self._unread:
            found.append(f"Left out, as the registry would not serve them: {first_few(sorted(self._unread))}.")
        return found

    def scan(self, advance: Advance) -> Inventory:
        inventory, names = Inventory(), [name for name in self._list("", "_catalog") if is_repository(name)]
        listed = in_parallel(lambda name: self._list(name, "tags/list"), names)
        level = [(name, tag) for name, tags in zip(names, listed, strict=True) for tag in tags if is_tag(tag)]
        seen = set(level)
        while level:
            children = []
            for (name, version), data in zip(level, in_parallel(self._manifest, level), strict=True):
                if data is not None:
                    advance(name not in inventory.repositories)
                    children += [(name, child) for child in self._add(inventory, name, version, data)]
            level = [child for child in dict.fromkeys(children) if child not in seen]
            seen.update(level)
        unsized = [digest for digest in self._homes if digest not in self._sizes]
        self._sizes.update(zip(unsized, in_parallel(self._size, unsized), strict=True))
        inventory.blobs = set(self._sizes)
        self._date(inventory)
        return inventory

    def read_blobs(self, digests: Collection[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        def read(digest: str) -> tuple[str, bytes | OSError]:
            if digest in self._documents:
                return digest, zlib.decompress(self._documents[digest])[:limit]
            if digest not in self._homes:
                return digest, OSError(errno.ENOENT, "No tag leads to it")
            try:
                answer = self._reader.read(self._homes[digest], f"blobs/{digest}", limit)
            except Refused:
                # The registry may redirect to a bucket that only the cluster can reach.
                return digest, OSError(errno.EIO, "the place that the registry redirects to does not answer")
            if answer.status != 200:
                return digest, OSError(errno.EIO, f"the registry answered {answer.status}")
            self._documents[digest] = zlib.compress(answer.data, 1)
            return digest, answer.data

        absent = [digest for digest in digests if digest not in self._documents]
        yield from map(read, set(digests).difference(absent))
        yield from in_parallel(read, absent)

    def stat_blobs(self, digests: Collection[str], inventory: Inventory) -> dict[str, Stat]:
        return {digest: Stat(self._sizes[digest], 0) for digest in digests if digest in self._sizes}

    def _list(self, repository: str, path: str) -> list[str]:
        """All pages of the catalog, or of a repository's tags."""
        query, asked, found = "" if repository else "n=1000", set(), []
        while query not in asked:
            asked.add(query)
            answer = self._reader.read(repository, f"{path}?{query}".rstrip("?"), _MAX_LIST_BYTES)
            if answer.status == 400 and query == "n=1000":
                # Its `catalog.maxentries` is lower.
                query = ""
                continue
            if (entries := _entries(answer, "tags" if repository else "repositories")) is None:
                if not repository:
                    raise self._no_catalog(answer.status)
                # A repository that has only layers is in the catalog, and has no list of tags.
                self._unread += [repository] if answer.status != 404 else []
                break
            found += entries
            query = answer.next_query or query
        return list(dict.fromkeys(found))

    def _no_catalog(self, status: int) -> Refused:
        if status in (401, 403):
            return self._reader.denied(status)
        return Refused(
            Reason.REGISTRY_UNREACHABLE,
            f"{self.location}/v2/_catalog answered {status}, and with no list of repositories. Give the registry's own "
            "address, with the right scheme and without a repository's name.",
        )

    def _manifest(self, image: tuple[str, str]) -> bytes | None:
        name, version = image
        answer = self._reader.read(name, f"manifests/{version}", MAX_MANIFEST_BYTES + 1, manifests.ACCEPT)
        # A sparse index names platforms that were never pushed.
        if answer.status != 200 and not (answer.status == 404 and is_digest(version)):
            self._unread.append(f"{name}{'@' if is_digest(version) else ':'}{version}")
        return answer.data if answer.status == 200 else None

    def _add(self, inventory: Inventory, name: str, version: str, data: bytes) -> tuple[str, ...]:
        """Returns the manifests to ask for next: its children, and the receipt that it may have."""
        repository = inventory.repository(name)
        digest = version if is_digest(version) else sha256(data)
        self._documents[digest], self._sizes[digest] = zlib.compress(data, 1), len(data)
        repository.add_link(MANIFEST, digest, Link(digest, 0))
        if version != digest:
            repository.add_link(TAG, version, Link(digest, 0))
        if not isinstance(manifest := manifests.parse(digest, data), Manifest):
            return ()
        inventory.manifests[digest], sizes = manifest, manifests.sizes_in(data)
        for blob in set(manifest.blobs) - set(manifest.foreign):
            repository.add_link(LAYER, blob, Link(blob, 0))
            self._homes.setdefault(blob, name)
            self._sizes.update({blob: sizes[blob]} if blob in sizes else {})
        if name.startswith(DATASETS_FOLDER) and not manifest.is_receipt:
            tag = "" if version == digest or subject_of_tag(version) else version
            return *manifest.children, Document.of(receipt_for(digest, data, tag)).digest
        return manifest.children

    def _size(self, digest: str) -> int:
        """A manifest of schema 1 states none."""
        answer = self._reader.read(self._homes[digest], f"blobs/{digest}", 0, method="HEAD")
        return int(answer.headers.get("Content-Length", 0)) if answer.status == 200 else 0

    def _date(self, inventory: Inventory) -> None:
        labels, now = LabelReader(inventory, self.read_blobs, ()), time.time()
        labels.fetch({link.target for each in inventory.repositories.values() for link in each.tags.values()})
        for repository in inventory.repositories.values():
            for tag, link in repository.tags.items():
                created = min(labels.of(link.target).created, now)
                # Reproducible builds state a day in 1970 or 1980.
                is_stated = created > _FIRST_IMAGES
                repository.tags[tag] = link._replace(mtime=round(created * 1e9) if is_stated else 0)
                self._undated += not is_stated and not manifests.subject_of_tag(tag)

    def precautions(self, isolation: Isolation) -> Precautions:
        return Precautions(racing=True)

    def capacity(self) -> None:
        return None

    def room(self) -> Room:
        return UNLIMITED

    def exists(self, path: str) -> bool:
        return False

    def read(self, path: str) -> None:
        return None

    def children(self, folder: str) -> list[str]:
        return []

    def _needs_storage(self, *args: Any, **options: Any) -> NoReturn:
        raise OSError(errno.EROFS, "This needs the registry's storage", self.location)

    lock = now = write = remove = remove_own = stream_blob = _needs_storage
    quarantine = new_quarantine = delete_at_once = tidy = housekeep = _needs_storage


def _entries(answer: Answer, key: str) -> list[str] | None:
    with suppress(ValueError, LookupError, TypeError):
        if answer.status == 200:
            return [entry for entry in json.loads(answer.data)[key] or () if isinstance(entry, str)]
    return None
