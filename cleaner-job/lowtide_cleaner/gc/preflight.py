"""The preflight: is this the registry that serves this storage, and does it notice when a blob goes?

It writes a small blob, the canary, into the storage, has every replica see it, removes it and asks again.
"""

import hashlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lowtide.errors import Reason, Refused
from lowtide.image_names import is_digest
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.layout import BLOB, LAYER, Item
from lowtide_cleaner.storage import Files, Storage

if TYPE_CHECKING:
    from lowtide_cleaner.registry.client import Registry

REPOSITORY = "lowtide-canary"
# Behind one address there may be several replicas. With two, 24 tries miss one less than once in a million.
TRIES = 24
OR_SET_WORKLOAD = " Or set registry.workload, so that each run restarts it."
_NO_BLOB = "sha256:" + "0" * 64


def check_registry(
    storage: Files, registry: "Registry", addresses: Sequence[str] = (), may_cache: bool = False, other_fix: str = ""
) -> str:
    """Refuses, or returns the digest of the removed canary if the registry still has it in its cache."""
    content, replicas = b"lowtide canary " + os.urandom(16).hex().encode(), each_replica(registry, addresses)
    digest = _digest(content)
    if registry.has_blob(REPOSITORY, _digest(os.urandom(16))):
        raise Refused(
            Reason.WRONG_REGISTRY,
            f"{registry.url} claims a blob that does not exist, or redirects. Give the registry's own address.",
        )
    try:
        # The link first, as it is how the next run finds the blob if this one dies.
        storage.write(layout.file_of(LAYER, REPOSITORY, digest), digest.encode())
        storage.write(layout.blob_file(digest), content)
        seen = all(replica.has_blob(REPOSITORY, digest) for replica in replicas)
    finally:
        _remove(storage, digest)
    if not seen:
        raise Refused(
            Reason.WRONG_REGISTRY,
            f"The registry at {registry.url} does not see a blob written to {storage.location}. "
            "Point the URL and the storage at the same registry.",
        )
    if registry.cache:
        registry.cache.forget([Item(LAYER, REPOSITORY, digest, 0), Item(BLOB, "", digest, 0)])
    if not any(replica.has_blob(REPOSITORY, digest) for replica in replicas):
        return ""
    if registry.cache:
        raise Refused(
            Reason.REGISTRY_CACHES,
            f"The registry at {registry.url} remembers a deleted blob that is out of {registry.cache}, so that is not "
            "its cache. Correct registry.redis and its db, or take it out if the cache is in memory.",
        )
    if not may_cache:
        raise Refused(
            Reason.REGISTRY_CACHES,
            f"The registry at {registry.url} caches blob descriptors, so after a sweep it would accept pushes that "
            "lack their layers. Remove storage.cache.blobdescriptor from its config (or set "
            f'REGISTRY_STORAGE_CACHE_BLOBDESCRIPTOR=""), and restart it. If the cache is in Redis, set '
            f"registry.redis.{other_fix}",
        )
    return digest


def check_reachable(registry: "Registry") -> None:
    """As much of it as needs no storage."""
    registry.has_blob(REPOSITORY, _NO_BLOB)


def each_replica(registry: "Registry", addresses: Sequence[str]) -> list["Registry"]:
    """Where their `addresses` are not known, the registry's own many times over."""
    return [registry, *map(registry.at, addresses)] if addresses else [registry] * TRIES


def remove_canaries(storage: Storage) -> None:
    """Of a run that died in its preflight."""
    links = f"{layout.REPOSITORIES}/{REPOSITORY}/{layout.FOLDERS[LAYER]}/sha256"
    digests = [digest for name in storage.children(links) if is_digest(digest := f"sha256:{name}")]
    for digest, data in storage.read_blobs(digests, 64):
        # Anyone can push to a repository of this name.
        if isinstance(data, FileNotFoundError) or (isinstance(data, bytes) and data.startswith(b"lowtide canary ")):
            _remove(storage, digest)


def _remove(storage: Files, digest: str) -> None:
    storage.remove(layout.blob_file(digest), f"{layout.BLOBS}/sha256")
    storage.remove(layout.file_of(LAYER, REPOSITORY, digest), layout.REPOSITORIES)


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
