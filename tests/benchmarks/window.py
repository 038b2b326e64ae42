"""How long `gc auto-cleanup` postpones new work, on store A with an owner object for each live image."""

import json
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks import filesystem, measuring, stores
from testbed.builders import objects
from testbed.servers.cluster import Cluster
from testbed.servers.product import config_for
from testbed.servers.registry import Registry
from testbed.servers.tools import LOWTIDE


def create_owners(cluster, store):
    def create(repository):
        owner = objects.cluster_virtual_image(repository.removeprefix("cvi/"))
        cluster.api.create(owner.ready(f"registry.example/{repository}:latest"))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, sorted(store.live_repositories)))


def run():
    def auto_cleanup(root):
        with Registry(root) as registry:
            (config := folder / "config.yaml").write_text(json.dumps(config_for(registry)))
            env = {"LOWTIDE_CONFIG": config, "KUBECONFIG": cluster.kubeconfig_for("lowtide-cleaner")}
            return measuring.measure(LOWTIDE, "gc", "auto-cleanup", "-o", "json", env=env)

    # The dead images are tagged, as a deleted owner leaves them. The stock collector needs them untagged.
    with measuring.scratch() as folder:
        store = stores.store_a(folder / "untagged")
        stock = [filesystem.on_copy(filesystem.stock, folder / "untagged", store) for _ in range(measuring.rounds)]
        stores.store_a(folder / "tagged", tag_dead=True)
        (folder / "cluster").mkdir()
        with Cluster(folder / "cluster") as cluster:
            cluster.install()
            create_owners(cluster, store)
            runs = [filesystem.on_copy(auto_cleanup, folder / "tagged", store) for _ in range(measuring.rounds)]
    window = median(json.loads(each.stdout)["windowSeconds"] for each in runs)
    theirs, whole = (median(each.seconds for each in found) for found in (stock, runs))
    peak = max(each.peak_megabytes for each in runs)
    measuring.table(
        ("Window", "Stock's run", "Share", "Whole run", "Peak memory"),
        (f"{window:.2f} s", f"{theirs:.2f} s", f"{window / theirs:.0%}", f"{whole:.1f} s", f"{peak:.0f} MB"),
    )
