"""A Dataset's Job against `crane copy` and `oras push`, between real registries on tmpfs."""

import hashlib
import json
import random
from statistics import median

from benchmarks import measuring
from testbed.builders import images
from testbed.builders.datasets import file_source, image_source
from testbed.servers.registry import Registry
from testbed.servers.tools import LOWTIDE, tool

MB = 1_000_000
IMAGES = {"1 GB in ten layers": [100 * MB] * 10, "1 GB in one layer": [1000 * MB], "20 MB in 40 layers": [MB // 2] * 40}


def run():
    rows = []
    for name, sizes in IMAGES.items():
        with measuring.scratch() as folder, Registry(folder / "upstream") as upstream:
            layer = _write_image(upstream.root, sizes)
            image = image_source("big", upstream, "big:1")
            rows.append((name, *_compare(folder, image, _crane(upstream))))
            if len(sizes) == 1:
                # The registry serves as the file server.
                file = file_source("big", f"{upstream.url}/v2/big/blobs/{layer}") | {"sha256": layer}
                rows.append(("A file of 1 GB", *_compare(folder, file, _oras(upstream, layer, folder))))
    measuring.table(("Source", "crane or oras", "Lowtide", "Its share of their time", "Memory"), *rows)


def _crane(upstream):
    return lambda target: (tool("crane"), "copy", f"{upstream.host}/big:1", f"{target.host}/big:1")


def _oras(upstream, digest, folder):
    script = 'cd "$1" && "$0" blob fetch --plain-http -o file "$2" && "$0" push --plain-http "$3" file && rm file'
    return lambda target: (
        "sh",
        "-c",
        script,
        tool("oras"),
        folder,
        f"{upstream.host}/big@{digest}",
        f"{target.host}/big:1",
    )


def _compare(folder, source, theirs):
    """They take turns, each into an empty registry."""

    def ours(target):
        (config := folder / "config.yaml").write_text(json.dumps({"registry": {"url": target.url}}))
        task = json.dumps({"type": "copy", "source": source, "repository": "datasets/a/big", "follow": True})
        return LOWTIDE, "--config", config, "transfer", "--secrets", folder, "--result", folder / "result", task

    def measure(command):
        with Registry(folder / "target") as target:
            measured = measuring.measure(*command(target), env={"HOME": folder, "DOCKER_CONFIG": folder})
            assert max(target.stored_blobs().values()) >= MB // 2
        measuring.remove(target.root)
        return measured

    other, own = zip(*((measure(theirs), measure(ours)) for _ in range(measuring.rounds)), strict=True)
    slow, fast = (median(each.seconds for each in column) for column in (other, own))
    return f"{slow:.1f} s", f"{fast:.1f} s", f"{fast / slow:.2f}", f"{max(each.peak_megabytes for each in own):.0f} MB"


def _write_image(root, sizes):
    """Its layers are random bytes, which no client unpacks. Returns the digest of the last."""
    layers = []
    for number, size in enumerate(sizes):
        seeded = random.Random(number)
        data = b"".join(seeded.randbytes(MB // 2) for _ in range(size // (MB // 2)))
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        (path := images.blob_path(root, digest)).parent.mkdir(parents=True)
        path.write_bytes(data)
        images.write_link(images.layer_link(root, "big", digest), digest)
        layers.append({"mediaType": "application/vnd.oci.image.layer.v1.tar+gzip", "digest": digest, "size": size})
    empty = images.image("big", layers=0)
    body = json.dumps(json.loads(empty.data) | {"layers": layers}).encode()
    images.write(root, "big:1", images.Manifest(body, empty.media_type, empty.config))
    return digest
