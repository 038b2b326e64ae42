"""Joining two of cosign's manifests for one image. It keeps all signatures under one tag, each as a layer."""

import json
from typing import NamedTuple

from lowtide_cleaner.registry.repository import Document, sha256


class Joined(NamedTuple):
    document: Document
    # Only if the document is a new one.
    config: bytes = b""


def join(tag: str, stored: Document, arriving: Document) -> Joined:
    """Nothing of `stored` is lost. An image has only one `.sbom`, so there it stays as it is."""
    manifest = json.loads(stored.data)
    here, there = manifest.get("layers") or [], json.loads(arriving.data).get("layers") or []
    new = [layer for layer in there if layer not in here]
    if tag.endswith(".sbom") or not (new and here and manifest.get("config")):
        return Joined(stored)
    if all(layer in there for layer in here):
        return Joined(arriving)
    layers = here + new
    # The layers are not compressed, so their digests are their diff IDs.
    rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
    config = json.dumps({"architecture": "", "os": "", "config": {}, "rootfs": rootfs}).encode()
    descriptor = {"mediaType": manifest["config"].get("mediaType"), "digest": sha256(config), "size": len(config)}
    manifest |= {"mediaType": stored.media_type, "config": descriptor, "layers": layers}
    return Joined(Document.of(manifest), config)
