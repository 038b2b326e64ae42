"""`gc run --offline --delete-untagged` against the stock collector, as whole processes."""

import os
from statistics import median

from benchmarks import chart, measuring, stores
from testbed.servers.tools import LOWTIDE

STORES = {"A": stores.store_a, "B": stores.store_b}
PLACES = {"tmpfs": measuring.TMPFS, "disk": measuring.DISK}


def lowtide(root):
    return measuring.measure(LOWTIDE, "gc", "run", "--root", root, "--offline", "--delete-untagged", "--yes")


def stock(root):
    return measuring.stock({"filesystem": {"rootdirectory": str(root)}}, root.parent)


def on_copy(collect, original, store):
    """Each collector must leave exactly the live blobs, and so the same ones."""
    root = original.with_name("copy")
    measuring.copy(original, root)
    # Or else the collector would pay for writing the copy out.
    os.sync()
    measurement = collect(root)
    assert stores.stored_blobs(root) == store.live_blobs, f"{collect.__name__} left other blobs than the live ones"
    measuring.remove(root)
    return measurement


def compare(make_store, place):
    """The median seconds of the stock collector and of Lowtide, which take turns."""
    with measuring.scratch(place) as folder:
        store = make_store(original := folder / "original")
        turns = [[on_copy(each, original, store).seconds for each in (stock, lowtide)] for _ in range(measuring.rounds)]
    return tuple(map(median, zip(*turns, strict=True)))


def run():
    found = {f"{name}, {kind}": compare(STORES[name], PLACES[kind]) for kind in PLACES for name in STORES}
    measuring.table(
        ("Store", "Stock", "Lowtide", "Times faster"),
        *((name, f"{theirs:.2f} s", f"{ours:.2f} s", f"{theirs / ours:.1f}") for name, (theirs, ours) in found.items()),
    )
    target = measuring.DISK / "performance.svg"
    target.write_text(chart.draw(found))
    print(f"The chart is in {target}")
