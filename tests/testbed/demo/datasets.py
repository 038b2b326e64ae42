"""The demo's Dataset. There is no node here, so a stand-in runs its Jobs' commands as processes."""

import shutil

from testbed.builders import images, objects
from testbed.builders.datasets import dataset, file_source, image_source, phase, source_status
from testbed.servers.datasets import DatasetController
from testbed.servers.files import FileServer
from testbed.servers.processes import wait_for
from testbed.servers.registry import Registry
from testbed.stand_ins.jobs import JobRunner

MIB = 1 << 20
SERVER, WEIGHTS, MODEL = "datasets/inference/server:2", "datasets/inference/weights:latest", b"weights " * MIB


class DatasetChapters:
    def __init__(self, demo, stack):
        self._demo, self._api, self._tell, self._registry = demo, demo.api, demo.tell, demo.registry
        self._upstream = stack.enter_context(Registry(demo.folder / "upstream"))
        url = stack.enter_context(FileServer()).serve("/model.bin", MODEL)
        stack.enter_context(JobRunner(demo.cluster, demo.lowtide.config, demo.folder / "jobs"))
        stack.enter_context(DatasetController(demo.cluster, demo.lowtide.config, demo.folder / "datasets"))
        sources = image_source("server", self._upstream, "ml/server:2"), file_source("weights", url, MODEL)
        self._dataset = dataset("inference", *sources)

    def apply(self):
        self._tell.say("Someone also declares a Dataset: an image from another registry, and a file from a server.")
        self._publish("first")
        self._tell.create("dataset.yaml", self._dataset)
        self._tell.run("cat dataset.yaml")
        self._api.wait(self._dataset, lambda found: objects.is_postponed(found) and phase(found), "it to be postponed")
        self._tell.check("ProvisioningPostponed" in self._show(), "It waits too.")

    def arrive(self):
        self._tell.chapter("The Dataset is at hand")
        self._tell.say(
            "Its Jobs have run, here as processes. In a cluster, nodes could now pull its image ahead of use."
        )
        self._wait_for_image()
        self._show()
        self._tell.run(f"oras pull --plain-http {self._registry.host}/{WEIGHTS}")
        self._tell.check((self._demo.folder / "model.bin").read_bytes() == MODEL, "oras pulled the file.")
        self._tell.run(f"lowtide why {SERVER}")

    def refresh_and_repair(self):
        self._tell.chapter("It stays fresh and whole")
        self._tell.say("Upstream, the tag moves. A schedule would notice, and an annotation has Lowtide look now.")
        self._publish("second")
        self._look("1")
        self._wait_for_image()
        self._tell.say("Then a layer is lost from the registry's disk.")
        shutil.rmtree((layer := images.blob_path(self._registry.root, self._image.children[0].layers[0])).parent)
        self._look("2")
        wait_for(lambda: "Repaired" in [event["reason"] for event in self._api.list("Event")], "the repair")
        self._tell.run("kubectl events -n lowtide --for dataset/inference")
        images.assert_pulls(self._registry, SERVER)
        self._tell.check(layer.exists(), "The copy has upstream's new digest, and the layer is back.")

    def delete(self):
        self._tell.chapter("Deleting it frees its space")
        self._tell.run("kubectl delete -n lowtide dataset/inference")
        images.age(self._registry.root, 86400)
        self._tell.run("lowtide gc auto-cleanup")
        self._tell.run("lowtide purge --yes")
        self._tell.check(images.digest_of(MODEL) not in self._registry.stored_blobs(), "Its blobs are gone.")

    def _publish(self, version):
        self._image = images.multi_arch(version, size=MIB)
        images.push(self._upstream, "ml/server:2", self._image)

    def _look(self, value):
        self._tell.run(f"kubectl annotate -n lowtide --overwrite dataset/inference lowtide.dev/refresh={value}")

    def _wait_for_image(self):
        def has_it(found):
            return objects.is_ready(found) and source_status(found, "server").get("digest") == self._image.digest

        self._api.wait(self._dataset, has_it, "the Dataset to be Ready", 60)
        wait_for(lambda: not self._api.list("Job"), "its Jobs to end")

    def _show(self):
        return self._tell.run("kubectl get datasets -n lowtide")
