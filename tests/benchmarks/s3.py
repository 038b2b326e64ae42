"""Both collectors on a real S3 server, offline, as whole processes."""

import json
from statistics import median

from benchmarks import measuring, stores
from testbed.servers.s3 import Bucket, Garage
from testbed.servers.tools import LOWTIDE

# At sizes that the stock collector can finish.
STORES = {"A, a fifth": (stores.store_a, 0.2), "B, a tenth": (stores.store_b, 0.1)}


def lowtide(bucket, folder):
    (config := folder / "lowtide.yaml").write_text(json.dumps({"storage": {"s3": bucket.config}}))
    # A key can't be made older than its upload.
    options = "--offline", "--delete-untagged", "--yes", "--min-age", "0s"
    return measuring.measure(LOWTIDE, "gc", "run", "--registry-config", config, *options)


def stock(bucket, folder):
    return measuring.stock({"s3": bucket.config}, folder)


def on_copy(collect, original, name, store):
    """Seconds and requests, on a server of its own with a copy of the first one's files."""
    with measuring.scratch() as folder:
        measuring.copy(original, folder / "garage")
        with Garage(folder / "garage") as garage:
            bucket = Bucket(garage, name, "registry")
            before = garage.requests()
            seconds = collect(bucket, folder).seconds
            requests = garage.requests() - before
            assert bucket.stored_blobs().keys() == store.live_blobs, (
                f"{collect.__name__} left other blobs than the live"
            )
    return seconds, requests


def fill(make_store, scale, root):
    store = make_store(root, scale)
    # A bucket has no empty folders, and the stock collector fails on a repository without its tags' one.
    for tags in root.glob("docker/registry/v2/repositories/**/_manifests/tags"):
        if not any(tags.iterdir()):
            (tags / "deleted/index").mkdir(parents=True)
            (tags / "deleted/index/sha256").mkdir()
            [revision] = (tags.parent / "revisions/sha256").iterdir()
            measuring.copy(revision, tags / "deleted/index/sha256")
    return store


def run():
    rows = []
    for name, (make_store, scale) in STORES.items():
        with measuring.scratch() as folder:
            store = fill(make_store, scale, folder / "tree")
            with Garage(folder / "garage") as garage:
                (bucket := garage.bucket()).upload(folder / "tree")
            copied = folder / "garage", bucket.name, store
            turns = [[on_copy(each, *copied) for each in (stock, lowtide)] for _ in range(measuring.rounds)]
        theirs, ours = ([*map(median, zip(*figures, strict=True))] for figures in zip(*turns, strict=True))
        times = f"{theirs[0]:.1f} s", f"{ours[0]:.2f} s", f"{theirs[0] / ours[0]:.1f}"
        rows.append((name, *times, f"{theirs[1]:,.0f}", f"{ours[1]:,.0f}", f"{theirs[1] / ours[1]:.1f}"))
    measuring.table(
        ("Store", "Stock", "Lowtide", "Times faster", "Stock's requests", "Lowtide's", "Times fewer"), *rows
    )
