"""Time per image and peak memory, as stores grow."""

from functools import partial
from statistics import median

from benchmarks import filesystem, measuring, stores

# Each with the store that its time per image is compared to.
CASES = {
    "A": (stores.store_a, "A"),
    "Ten times A": (partial(stores.store_a, scale=10), "A"),
    "B": (stores.store_b, "B"),
    "Ten times B": (partial(stores.store_b, scale=10), "B"),
    "20,000 tags in one repository": (partial(stores.builds, repositories=1, each=28_571), "B"),
}


def run():
    rows, per_image = [], {}
    for name, (make_store, base) in CASES.items():
        runs = []
        # Made afresh for each round: tmpfs has too few inodes for ten times A and a copy.
        for _ in range(measuring.rounds):
            with measuring.scratch() as root:
                store = make_store(root)
                runs.append(filesystem.lowtide(root))
                assert stores.stored_blobs(root) == store.live_blobs
        seconds, peak = median(each.seconds for each in runs), max(each.peak_megabytes for each in runs)
        per_image[name] = seconds / store.images
        ratio = f"{per_image[name] / per_image[base]:.2f} of {base}"
        rows.append(
            (name, store.images, f"{seconds:.2f} s", f"{per_image[name] * 1e6:.0f} µs", ratio, f"{peak:.0f} MB")
        )
    measuring.table(("Store", "Images", "Time", "Per image", "Ratio", "Peak memory"), *rows)
