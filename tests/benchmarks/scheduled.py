"""The run that the CronJob makes, on store A with an owner object for each live image."""

import json
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks import filesystem, measuring, stores
from testbed.builders import objects
from testbed.servers.cluster import Cluster
from testbed.servers.product import config_for
from testbed.servers.registry import Registry
from testbed.servers.s3 import Bucket, Garage
from testbed.servers.tools import LOWTIDE


def create_owners(cluster, store):
    def create(repository):
        owner = objects.cluster_virtual_image(repository.removeprefix("cvi/"))
        cluster.api.create(owner.ready(f"registry.example/{repository}:latest"))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, sorted(store.live_repositories)))


def auto_cleanup(cluster, registry, folder, store):
    """With the default hold, and the shortest settle time at which a run still makes its early rescan."""
    config = config_for(registry) | {"gc": {"minAge": "0s", "settle": "2s"}}
    (file := folder / "config.yaml").write_text(json.dumps(config))
    env = {"LOWTIDE_CONFIG": file, "KUBECONFIG": cluster.kubeconfig_for("lowtide-cleaner")}
    measurement = measuring.measure(LOWTIDE, "gc", "auto-cleanup", "-o", "json", env=env)
    assert len(json.loads(measurement.stdout)["removed"]) == store.images - len(store.live_repositories)
    return measurement


def on_filesystem(cluster, folder, store):
    def collect(root):
        with Registry(root) as registry:
            return auto_cleanup(cluster, registry, folder, store)

    return [filesystem.on_copy(collect, folder / "tree", store) for _ in range(measuring.rounds)]


def on_s3(cluster, folder, store):
    def collect():
        with measuring.scratch() as copy:
            measuring.copy(folder / "garage", copy / "garage")
            with (
                Garage(copy / "garage") as own,
                Registry(copy / "store", bucket=Bucket(own, name, "registry")) as registry,
            ):
                return auto_cleanup(cluster, registry, folder, store)

    with Garage(folder / "garage") as garage:
        (bucket := garage.bucket()).upload(folder / "tree")
    name = bucket.name
    return [collect() for _ in range(measuring.rounds)]


def run():
    rows = []
    for name, scale, measure in ("A, tmpfs", 1.0, on_filesystem), ("A fifth of A, S3", 0.2, on_s3):
        with measuring.scratch() as folder:
            # The dead images are tagged, as a deleted owner leaves them.
            store = stores.store_a(folder / "tree", scale, tag_dead=True)
            (folder / "cluster").mkdir()
            with Cluster(folder / "cluster") as cluster:
                cluster.install()
                create_owners(cluster, store)
                runs = measure(cluster, folder, store)
        whole, peak = median(each.seconds for each in runs), max(each.peak_megabytes for each in runs)
        window = median(json.loads(each.stdout)["windowSeconds"] for each in runs)
        rows.append((name, f"{whole:.1f} s", f"{window:.2f} s", f"{peak:.0f} MB"))
    measuring.table(("Store", "Whole run", "Window", "Peak memory"), *rows)
