"""`make demo`: one cleanup from start to end, and a Dataset, on real servers. It checks all that it shows."""

import argparse
import os
import shlex
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import yaml

from testbed import PROJECT
from testbed.builders import images, objects
from testbed.builders.objects import cluster_virtual_image, virtual_disk, virtual_image
from testbed.demo.datasets import DatasetChapters
from testbed.demo.narration import Narrator
from testbed.servers import tools
from testbed.servers.cluster import Cluster
from testbed.servers.datasets import install_datasets
from testbed.servers.product import Lowtide, Webhook, config_for, phase
from testbed.servers.registry import Registry
from testbed.stand_ins.deckhouse import Controller

MIB = 1 << 20
DAY = 86400


class Demo:
    def __init__(self, folder):
        self.folder = folder
        self.env = {
            "PATH": os.pathsep.join([str(tools.BIN), str(tools.LOWTIDE.parent), os.environ["PATH"]]),
            "KUBECONFIG": folder / "cluster/admin.kubeconfig",
            "KUBECACHEDIR": folder / "cluster/kubectl-cache",
            "LOWTIDE_CONFIG": folder / "lowtide.yaml",
        }
        self.tell = Narrator(folder, self.env | {"DOCKER_CONFIG": folder, "COLUMNS": 120})

    def start(self, stack):
        self.tell.chapter("A cluster and its registry")
        self.tell.say("Starting etcd, kube-apiserver, a registry and Lowtide's webhook, all real and on loopback.")
        tools.link_into_bin(tools.EVERYDAY)
        self.cluster = stack.enter_context(Cluster(self.folder / "cluster"))
        self.cluster.install()
        install_datasets(self.cluster)
        self.api = self.cluster.api
        self.registry = stack.enter_context(Registry(self.folder / "store"))
        stack.enter_context(Webhook(self.cluster, self.folder / "webhook", datasets={}))
        shared = [images.layer("shared", 2 * MIB)]
        self.controller = stack.enter_context(Controller(self.cluster, self.registry, 8 * MIB, shared))
        self.lowtide = stack.enter_context(Lowtide(self.folder / "runs", cluster=self.cluster))
        self.lowtide.config = config_for(self.registry) | {"gc": {"settle": "2s"}, "datasets": {}}
        self.datasets = DatasetChapters(self, stack)
        self.env["LOWTIDE_CONFIG"].write_text(yaml.safe_dump(self.lowtide.config, sort_keys=False))
        self.tell.run("cat lowtide.yaml")

    def fill_the_registry(self):
        self.tell.chapter("Images are pushed")
        self.tell.say(
            "Users create virtual machine images and disks. A stand-in for Deckhouse's controller imports each "
            "into the registry, as a layer of 8 MiB on a shared one of 2 MiB."
        )
        wanted = [
            *map(cluster_virtual_image, ["ubuntu-20", "ubuntu-24", "rescue"]),
            *map(virtual_image, ["old-tools", "tools"]),
            virtual_disk("original"),
        ]
        self.tell.create("images.yaml", *wanted)
        ready = map(self.controller.wait_until_ready, wanted)
        self.images = {obj["metadata"]["name"]: objects.image_of(obj) for obj in ready}
        self.tell.say("A CronJob runs the rescue image, and someone pushes an application for two platforms.")
        self.tell.create("drill.yaml", objects.cron_job("drill", f"{self.registry.host}/{self.images['rescue']}"))
        self.images["web"] = "apps/web:1.0"
        images.push(self.registry, self.images["web"], images.multi_arch("web", size=MIB))
        self.tell.run(f"crane catalog {self.registry.host}")

    def make_garbage(self):
        self.tell.chapter("Some objects are deleted")
        before = images.stored_blobs(self.registry.root)
        self.tell.run("kubectl delete cvi/ubuntu-20 cvi/rescue vi/old-tools")
        self.tell.check(images.stored_blobs(self.registry.root) == before, "The registry has freed nothing.")
        self.tell.say("Lowtide spares all that is under an hour old, so the demo makes the files a day older.")
        images.age(self.registry.root, DAY)

    def preview(self):
        self.tell.chapter("What would go?")
        before = images.snapshot(self.registry.root, times=True)
        self.tell.run("lowtide gc check")
        plan = self.lowtide("gc", "check", "-o", "json").expect(0).json
        self.predicted = plan["reclaimableBytes"]
        self.garbage = [self.images.pop(name) for name in ("ubuntu-20", "old-tools", "original")]
        listed = {f"{candidate['repository']}:{candidate['tag']}" for candidate in plan["candidates"]}
        print()
        self.tell.check(listed == set(self.garbage), "Two images without an owner, and a Ready disk's staging copy.")
        self.tell.check(self.images["rescue"] not in listed, "Not rescue: its object is gone, but the CronJob uses it.")
        self.tell.check(images.snapshot(self.registry.root, times=True) == before, "Checking changed no byte.")

    def start_a_run(self):
        self.tell.chapter("A run starts, and waits for an import")
        self.tell.say("A slow import is halfway through when the cleaner starts. In a cluster, a CronJob starts it.")
        self.controller.hold("fedora")
        self.slow = cluster_virtual_image("fedora")
        self.tell.create("slow.yaml", self.slow)
        self.controller.wait_until_held(self.slow)
        self.tell.prompt("lowtide gc auto-cleanup &")
        self.cleaner = self.lowtide.start("gc", "auto-cleanup", env={"COLUMNS": 120})
        self.cleaner.wait_until(lambda: "fedora" in self.cleaner.output, "the run names what it waits for")
        self.log_so_far = self.cleaner.output
        self.tell.quote(self.log_so_far, "dim")
        self.tell.run("kubectl get cleanupruns -n lowtide")
        self.tell.check(phase(self.cluster) == "Draining", "The run holds the Lease, and waits for fedora.")

    def postpone(self):
        self.tell.chapter("New work is postponed")
        self.tell.say("Meanwhile users ask for an image, a disk from a URL, and a clone, which needs no registry.")
        self.postponed = [cluster_virtual_image("debian"), virtual_disk("download", source="HTTP")]
        clone = virtual_disk("clone", source="ObjectRef")
        output = self.tell.create("new.yaml", *self.postponed, clone)
        for obj in self.postponed:
            self.api.wait(obj, objects.is_postponed, "the condition ProvisioningPostponed")
        cloned = self.controller.wait_until_ready(clone)
        table = self.tell.run("kubectl get cvi,vd")
        self.tell.check("Warning" in output, "kubectl told the users at once.")
        self.tell.check(table.count("ProvisioningPostponed") == 2, "debian and download are postponed.")
        self.tell.check(not objects.is_annotated(cloned), "The clone went ahead.")
        self.datasets.apply()

    def finish_the_run(self):
        self.tell.chapter("Space is freed")
        self.tell.say("The slow import ends. The run moves the garbage aside, lets work resume, and checks.")
        self.controller.release("fedora")
        result = self.cleaner.result().expect(0)
        self.tell.prompt("fg")
        self.tell.quote(result.stderr.removeprefix(self.log_so_far), "dim")
        self.tell.quote(result.stdout)
        self.tell.run("kubectl get cleanupruns -n lowtide")
        [record] = self.api.list("CleanupRun")
        self.tell.check(record["status"]["phase"] == "Succeeded" and not phase(self.cluster), "The Lease is free.")
        self.tell.say(
            "While there is room, a run holds what it removes for three days. The demo doesn't wait for that."
        )
        self.tell.run("lowtide restore --list")
        self.tell.prompt("lowtide purge --yes")
        purged = self.lowtide("purge", "--yes", "-o", "json").expect(0).json
        self.tell.quote(purged["message"])
        freed = record["status"]["freedBytes"] + purged["freedBytes"]
        self.tell.check(0 < freed == self.predicted, f"{freed:,} bytes of blobs are gone, just as predicted.")

    def resume(self):
        self.tell.chapter("Postponed work has resumed")
        for obj in map(self.controller.wait_until_ready, [self.slow, *self.postponed]):
            self.images[obj["metadata"]["name"]] = objects.image_of(obj)
        self.tell.run("kubectl get cvi,vd")
        self.tell.run("kubectl events --for vd/download")
        clean = not any(objects.is_annotated(self.api.get(obj)) for obj in self.postponed)
        self.tell.check(clean, "debian and download are Ready, and Lowtide's marks are off them.")

    def pull(self):
        self.tell.chapter("Every kept image pulls")
        self.tell.run(f"crane catalog {self.registry.host}")
        images.assert_gone(self.registry, *self.garbage)
        images.assert_pulls(self.registry, *self.images.values())
        kept = sorted(images.split(reference)[0] for reference in self.images.values())
        stored = sorted(name for name in self.registry.catalog() if not name.startswith("datasets/"))
        self.tell.check(stored == kept, f"crane pulled all {len(kept)}, and each blob matched its digest.")

    def stay_up(self):
        self.tell.chapter("Your turn")
        exports = "".join(f"export {name}={shlex.quote(str(value))}\n" for name, value in self.env.items())
        (self.folder / "env").write_text(f"{exports}cd {shlex.quote(str(self.folder))}\n")
        self.tell.say("All stays up until you press Ctrl-C here. In another terminal, try:\n")
        self.tell.quote(f"source {shlex.quote(str(self.folder / 'env'))}", "bold cyan")
        self.tell.quote(
            "kubectl delete cvi ubuntu-24\n"
            "lowtide gc check\n"
            "lowtide gc auto-cleanup\n"
            "lowtide window open --for 10m\n"
            "kubectl create -f images.yaml",
            "bold cyan",
        )
        with suppress(KeyboardInterrupt):
            signal.pause()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave the servers up until Ctrl-C")
    keep = parser.parse_args().keep
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (PROJECT / ".run").mkdir(exist_ok=True)
    demo = Demo(Path(tempfile.mkdtemp(prefix="demo-", dir=PROJECT / ".run")))
    try:
        with ExitStack() as stack:
            demo.start(stack)
            demo.fill_the_registry()
            demo.make_garbage()
            demo.preview()
            demo.start_a_run()
            demo.postpone()
            demo.finish_the_run()
            demo.resume()
            demo.pull()
            demo.datasets.arrive()
            demo.datasets.refresh_and_repair()
            demo.datasets.delete()
            if keep:
                demo.stay_up()
    except KeyboardInterrupt:
        shutil.rmtree(demo.folder)
        sys.exit(130)
    except (AssertionError, RuntimeError, TimeoutError) as error:
        sys.exit(f"\nThe demo failed. {error}\nThe servers are stopped. Their logs are in {demo.folder}")
    shutil.rmtree(demo.folder)
    demo.tell.say("All is stopped." + ("" if keep else " `make demo KEEP=1` leaves it up for you to play with."))


if __name__ == "__main__":
    main()
