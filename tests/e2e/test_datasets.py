"""A Dataset's life on a real node, with a second registry and a file server as upstreams. See `make e2e`.

Each test goes on from the one before.
"""

import json
import shutil

import pytest

from testbed.builders import images, objects
from testbed.builders.datasets import dataset, file_source, image_source, phase, problem, secret, source_status
from testbed.servers.files import FileServer
from testbed.servers.node.admin import PATIENCE, Admin, writer_pod
from testbed.servers.node.helm import sleep_layer
from testbed.servers.node.registry import DeployedRegistry, restricted
from testbed.servers.node.sandbox import ADDRESS
from testbed.servers.processes import run, wait_for
from testbed.servers.registry import PASSWORD, Registry

pytestmark = pytest.mark.timeout(900)

NAMESPACE, MIB = "data", 1 << 20
SERVER, WEIGHTS, MODEL = "datasets/inference/server:2", "datasets/inference/weights:latest", b"weights" * MIB


@pytest.fixture(scope="module")
def registry(node, tmp_path_factory):
    run("mount", "-t", "tmpfs", "-o", "size=256m,mode=755", "tmpfs", volume := tmp_path_factory.mktemp("volume"))
    registry = DeployedRegistry(node, volume, NAMESPACE)
    registry.wait_until(writable=True)
    yield registry
    run("umount", "--lazy", volume)


@pytest.fixture(scope="module")
def installed(node, registry, tmp_path_factory):
    admin = Admin(node, tmp_path_factory.mktemp("workstation"), NAMESPACE)
    admin.init("--datasets", "--pull-host", registry.host)
    admin.configure(settle="2s", undoWindow="0s")
    admin.apply()
    admin.kubectl("rollout", "status", "deployment/lowtide-datasets")
    wait_for(lambda: "Dataset" in node.api.discover(), "the controller to apply its CRDs")
    return admin


@pytest.fixture
def admin(installed):
    yield installed
    print(installed.describe(), installed.kubectl("get", "datasets", "-o", "yaml", check=False))


@pytest.fixture(scope="module")
def upstream(node, tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("upstream") / "store", auth=True, ip=ADDRESS) as upstream:
        yield upstream


@pytest.fixture(scope="module")
def inference(node, upstream):
    with FileServer(host=ADDRESS) as files:
        server = image_source("server", upstream, "ml/server:2", secret="pull")
        weights = file_source("weights", files.serve("/model.bin", MODEL), MODEL)
        yield dataset("inference", server, weights, namespace=NAMESPACE, nodes={})


def version(number):
    return images.index(*(images.image((number, a), base=[sleep_layer()], architecture=a) for a in ("amd64", "arm64")))


def settled(api, obj, condition=lambda found: True):
    return api.wait(obj, lambda found: phase(found) == "Ready" and condition(found), "it to be Ready", PATIENCE)


def start_without_pulling(api, registry, name):
    """Returns the ID of the image that ran."""
    container = {"name": "main", "image": f"{registry.host}/{SERVER}", "imagePullPolicy": "Never"}
    spec = restricted({"containers": [container | {"command": ["/bin/sleep", "0"]}], "restartPolicy": "Never"})
    pod = api.create(objects.pod(name).with_(spec=spec))
    done = api.wait(pod, lambda found: found["status"]["phase"] == "Succeeded", "the Pod to run", PATIENCE)
    api.delete(pod)
    return done["status"]["containerStatuses"][0]["imageID"]


def test_one_applied_during_a_cleanup_is_postponed_and_then_starts_a_pod(admin, node, registry, upstream, inference):
    api = node.api
    images.push(upstream, "ml/server:2", first := version(1))
    api.create(secret("pull", username="tester", password=PASSWORD).with_(metadata={"namespace": NAMESPACE}))
    images.push_blob(registry, "garbage", images.layer("garbage"))
    images.age(registry.root, 86400)
    build = api.wait(api.create(writer_pod("slow")), objects.is_ready, "the build to run", PATIENCE)
    job = admin.start_run()
    admin.wait_in(job, lambda: admin.record_of(job).get("waitingFor"), "the run to wait for the build")

    applied = node.kubectl("apply", "-f-", input=json.dumps(inference))
    assert "Lowtide is cleaning the image registry" in applied.stderr
    api.wait(inference, lambda found: objects.is_postponed(found) and phase(found), "ProvisioningPostponed")
    assert "ProvisioningPostponed" in admin.kubectl("get", "datasets")
    api.delete(build)
    admin.wait_until_complete(job)

    stored = settled(api, inference)
    assert stored["status"]["nodesReady"] == "1/1" and not objects.is_annotated(stored) and not problem(stored)
    images.assert_pulls(registry, SERVER, WEIGHTS, fast=True)
    assert start_without_pulling(api, registry, "first").endswith(first.digest)
    admin.lowtide("-n", NAMESPACE, "doctor", "--only", "datasets", "--only", "registry").expect(0)
    print(admin.kubectl("get", "datasets"), admin.kubectl("events", "--for", "dataset/inference"))


def test_a_moved_tag_is_followed_to_the_node(admin, node, registry, upstream, inference):
    images.push(upstream, "ml/server:2", second := version(2))
    node.api.patch(inference, {"spec": {"lifecycle": {"refresh": "15s"}}})
    settled(node.api, inference, lambda found: source_status(found, "server")["digest"] == second.digest)
    node.api.patch(inference, {"spec": {"lifecycle": None}})
    assert start_without_pulling(node.api, registry, "second").endswith(second.digest)


def test_a_deleted_layer_and_an_evicted_image_are_put_back(admin, node, registry, inference):
    layer = images.blob_path(registry.root, version(2).children[0].layers[1])
    shutil.rmtree(layer.parent)
    node.evict_image(f"{registry.host}/datasets/")
    assert not node.holds_image(f"{registry.host}/{SERVER}")

    node.api.patch(inference, {"spec": {"lifecycle": {"verify": "15s"}}})

    wait_for(lambda: layer.exists() and node.holds_image(f"{registry.host}/{SERVER}"), "the repairs", PATIENCE)
    settled(node.api, node.api.patch(inference, {"spec": {"lifecycle": None}}))
    images.assert_pulls(registry, SERVER, fast=True)
    start_without_pulling(node.api, registry, "third")


def test_after_its_deletion_the_next_run_frees_its_space(admin, node, registry, inference):
    assert sum(images.stored_blobs(registry.root).values()) > len(MODEL)
    admin.kubectl("delete", "dataset", "inference", "--timeout=2m")
    assert admin.kubectl("get", "jobs,pods", "-l", "lowtide.dev/dataset", "-o", "name") == ""
    images.age(registry.root, 86400)

    admin.wait_until_complete(job := admin.start_run())

    assert admin.record_of(job)["freedBytes"] > len(MODEL) and images.stored_blobs(registry.root) == {}


def test_an_uninstall_leaves_the_data_and_no_finalizer(admin, node, registry, inference):
    registry.wait_until(writable=True)
    settled(node.api, node.api.create(inference))
    node.kubectl("delete", "-k", admin.overlay)
    node.kubectl("apply", "-k", admin.overlay / "uninstall")
    admin.kubectl("wait", "--for=condition=Complete", "--timeout=100s", "job/lowtide-uninstall")

    # It goes with its CRD if this was the last install.
    assert not (node.api.find(inference) or {}).get("metadata", {}).get("finalizers")
    images.assert_pulls(registry, SERVER, WEIGHTS, fast=True)
