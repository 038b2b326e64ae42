"""The preflight: is this the registry that serves this storage, and does it notice when a blob goes?"""

import hashlib
import os
from collections.abc import Callable, Sequence

from lowtide.errors import Reason, Refused
from lowtide.image_names import is_digest
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.layout import LAYER
from lowtide_cleaner.storage import Storage

REPOSITORY = "lowtide-canary"
# Behind one address there may be several replicas. With two, 24 tries miss one less than once in a million.
TRIES = 24

# Asks one replica, or the registry's address, whether it has a blob in a repository.
Ask = Callable[[str, str], bool]


class Canary:
    def __init__(self, storage: Storage, url: str) -> None:
        self._storage, self._url = storage, url
        self._content = b"lowtide canary " + os.urandom(16).hex().encode()
        self.digest = _digest(self._content)

    def is_cached(self, askers: Sequence[Ask]) -> bool:
        """Writes it, has everyone see it, removes it and asks again."""
        if askers[0](REPOSITORY, _digest(os.urandom(16))):
            raise Refused(
                Reason.WRONG_REGISTRY,
                f"{self._url} claims a blob that does not exist, or redirects. Give the registry's own address.",
            )
        try:
            # The link first, as it is how the next run finds the blob if this one dies.
            self._storage.write(layout.file_of(LAYER, REPOSITORY, self.digest), self.digest.encode())
            self._storage.write(layout.blob_file(self.digest), self._content)
            seen = all(ask(REPOSITORY, self.digest) for ask in askers)
        finally:
            _remove(self._storage, self.digest)
        if not seen:
            raise Refused(
                Reason.WRONG_REGISTRY,
                f"The registry at {self._url} does not see a blob written to {self._storage.location}. "
                "Point the URL and the storage at the same registry.",
            )
        return any(ask(REPOSITORY, self.digest) for ask in askers)


def caching(url: str, other_fix: str = "") -> Refused:
    return Refused(
        Reason.REGISTRY_CACHES,
        f"The registry at {url} caches blob descriptors, so after a sweep it would accept pushes that lack their "
        "layers. Remove storage.cache.blobdescriptor from its config (or set "
        f'REGISTRY_STORAGE_CACHE_BLOBDESCRIPTOR=""), and restart it.{other_fix}',
    )


def remove_leftovers(storage: Storage) -> None:
    """Of a run that died in its preflight."""
    links = f"{layout.REPOSITORIES}/{REPOSITORY}/{layout.FOLDERS[LAYER]}/sha256"
    digests = [digest for name in storage.children(links) if is_digest(digest := f"sha256:{name}")]
    for digest, data in storage.read_blobs(digests, 64):
        # Anyone can push to a repository of this name.
        if isinstance(data, FileNotFoundError) or (isinstance(data, bytes) and data.startswith(b"lowtide canary ")):
            _remove(storage, digest)


def _remove(storage: Storage, digest: str) -> None:
    storage.remove(layout.blob_file(digest), f"{layout.BLOBS}/sha256")
    storage.remove(layout.file_of(LAYER, REPOSITORY, digest), layout.REPOSITORIES)


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
