"""Other tests' verdicts rest on these properties of the testbed."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from testbed.builders import images, objects
from testbed.servers.api import Api, ApiError
from testbed.servers.processes import wait_for
from testbed.stand_ins.deckhouse import Controller


def samples():
    subject = images.image("subject")
    return {
        "a/oci:1": subject,
        "a/oci": images.referrer(subject),
        "a/docker:1": images.image("docker", 2, docker=True),
        "a/index:1": images.multi_arch("index"),
        "a/list:1": images.multi_arch("list", docker=True),
        "a/nested:1": images.index(images.multi_arch("nested")),
        "a/old:1": images.schema1("old", "a/old", "1"),
    }


@pytest.mark.parametrize("registry", [{}, {"tls": True, "auth": True, "cache": True}], indirect=True)
def test_writing_leaves_the_files_that_pushing_leaves(registry, tmp_path):
    for reference, manifest in samples().items():
        images.assert_pulls(registry, images.push(registry, reference, manifest))
        images.write(tmp_path / "written", reference, manifest)
    assert images.snapshot(tmp_path / "written") == images.snapshot(registry.root)


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"other")])
def test_a_harmed_layer_of_any_platform_fails_the_pull(registry, harm):
    index = images.multi_arch("a")
    images.push(registry, "a:1", index)
    harm(images.blob_path(registry.root, index.children[-1].layers[0]))
    with pytest.raises(AssertionError, match="not whole"):
        images.assert_pulls(registry, "a:1")


def test_a_blob_is_uploaded_once(registry):
    blob = images.layer("a")
    assert images.push_blob(registry, "a", blob) == "uploaded"
    assert images.push_blob(registry, "a", blob) == "found"
    assert images.push_blob(registry, "b", blob, mount_from="a") == "mounted"


def test_reset_returns_to_the_installed_state(cluster):
    api = cluster.api
    made = [api.create(objects.workload(kind, "a", namespace="team")) for kind in objects.WORKLOAD_KINDS]
    made.append(api.create(objects.virtual_disk("a").with_(metadata={"finalizers": ["a.test/b"]}).provisioning()))
    role = api.get("ClusterRole", "lowtide-cleaner")
    api.patch(role, {"rules": []})
    api.delete("CustomResourceDefinition", "virtualimages.virtualization.deckhouse.io")
    cluster.reset()
    assert not any(api.find(obj) for obj in made)
    assert api.get(role)["rules"] == role["rules"]
    assert api.list("VirtualImage") == []


def test_the_proxy_breaks_only_what_it_is_told_to(cluster, proxy, tmp_path):
    api = Api(proxy.url, tmp_path / "proxy/tls.crt", cluster.token_for("lowtide-cleaner"))
    cluster.api.create(objects.pod("a"))
    proxy.fail("/pods$", 403, times=1)
    proxy.truncate("/pods$", times=1)
    with pytest.raises(ApiError, match="403"):
        api.list("Pod")
    with pytest.raises(urllib3.exceptions.ProtocolError):
        api.list("Pod")
    assert len(api.list("Pod")) == 1
    assert next(api.watch("Pod"))["object"]["metadata"]["name"] == "a"


def test_the_webhook_is_called_once_it_has_started(cluster, webhook):
    assert webhook.request("GET", "/readyz").status == 200
    assert webhook.restart().request("GET", "/readyz").status == 200


def test_the_controller_pushes_what_needs_the_registry(cluster, registry, controller):
    image = controller.provision(objects.cluster_virtual_image("a"))
    disk = controller.provision(objects.virtual_disk("b"))
    controller.provision(objects.virtual_disk("clone", source="ObjectRef"))
    images.assert_pulls(registry, image["status"]["target"]["registryURL"], objects.image_of(disk))
    assert registry.catalog() == ["cvi/a", "vd/default/b"]


def test_the_controller_erases_a_condition_that_it_did_not_write(cluster, registry, controller):
    controller.hold("a")
    image = controller.wait_until_held(cluster.api.create(objects.virtual_image("a")))
    foreign = objects.virtual_image("a").in_state("Pending", "ProvisioningPostponed")
    assert objects.is_postponed(cluster.api.put_status(image, foreign["status"]))
    controller.wait_until_held(image)
    images.assert_gone(registry, objects.image_of(image))
    controller.release("a")
    controller.wait_until_ready(image)
    assert controller.imports == {"a": 1}


def test_an_uploader_waits_for_its_user(cluster, controller):
    image = cluster.api.create(objects.virtual_image("a", source="Upload"))
    cluster.api.wait(image, lambda o: objects.condition(o).get("reason") == "WaitForUserUpload", "the uploader")
    assert not controller.imports
    controller.upload("a")
    controller.wait_until_ready(image)


def test_the_controller_outlasts_a_restart_of_the_api_server(cluster, registry, controller):
    cluster.restart_apiserver()
    images.assert_pulls(registry, objects.image_of(controller.provision(objects.virtual_image("a"))))


def test_the_controller_takes_a_gated_pod_for_a_failure(cluster, registry):
    image = cluster.api.create(objects.cluster_virtual_image("a"))
    cluster.api.create(objects.importer_pod(image).gated())
    with Controller(cluster, registry) as controller:
        cluster.api.wait(image, lambda o: objects.condition(o).get("reason") == "ProvisioningFailed", "the failure")
    assert not controller.imports


def test_the_proxy_holds_a_request_until_the_fault_is_lifted(cluster, proxy, tmp_path):
    api = Api(proxy.url, tmp_path / "proxy/tls.crt", cluster.token_for("lowtide-cleaner"))
    fault = proxy.hang("/pods$")
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(api.list, "Pod")
        wait_for(lambda: fault.hits, "the request")
        cluster.api.create(objects.pod("made-meanwhile"))
        fault.lift()
        assert len(listing.result()) == 1
