"""From a bucket's keys to an inventory. Nearly all is in their names, sizes and ETags."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable

from lowtide.image_names import TAG_PATTERN, is_digest
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.inventory import Inventory, Link, Repository, Stat
from lowtide_cleaner.model.inventory_builder import MAX_LINK_BYTES, InventoryBuilder, names_itself, parse_link
from lowtide_cleaner.model.layout import LAYER, MANIFEST, TAG
from lowtide_cleaner.runtime.parallel import in_parallel
from lowtide_cleaner.runtime.progress import Advance
from lowtide_cleaner.storage.s3.bucket import Bucket, Entry

_DIGEST = "sha256/[0-9a-f]{64}|sha384/[0-9a-f]{96}|sha512/[0-9a-f]{128}"
_BLOB = re.compile(f"{layout.BLOBS}/(sha[0-9]+)/(..)/(\\2[0-9a-f]+)/data").fullmatch
_IN_REPOSITORY = re.compile(f"{layout.REPOSITORIES}/(.+?)/_((?:layers|manifests|uploads)/.+)", re.DOTALL).fullmatch
_LINK = re.compile(f"(layers|manifests/revisions)/({_DIGEST})/link").fullmatch
_TAG = re.compile(f"manifests/tags/({TAG_PATTERN})/(?:current|index/({_DIGEST}))/link").fullmatch
_UPLOAD = re.compile("uploads/([A-Za-z0-9][A-Za-z0-9_.=-]*)/(?:data|startedat|hashstates/sha[0-9]+/[0-9]+)").fullmatch

# The digests that a tag has held, each with the time of its last push.
History = dict[str, int]


def history_key(repository: str, tag: str, digest: str) -> str:
    return f"{layout.folder_of(TAG, repository, tag)}/index/{digest.replace(':', '/')}/link"


def is_of_upload(key: str) -> bool:
    return bool((place := _IN_REPOSITORY(key)) and _UPLOAD(place[2]))


class Keys:
    def __init__(self) -> None:
        self.inventory = Inventory()
        self._builder = InventoryBuilder(self.inventory)
        self.blobs: dict[str, Stat] = {}
        self.histories: dict[tuple[str, str], History] = defaultdict(dict)
        self._tags: dict[tuple[str, str], Entry] = {}
        self._unread: list[tuple[Repository, str, str, Entry]] = []

    def add(self, entries: Iterable[Entry], advance: Advance = lambda count: None) -> "Keys":
        for entry in entries:
            key = entry.key
            if (blob := _BLOB(key)) and is_digest(digest := f"{blob[1]}:{blob[3]}"):
                self.blobs[digest] = Stat(entry.size, entry.mtime)
            elif key.endswith("/") and not entry.size:
                # A folder marker, as consoles and sync tools leave them.
                continue
            elif place := _IN_REPOSITORY(key):
                self._add_in(place[1], place[2], entry, advance)
            else:
                self._builder.add_unknown(key)
        return self

    def finish(self, bucket: Bucket) -> Inventory:
        """Reads the few links whose content does not show."""
        inventory = self.inventory
        inventory.blobs = set(self.blobs)
        for (name, tag), entry in self._tags.items():
            history = self.histories.get((name, tag), {})
            # A push writes the history first. So that it counts as a change, a tag is as young as its history.
            entry = entry._replace(mtime=max([entry.mtime, *history.values()]))
            if target := next((digest for digest in history if _md5(digest) == entry.etag), ""):
                self._add_link(inventory.repositories[name], TAG, tag, Link(target, entry.mtime))
            else:
                self._unread.append((inventory.repositories[name], TAG, tag, entry))
        for (name, tag), history in self.histories.items():
            if (name, tag) not in self._tags:
                self._builder.add_missing_link(inventory.repositories[name], TAG, tag, max(history.values()))
        contents = in_parallel(lambda unread: _read_link(bucket, unread[3]), self._unread)
        for (repository, kind, name, _), content in zip(self._unread, contents, strict=True):
            if content:
                self._add_link(repository, kind, name, *content)
        self._tags, self._unread = {}, []
        return inventory

    def _add_link(self, repository: Repository, kind: str, name: str, link: Link, problem: str = "") -> None:
        self._builder.add_link(repository, kind, name, link, problem)
        if kind == TAG:
            # Putting a tag back writes its link anew, but only a push writes its history.
            repository.push_times[name] = self.histories.get((repository.name, name), {}).get(link.target)

    def _add_in(self, name: str, rest: str, entry: Entry, advance: Advance) -> None:
        if not (repository := self.inventory.repositories.get(name)):
            repository = self._builder.add_repository(Repository(name))
            advance(1)
        if link := _LINK(rest):
            kind, digest = LAYER if link[1] == "layers" else MANIFEST, link[2].replace("/", ":")
            if names_itself(digest, entry.size):
                self._builder.add_link(repository, kind, digest, Link(digest, entry.mtime))
            else:
                self._unread.append((repository, kind, digest, entry))
        elif tag := _TAG(rest):
            if tag[2]:
                self.histories[name, tag[1]][tag[2].replace("/", ":")] = entry.mtime
            else:
                self._tags[name, tag[1]] = entry
        elif upload := _UPLOAD(rest):
            uploads = repository.edit_anomalies().uploads
            size, mtime, _ = uploads.get(upload[1], Stat(0, 0))
            uploads[upload[1]] = Stat(
                size + entry.size * rest.endswith("/data"), max(mtime, entry.mtime), missing_file=True
            )
        elif rest.endswith("/current/link"):
            self._builder.add_set_aside(entry.key, repository)
        else:
            self._builder.add_unknown(entry.key, repository)


def _read_link(bucket: Bucket, entry: Entry) -> tuple[Link, str] | None:
    """The link and what is wrong with it, or None if it has just gone."""
    try:
        return parse_link(bucket.get(entry.key, MAX_LINK_BYTES, small=entry.size <= MAX_LINK_BYTES), entry.mtime)
    except FileNotFoundError:
        return None
    except OSError as error:
        return parse_link(error, entry.mtime)


def _md5(digest: str) -> str:
    """The ETag of a link, unless the bucket is encrypted with KMS."""
    return hashlib.md5(digest.encode(), usedforsecurity=False).hexdigest()
