"""A registry's storage in an S3 bucket."""

import logging
import re
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

from lowtide.config import S3Config
from lowtide.errors import ConfigError, Reason, Refused
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.inventory import Damage, Inventory, Stat
from lowtide_cleaner.model.layout import MANIFEST, TAG, UPLOAD, Item
from lowtide_cleaner.runtime.parallel import in_parallel
from lowtide_cleaner.runtime.progress import Advance
from lowtide_cleaner.storage import Guard, Isolation, NewQuarantine, Precautions, Storage
from lowtide_cleaner.storage.room import UNLIMITED, Room
from lowtide_cleaner.storage.s3.bucket import Bucket
from lowtide_cleaner.storage.s3.keys import Keys, history_key, is_of_upload
from lowtide_cleaner.storage.s3.listing import list_all
from lowtide_cleaner.storage.s3.lock import LOCKS, BucketLock
from lowtide_cleaner.storage.s3.quarantine import CopyQuarantine, InPlaceQuarantine

log = logging.getLogger(__name__)


class S3Storage(Storage):
    def __init__(self, config: S3Config, lock_seconds: float) -> None:
        self._bucket, self._lock_seconds = _open(config), lock_seconds
        self.location = self._bucket.location
        self._locked_at = self._locked_since = 0
        # As of the last scan.
        self.keys = Keys()

    def precautions(self, isolation: Isolation) -> Precautions:
        """A read-only registry stays so until the purge, so that no push can race a delete."""
        racing = isolation is Isolation.ONLINE
        return Precautions(racing, links_only_with_data=racing)

    @contextmanager
    def lock(self, holder: str) -> Iterator[Guard]:
        lock = BucketLock(self._bucket, holder, self._lock_seconds)
        try:
            try:
                self._locked_at, self._locked_since = lock.acquire(), time.monotonic_ns()
            except PermissionError as error:
                raise Refused(
                    Reason.STORAGE_NOT_WRITABLE,
                    f"Cannot write to {self.location}: {error.strerror}. Use credentials with the registry's rights.",
                ) from None
            yield lock.check
        finally:
            lock.release()

    def now(self) -> int:
        elapsed = time.monotonic_ns() - self._locked_since
        # In whole seconds, as Amazon's times are: a key written now must not seem older.
        return self._locked_at + elapsed - elapsed % 1_000_000_000

    def capacity(self) -> None:
        return None

    def room(self) -> Room:
        return UNLIMITED

    def housekeep(self, cutoff: int, guard: Guard) -> None:
        """Aborts the multipart copies that the registry or a run died in. They are no item's."""
        for upload in self._bucket.multipart_uploads(f"{layout.BLOBS}/", f"{layout.OWN}/"):
            if upload.mtime < cutoff:
                guard()
                self._bucket.abort(upload)

    def delete_at_once(self, items: Iterable[Item], guard: Guard) -> tuple[int, list[Damage]]:
        """Only uploads: a bucket is never too full for a journal."""

        def delete(item: Item) -> int:
            guard()
            parts = [part for part in self._bucket.multipart_uploads(keys=[item.file]) if is_of_upload(part.key)]
            entries = [entry for entry in self._bucket.entries(f"{item.folder}/") if is_of_upload(entry.key)]
            if any(entry.mtime > item.mtime for entry in (*parts, *entries)):
                return 0
            for part in parts:
                self._bucket.abort(part)
            failed, marked = self._bucket.delete([entry.key for entry in entries])
            data = [entry for entry in entries if entry.key == item.file and entry.key not in {*failed, *marked}]
            return sum(entry.size for entry in (*parts, *data))

        return sum(in_parallel(delete, (item for item in items if item.kind == UPLOAD))), []

    def scan(self, advance: Advance) -> Inventory:
        # Dropped first, so that there are never two in memory.
        self.keys = keys = Keys()
        keys.add(list_all(self._bucket, f"{layout.BLOBS}/", f"{layout.REPOSITORIES}/"), advance)
        # These come from another listing, which must not hide that the first was wrongly empty.
        if repositories := keys.inventory.repositories:
            begun = [
                layout.file_of(UPLOAD, name, upload)
                for name, repository in repositories.items()
                for upload in repository.anomalies.uploads
            ]
            parts = self._bucket.multipart_uploads(f"{layout.REPOSITORIES}/", keys=begun)
            keys.add(part for part in parts if is_of_upload(part.key))
        return keys.finish(self._bucket)

    def read_blobs(self, digests: Collection[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        def read(digest: str) -> tuple[str, bytes | OSError]:
            try:
                small = digest in self.keys.blobs and self.keys.blobs[digest].size <= limit
                return digest, self._bucket.get(layout.blob_file(digest), limit, small)
            except OSError as error:
                return digest, error

        return in_parallel(read, digests)

    def stat_blobs(self, digests: Collection[str], inventory: Inventory) -> dict[str, Stat]:
        return {digest: self.keys.blobs[digest] for digest in digests if digest in self.keys.blobs}

    def stream_blob(self, digest: str) -> Iterator[bytes]:
        return self._bucket.stream(layout.blob_file(digest))

    def quarantine(self, folder: str) -> CopyQuarantine:
        return CopyQuarantine(self, self._bucket, folder)

    def new_quarantine(self, folder: str, racing: bool, undo: bool) -> NewQuarantine:
        if racing or undo:
            return CopyQuarantine(self, self._bucket, folder, racing)
        return InPlaceQuarantine(self, self._bucket)

    def tidy(self, items: Iterable[Item], repositories: Iterable[str], guard: Guard) -> None:
        """There are no folders to remove, only tags' histories."""
        items = [item for item in items if item.kind in (TAG, MANIFEST)]
        if items:
            keys = Keys().add(list_all(self._bucket, f"{layout.REPOSITORIES}/"))
            keys.finish(self._bucket)
            self.trim_histories(items, keys, guard, gone=False)

    def trim_histories(self, items: Iterable[Item], keys: Keys, guard: Guard, gone: bool) -> None:
        """Of the tags and manifests that `keys` no longer shows, or with `gone`, of all that are among `items`."""
        repositories = keys.inventory.repositories
        removed = {
            item.key
            for item in items
            if item.repository in repositories
            and (gone or not repositories[item.repository].link(item.kind, item.name))
        }
        stale = [
            history_key(name, tag, digest)
            for (name, tag), history in keys.histories.items()
            for digest in history
            if (TAG, name, tag) in removed or (MANIFEST, name, digest) in removed
        ]
        self._bucket.delete(stale, guard)

    def exists(self, path: str) -> bool:
        return self._bucket.size(path) is not None

    def read(self, path: str) -> bytes | None:
        try:
            return self._bucket.get(path)
        except FileNotFoundError:
            return None

    def write(self, path: str, data: bytes) -> None:
        self._bucket.put(path, data)

    def remove(self, path: str, up_to: str) -> None:
        self._bucket.remove(path)

    def children(self, folder: str) -> list[str]:
        return sorted(self._bucket.folders("" if folder == "." else f"{folder}/"))

    def remove_folder(self, folder: str) -> None:
        """One of Lowtide's own. Old versions go too, or each run would leave a second copy of its garbage."""
        self._bucket.remove(*(entry.key for entry in self._bucket.entries(f"{folder}/")))
        if self.keeps_deleted:
            try:
                self._bucket.remove_versions(f"{folder}/")
            except OSError as error:
                log.warning("Old versions of the quarantine stay until they expire: %s", error.strerror)

    def remove_own(self) -> bool:
        """The lock goes as it is released."""
        return all(entry.key.startswith(LOCKS) for entry in self._bucket.entries(f"{layout.OWN}/"))

    @cached_property
    def keeps_deleted(self) -> bool:
        return self._bucket.is_versioned()


def _open(config: S3Config) -> Bucket:
    """At an endpoint, an unset `forcepathstyle` means path style to distribution 2.8, and virtual hosts to 3."""
    bucket = Bucket(config)
    try:
        found = bucket.folders("")
    except OSError as error:
        if config.regionendpoint and config.forcepathstyle is None and _wants_virtual_host(error):
            return _open(config.model_copy(update={"forcepathstyle": False}))
        style = " Most servers need forcepathstyle: true." if config.forcepathstyle is False else ""
        raise ConfigError(
            f"Cannot list {bucket.location}: {error.strerror}. Check registry.storage.s3 and the credentials.{style}"
        ) from None
    if "docker" not in found and set(found) - {layout.OWN}:
        raise ConfigError(
            f"{bucket.location} is not a registry's storage: it has no docker/ prefix. "
            "Give the same rootdirectory as the registry's config."
        )
    return bucket


def _wants_virtual_host(error: OSError) -> bool:
    """Servers that refuse path style answer with codes such as SecondLevelDomainForbidden and InvalidPathAccess."""
    return bool(re.search("Domain|Path|VirtualHost", str(error.strerror)))
