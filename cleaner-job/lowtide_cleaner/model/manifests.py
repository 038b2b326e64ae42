"""What a manifest refers to."""

import hashlib
import json
import re
from sys import intern
from typing import Any, NamedTuple

from lowtide.image_names import DIGEST_PATTERN, is_digest

# Twice what distribution accepts in a push.
MAX_MANIFEST_BYTES = 8 << 20
# Clients nest indexes two or three deep.
MAX_INDEX_DEPTH = 32

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
RECEIPT_TYPE = "application/vnd.lowtide.receipt.v1"
# Where a receipt names the tag of its subject.
TAG_ANNOTATION = "lowtide.dev/tag"
MEDIA_TYPES = {
    "",
    "application/vnd.docker.distribution.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v1+prettyjws",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    OCI_MANIFEST,
    OCI_INDEX,
    "application/vnd.oci.artifact.manifest.v1+json",
}
ACCEPT = ", ".join(sorted(filter(None, MEDIA_TYPES)))
_FIELDS = {"config", "layers", "manifests", "blobs", "fsLayers", "subject"}
_FOLDED_FIELDS = {field.casefold() for field in _FIELDS}
_DECISIVE_FIELDS = _FOLDED_FIELDS | {"digest", "blobsum", "mediatype"}
_LISTS = _FIELDS - {"subject"}
# No two of these differ only by case.
_USUAL_KEYS = _FIELDS | {"schemaVersion", "mediaType", "digest", "size", "annotations", "platform"}
_HASHES = {"sha256": hashlib.sha256, "sha384": hashlib.sha384, "sha512": hashlib.sha512}
# BuildKit's cache is an index whose entries are layers and a config.
_NOT_A_MANIFEST = re.compile("layer|rootfs|config").search
SIGNATURE_SUFFIXES = (".sig", ".att", ".sbom")
# The OCI fallback's bare `sha256-<hex>`, and `sha256-<hex>.sig` and the like. cosign can put any prefix before its own.
_REFERRER_TAG = re.compile(r"(.*)sha256-([0-9a-f]{64})(\.[a-z]+)?").fullmatch


class Manifest(NamedTuple):
    blobs: tuple[str, ...] = ()
    children: tuple[str, ...] = ()
    subject: str = ""
    # Layers that clients fetch from elsewhere, so that the registry need not have them.
    foreign: tuple[str, ...] = ()
    is_receipt: bool = False
    # For a receipt: the tag that a Dataset gave its subject, if any.
    receipt_tag: str = ""


class Unreadable(NamedTuple):
    """A manifest that can't be trusted to list what it needs."""

    problem: str
    # Every digest in its text.
    mentions: tuple[str, ...] = ()
    # Whether its data is known not to exist, as opposed to not readable.
    missing: bool = False
    # Whether its bytes were read, and are no manifest.
    malformed: bool = False


MISSING = Unreadable("the manifest's data is missing", missing=True)


def parse(digest: str, data: bytes) -> Manifest | Unreadable:
    """`data` may be cut off after MAX_MANIFEST_BYTES + 1."""
    if len(data) > MAX_MANIFEST_BYTES:
        problem = "the manifest is larger than the limit of 8 MiB"
    elif _HASHES[digest[:6]](data).hexdigest() != digest[7:]:
        problem = "the manifest's data does not match its digest"
    else:
        try:
            return _references(_decode(data.decode()))
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            problem = "the manifest is not valid JSON"
        except (ValueError, TypeError, KeyError, AttributeError):
            problem = "the manifest has an unknown shape"
    return Unreadable(problem, tuple(set(re.findall(DIGEST_PATTERN, data.decode("latin-1")))), malformed=True)


def sizes_in(data: bytes) -> dict[str, int]:
    """What a manifest that parses states of its parts."""
    manifest = json.loads(data)
    lists = (manifest.get(key) or () for key in ("layers", "blobs", "manifests"))
    entries = [manifest.get("config") or {}, *(entry for found in lists for entry in found)]
    return {entry["digest"]: entry["size"] for entry in entries if isinstance(entry.get("size"), int)}


def referrers_tag(digest: str) -> str:
    """Where a registry without the referrers API lists what is attached to a manifest."""
    return digest.replace(":", "-")[:71]


def subject_of_tag(tag: str) -> str:
    """The digest that a referrer's tag is named after, or ""."""
    match = _REFERRER_TAG(tag) if len(tag) > 70 else None
    return f"sha256:{match[2]}" if match and (not match[1] or match[3] in SIGNATURE_SUFFIXES) else ""


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The registry's parser ignores case and merges a repeated field, so it might follow another digest."""
    fields = dict(pairs)
    if len(fields) == len(pairs) and _USUAL_KEYS.issuperset(fields):
        return fields
    names = [name for key, _ in pairs if (name := key.casefold()) in _DECISIVE_FIELDS]
    if len(set(names)) < len(names):
        raise ValueError
    return fields


_decode = json.JSONDecoder(object_pairs_hook=_unambiguous).decode


def _references(document: Any) -> Manifest:
    keys = document.keys()
    # The registry's parser ignores case, so it would follow a `Layers` that this one passes over.
    misspelt = not _USUAL_KEYS.issuperset(keys) and any(key.casefold() in _FOLDED_FIELDS for key in keys - _FIELDS)
    if misspelt or _LISTS.isdisjoint(keys) or document.get("mediaType", "") not in MEDIA_TYPES:
        raise ValueError
    if document.get("schemaVersion", 2) not in (1, 2):
        raise ValueError
    layers = _entries(document, "layers") + _entries(document, "blobs")
    blobs = [] if document.get("config") is None else [document["config"]["digest"]]
    blobs += [layer["digest"] for layer in layers]
    blobs += [layer["blobSum"] for layer in _entries(document, "fsLayers")]
    children: list[str] = []
    for entry in _entries(document, "manifests"):
        (blobs if _NOT_A_MANIFEST(entry.get("mediaType") or "") else children).append(entry["digest"])
    subject = "" if document.get("subject") is None else document["subject"]["digest"]
    if not all(map(is_digest, blobs + children)) or (subject != "" and not is_digest(subject)):
        raise ValueError
    foreign = [layer["digest"] for layer in layers if layer.get("urls")]
    is_receipt = subject != "" and not (blobs or children) and document.get("artifactType") == RECEIPT_TYPE
    tag = str(document.get("annotations", {}).get(TAG_ANNOTATION, "")) if is_receipt else ""
    return Manifest(tuple(map(intern, blobs)), tuple(map(intern, children)), subject, tuple(foreign), is_receipt, tag)


def _entries(document: dict[str, Any], key: str) -> list[Any]:
    entries = document.get(key)
    if entries is None:
        return []
    if not isinstance(entries, list):
        raise ValueError
    return entries
