"""How soon postponed objects resume once a window closes, against sending the same patches and nothing else."""

import contextlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks import measuring
from lowtide import names, postponement
from lowtide.kube import Kube
from lowtide.resources import Resource
from lowtide.resume import CONCURRENT_PATCHES
from testbed.builders import objects
from testbed.servers import processes
from testbed.servers.cluster import Cluster
from testbed.servers.processes import wait_for
from testbed.servers.product import LEASE, Lowtide, Webhook

OBJECTS = 1000
_RELEASED = {"spec": {"holderIdentity": ""}}
_DISKS = Resource(objects.DECKHOUSE, "VirtualDisk", "virtualdisks")


def run():
    with measuring.scratch() as folder, Cluster(folder) as cluster, Lowtide(folder / "cli", None, cluster) as lowtide:
        cluster.install()
        api = cluster.api
        disks = _each(api.create, [objects.virtual_disk(f"disk-{number}") for number in range(OBJECTS)])

        def bare():
            processes.run(sys.executable, "-m", __name__, env={"KUBECONFIG": cluster.kubeconfig})

        def by_command():
            lowtide("window", "close", kubeconfig=cluster.kubeconfig).expect(0)

        def timed(replicas, close):
            lowtide("window", "open", "--for", "1h", kubeconfig=cluster.kubeconfig).expect(0)
            _each(
                lambda disk: api.patch(disk, {"metadata": {"annotations": {objects.POSTPONED: str(time.time())}}}),
                disks,
            )
            with contextlib.ExitStack() as stack:
                first = stack.enter_context(Webhook(cluster, folder / "webhook-0"))
                wait_for(lambda: _all_postponed(api), "the conditions", 120)
                for number in range(1, replicas):
                    stack.enter_context(Webhook(cluster, folder / f"webhook-{number}", url=first.url))
                if not replicas:
                    first.kill()
                _wait_until_idle(cluster)
                seconds = _time_to_resume(api, close)
            api.call("DELETE", api.collection("Event", "default"))
            return seconds

        ways = {
            "Bare patches": (0, bare),
            "One replica alone": (1, lambda: api.patch(LEASE, _RELEASED)),
            "`window close` and two replicas": (2, by_command),
        }
        rounds = [[timed(*way) for way in ways.values()] for _ in range(measuring.rounds)]
        times = [median(column) for column in zip(*rounds, strict=True)]
        measuring.table(
            (f"{OBJECTS} objects resumed by", "Time", "Ratio"),
            *(
                (name, f"{seconds:.2f} s", f"{seconds / times[0]:.2f}")
                for name, seconds in zip(ways, times, strict=True)
            ),
        )


def _each(call, entries):
    with ThreadPoolExecutor(CONCURRENT_PATCHES) as pool:
        return list(pool.map(call, entries))


def _all_postponed(api):
    return all(map(objects.is_postponed, api.list("VirtualDisk")))


def _wait_until_idle(cluster):
    """A replica that starts in a window reports each object once."""

    def creations():
        lines = cluster.api.request("GET", "/metrics").data.decode().splitlines()
        return [line for line in lines if line.startswith("apiserver_request_total") and 'resource="events"' in line]

    before = None
    while before != (before := creations()):
        time.sleep(0.3)


def _time_to_resume(api, close):
    """From the Lease's release until a watch has shown every object without annotation and condition."""
    waiting = {objects.uid(disk) for disk in api.list("VirtualDisk")}
    leases, disks = api.watch("Lease", 120), api.watch("VirtualDisk", 120)
    for _ in range(OBJECTS):
        next(disks)

    def released():
        for event in leases:
            if event["object"]["metadata"]["name"] == LEASE.rpartition("/")[2] and not event["object"]["spec"].get(
                "holderIdentity"
            ):
                return time.perf_counter()
        raise TimeoutError("The Lease was not released")

    next(leases)
    with ThreadPoolExecutor(2) as pool:
        start, closing = pool.submit(released), pool.submit(close)
        while waiting:
            disk = next(disks)["object"]
            if not objects.is_annotated(disk) and not objects.is_postponed(disk):
                waiting.discard(objects.uid(disk))
        seconds = time.perf_counter() - start.result()
        closing.result()
    leases.close()
    disks.close()
    return seconds


def _send_bare_patches():
    """In a process of its own, as the product is. It lists before it releases the Lease, and so before the clock."""
    kube = Kube.connect()
    disks = list(kube.objects(_DISKS))

    def patch(disk):
        kube.patch(_DISKS.path_of(disk), postponement.remove_annotation(disk), fieldManager=names.FIELD_MANAGER)
        kube.patch(
            _DISKS.path_of(disk, "status"), postponement.remove_condition(disk), fieldManager=names.FIELD_MANAGER
        )

    kube.patch(LEASE, _RELEASED)
    _each(patch, disks)


if __name__ == "__main__":
    _send_bare_patches()
