"""Seeded registry trees. The same scale gives the same bytes, and every file is a day old."""

import hashlib
import json
import os
import random
import time
from dataclasses import dataclass, field

from testbed.builders.images import DOCKER_MANIFEST

DEAD_SHARE = 0.3
_CONFIG = "application/vnd.docker.container.image.v1+json"
_LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"


@dataclass
class Store:
    """What was written: a right collector leaves `live_blobs`, given as digests, and no others."""

    images: int = 0
    live_blobs: set[str] = field(default_factory=set)
    live_repositories: set[str] = field(default_factory=set)


def store_a(root, scale=1.0, *, tag_dead=False):
    """10,000 repositories `cvi/image-N` of one image with one layer. The dead 30% are untagged, unless `tag_dead`."""
    writer = _Writer(root, "A")
    for number, dead in enumerate(writer.fates(round(10_000 * scale))):
        writer.image(f"cvi/image-{number}", "latest" if tag_dead or not dead else None, dead, shared=[], own=1)
    return writer.store


def store_b(root, scale=1.0):
    """50 repositories of 200 builds, each with 4 shared and 2 own layers. 30% are untagged.

    The scale changes the number of repositories, down to one. Below that, it changes the number of builds.
    """
    return builds(root, max(1, round(50 * scale)), min(200, max(1, round(10_000 * scale))))


def builds(root, repositories, each):
    writer = _Writer(root, "B")
    for repository in (f"team/app-{number}" for number in range(repositories)):
        shared = [writer.blob(repository, _LAYER) for _ in range(4)]
        for number, dead in enumerate(writer.fates(each)):
            writer.image(repository, None if dead else f"build-{number}", dead, shared, own=2)
    return writer.store


def stored_blobs(root):
    """The digests that have data under `root`."""
    blobs = f"{root}/docker/registry/v2/blobs/sha256"
    folders = (f"{blobs}/{shard}/{name}" for shard in os.listdir(blobs) for name in os.listdir(f"{blobs}/{shard}"))
    return {f"sha256:{folder[-64:]}" for folder in folders if os.path.exists(f"{folder}/data")}


class _Writer:
    def __init__(self, root, seed):
        self.store = Store()
        self._base = f"{root}/docker/registry/v2"
        self._random = random.Random(seed)
        self._times = (time.time() - 86_400,) * 2

    def fates(self, count):
        dead = set(self._random.sample(range(count), round(count * DEAD_SHARE)))
        return [number in dead for number in range(count)]

    def blob(self, repository, media_type):
        data = self._random.randbytes(256)
        if media_type == _CONFIG:
            # A run reads its labels, and keeps an image whose config it can't read.
            data = json.dumps({"config": {"Env": [data[:112].hex()]}}).encode()
        digest = self._data(data)
        self._link(f"{repository}/_layers/sha256/{digest[7:]}", digest)
        return {"mediaType": media_type, "size": len(data), "digest": digest}

    def image(self, repository, tag, dead, shared, own):
        config = self.blob(repository, _CONFIG)
        layers = shared + [self.blob(repository, _LAYER) for _ in range(own)]
        body = {"schemaVersion": 2, "mediaType": DOCKER_MANIFEST, "config": config, "layers": layers}
        digest = self._data(json.dumps(body, separators=(",", ":")).encode())
        self._link(f"{repository}/_manifests/revisions/sha256/{digest[7:]}", digest)
        if tag:
            self._link(f"{repository}/_manifests/tags/{tag}/index/sha256/{digest[7:]}", digest)
            self._link(f"{repository}/_manifests/tags/{tag}/current", digest)
        else:
            # What deleting a tag leaves. The stock collector fails on a repository without it.
            os.makedirs(f"{self._base}/repositories/{repository}/_manifests/tags", exist_ok=True)
        self.store.images += 1
        if not dead:
            self.store.live_repositories.add(repository)
            self.store.live_blobs.update([digest, *(blob["digest"] for blob in (config, *layers))])

    def _data(self, data):
        hexadecimal = hashlib.sha256(data).hexdigest()
        self._file(f"{self._base}/blobs/sha256/{hexadecimal[:2]}/{hexadecimal}", "data", data)
        return f"sha256:{hexadecimal}"

    def _link(self, folder, digest):
        self._file(f"{self._base}/repositories/{folder}", "link", digest.encode())

    def _file(self, folder, name, data):
        try:
            os.mkdir(folder)
        except FileNotFoundError:
            os.makedirs(folder)
        descriptor = os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT, 0o644)
        os.write(descriptor, data)
        os.utime(descriptor, self._times)
        os.close(descriptor)
        os.utime(folder, self._times)
