"""Reading images' labels, types and ages from their configs and their manifests."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.model.labels import Labels, Pairs
from lowtide_cleaner.model.manifests import MAX_MANIFEST_BYTES
from lowtide_cleaner.runtime.progress import progress
from lowtide_cleaner.storage.survey import ReadBlobs

_IMAGE_CONFIGS = ("application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json")
_NONE: Pairs = frozenset()
_CREATED = "org.opencontainers.image.created"
_IMAGE = "image"


class _Document(NamedTuple):
    pairs: Pairs = _NONE
    config: str = ""
    # The children that are platforms, each with the annotations on its entry.
    platforms: tuple[tuple[str, Pairs], ...] = ()
    problem: str = ""
    artifact_type: str = ""
    created: float = 0.0


class LabelReader:
    """Reads each manifest and config once, and holds on only to the `keys` that matter."""

    def __init__(self, inventory: Inventory, read: ReadBlobs, keys: Collection[str]) -> None:
        self._inventory, self._read, self._keys = inventory, read, keys
        self._manifests: dict[str, _Document] = {}
        self._configs: dict[str, _Document] = {}
        self._labels: dict[str, Labels] = {}

    def fetch(self, digests: Collection[str]) -> None:
        """Many at once, which a bucket serves in parallel."""
        with progress("Reading labels") as advance:
            self._fetch([digest for digest in digests if digest in self._inventory.manifests], advance)

    def of(self, digest: str) -> Labels:
        if digest not in self._labels:
            self._labels[digest] = self._gather(digest)
        return self._labels[digest]

    def _gather(self, digest: str) -> Labels:
        if digest not in self._inventory.manifests:
            return Labels(problem="its manifest cannot be read")
        if digest not in self._manifests:
            self._fetch([digest], lambda count: None)
        platforms, pending, seen = set(), [(digest, _NONE)], set()
        types, created = set(), 0.0
        while pending:
            if (entry := pending.pop()) in seen:
                continue
            seen.add(entry)
            manifest = self._manifests[entry[0]]
            config = self._configs[manifest.config] if manifest.config else _Document()
            if problem := manifest.problem or config.problem:
                return Labels(problem=problem)
            pairs = entry[1] | manifest.pairs | config.pairs
            pending += [(child, pairs | more) for child, more in manifest.platforms]
            created = max(created, manifest.created, config.created)
            if not manifest.platforms:
                platforms.add(pairs)
                types.add(manifest.artifact_type)
        return Labels(tuple(platforms), "", " ".join(sorted(types)), created)

    def _fetch(self, digests: Collection[str], advance: Callable[[int], object]) -> None:
        level, configs = set(digests), set()
        while level := {digest for digest in level if digest not in self._manifests}:
            self._load(level, self._manifests, "manifest", self._manifest)
            advance(len(level))
            configs |= {self._manifests[digest].config for digest in level}
            level = {child for digest in level for child, _ in self._manifests[digest].platforms}
        if configs := {digest for digest in configs if digest and digest not in self._configs}:
            self._load(configs, self._configs, "config", self._config)

    def _load(
        self, digests: Iterable[str], into: dict[str, _Document], what: str, parse: Callable[[Any], _Document]
    ) -> None:
        for digest, data in self._read(list(digests), MAX_MANIFEST_BYTES + 1):
            if isinstance(data, OSError):
                problem = "is missing" if isinstance(data, FileNotFoundError) else f"cannot be read: {data.strerror}"
            elif len(data) > MAX_MANIFEST_BYTES:
                problem = "is larger than the limit of 8 MiB"
            elif hashlib.new(digest[:6], data).hexdigest() != digest[7:]:
                problem = "does not match its digest"
            else:
                try:
                    into[digest] = parse(json.loads(data))
                    continue
                except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
                    problem = "is malformed"
            into[digest] = _Document(problem=f"its {what} {digest[:19]} {problem}")

    def _manifest(self, document: Any) -> _Document:
        annotations, config = document.get("annotations") or {}, document.get("config") or {}
        pairs, created = self._pairs(annotations), _seconds(annotations.get(_CREATED))
        is_image = config.get("mediaType") in _IMAGE_CONFIGS
        kind = str(document.get("artifactType") or (_IMAGE if is_image else config.get("mediaType")))
        if "fsLayers" in document and document.get("history"):
            inner = self._config(json.loads(document["history"][0]["v1Compatibility"]))
            pairs, created, kind = pairs | inner.pairs, inner.created, _IMAGE
        platforms = tuple(
            (entry["digest"], self._pairs(entry.get("annotations")))
            for entry in document.get("manifests") or []
            if self._is_platform(entry)
        )
        return _Document(pairs, config["digest"] if is_image else "", platforms, "", kind, created)

    def _is_platform(self, entry: Any) -> bool:
        """Not a layer of a build cache, an attestation of BuildKit's, or a child that a sparse index never had."""
        unreadable = self._inventory.unreadable.get(entry["digest"])
        is_stored = not unreadable.missing if unreadable else entry["digest"] in self._inventory.manifests
        return is_stored and "vnd.docker.reference.type" not in (entry.get("annotations") or {})

    def _config(self, document: Any) -> _Document:
        pairs = self._pairs((document.get("config") or {}).get("Labels"))
        return _Document(pairs, created=_seconds(document.get("created")))

    def _pairs(self, labels: Mapping[str, Any] | None) -> Pairs:
        return frozenset((key, str(value)) for key, value in (labels or {}).items() if key in self._keys) or _NONE


def _seconds(time: Any) -> float:
    try:
        moment = datetime.fromisoformat(time)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0.0)
    except (TypeError, ValueError, OverflowError):
        return 0.0
