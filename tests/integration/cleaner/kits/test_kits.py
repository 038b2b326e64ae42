"""`lowtide kits prune` and the camel-k profiles, on small stand-ins for Camel K's CRDs."""

import os

import pytest
import yaml

from testbed import PROJECT
from testbed.builders import images, objects
from testbed.builders.custom_kinds import being_deleted, install_crd
from testbed.servers.processes import free_port, wait_for

GROUP = "camel.apache.org"
KINDS = ("IntegrationKit", "Integration", "Build", "IntegrationPlatform")
PRUNING = ["camel-k", "camel-k-prune"]


class Camel:
    """Makes what the operator would. Each kit has a real image, on its parent's layers."""

    def __init__(self, cluster, registry):
        self._api, self._registry = cluster.api, registry
        self._manifests, self.images = {}, {}

    def create(self, kind, name, namespace="apps", metadata=None, **fields):
        metadata = {"name": name, "namespace": namespace, **(metadata or {})}
        return self._api.create({"apiVersion": f"{GROUP}/v1", "kind": kind, "metadata": metadata, **fields})

    def kit(self, name, base=None, type="platform", namespace="apps", image=None):
        self._manifests[name] = images.image(name, base=self._manifests[base].layers if base else ())
        self.images[name] = image or images.push(self._registry, f"org/camel-k-{name}:1", self._manifests[name])
        status = {"phase": "Ready", "image": self.url(name), "baseImage": self.url(base) if base else "temurin:17"}
        labels = {"labels": {f"{GROUP}/kit.type": type}}
        kit = self.create("IntegrationKit", name, namespace, labels, status=status)
        owner = {"apiVersion": kit["apiVersion"], "kind": kit["kind"], "name": name, "uid": kit["metadata"]["uid"]}
        self.create("Build", name, namespace, {"ownerReferences": [owner]}, status=status | {"phase": "Succeeded"})
        return kit

    def url(self, name):
        return f"registry.example:5000/{self.images[name]}"

    def use(self, kit, namespace="apps"):
        status = {"phase": "Running", "integrationKit": {"name": kit, "namespace": "apps"}}
        return self.create("Integration", f"uses-{kit}", namespace, status=status)

    def kits(self):
        return {kit["metadata"]["name"] for kit in self._api.list("IntegrationKit")}

    def family(self):
        """Only kit-old and kit-older are unused."""
        for name, base in ("root", None), ("used", "kit-root"), ("old", "kit-root"), ("older", "kit-old"):
            self.kit(f"kit-{name}", base)
        self.use("kit-used", namespace="other")
        return self.kits()


@pytest.fixture
def camel(cluster, registry):
    for kind in KINDS:
        install_crd(cluster, f"{GROUP}/v1", kind)
    return Camel(cluster, registry)


def grant(cluster, tmp_path):
    """Applies the shipped component, as an overlay would."""
    shipped = os.path.relpath(PROJECT / "manifests", tmp_path)
    overlay = {"resources": [shipped], "components": [f"{shipped}/components/camel-k-prune"]}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    cluster.kubectl("apply", "-k", tmp_path)
    question = (
        "auth",
        "can-i",
        "delete",
        f"integrationkits.{GROUP}",
        "--as=system:serviceaccount:lowtide:lowtide-cleaner",
    )
    wait_for(lambda: cluster.kubectl(*question, check=False).returncode == 0, "the right to delete kits")


def test_from_a_workstation_only_unused_platform_kits_go(cluster, registry, camel, lowtide):
    camel.family()
    camel.kit("kit-under-own")
    camel.kit("own", "kit-under-own", type="user")
    camel.kit("kit-by-spec", namespace="operator")
    camel.create("Integration", "by-spec", spec={"integrationKit": {"name": "kit-by-spec"}})
    camel.kit("kit-by-image")
    camel.create("Integration", "by-image", status={"image": camel.url("kit-by-image")})
    before, admin = camel.kits(), {"kubeconfig": cluster.kubeconfig}

    # The install's own config, whose minAge is an hour.
    young = lowtide("kits", "prune", "--yes", config=None, **admin).expect(0)
    assert "younger than minAge" in young.stdout
    preview = lowtide("kits", "prune", "--dry-run", **admin).expect(0)
    assert "   `- apps/kit-older" in preview.stdout
    assert "used by Integration other/uses-kit-used" in preview.stdout
    lowtide("kits", "prune", input="n\n", **admin).expect(3)
    assert camel.kits() == before

    result = lowtide("kits", "prune", "-o", "json", input="y\n", **admin).expect(0).json

    assert result["deleted"] == ["apps/kit-older", "apps/kit-old"]
    assert camel.kits() == before - {"kit-old", "kit-older"}
    assert set(result["imagesLeft"]) == {camel.images["kit-old"], camel.images["kit-older"]}
    images.assert_pulls(registry, *camel.images.values(), fast=True)


def test_images_go_only_if_reachable_and_unused(cluster, registry, camel, lowtide, tmp_path):
    before = camel.family()
    cluster.api.create(objects.pod("promoted", camel.url("kit-older")))
    stray = images.push(registry, "org/camel-k-kit-stray:1", images.image("stray"))
    command = ("kits", "prune", "--yes", "--remove-images", "-o", "json")

    assert lowtide(*command).expect(3).json["reason"] == "KitsForbidden"
    grant(cluster, tmp_path)
    lowtide(*command, registry={"storage": {"filesystem": {"rootdirectory": str(tmp_path / "none")}}}).expect(2)
    assert lowtide(*command, registry={"url": f"http://127.0.0.1:{free_port()}"}).expect(3).json["deleted"] == []
    assert camel.kits() == before

    result = lowtide(*command).expect(0).json

    assert camel.kits() == {"kit-root", "kit-used"}
    assert result["imagesLeft"] == [camel.images["kit-older"]]
    images.assert_gone(registry, camel.images.pop("kit-old"), "org/camel-k-kit-old:1")
    images.assert_pulls(registry, stray, *camel.images.values())


def test_kits_that_real_clients_built_and_signed(cluster, camel, clients, lowtide):
    built = {}
    for name, base in ("kit-base", None), ("kit-used", "kit-base"), ("kit-old", "kit-base"):
        built[name] = clients.release(clients.build(f"org/camel-k-{name}:1"))
        camel.kit(name, base, image=built[name][0])
    camel.use("kit-used")

    lowtide("kits", "prune", "--yes", "--remove-images", kubeconfig=cluster.kubeconfig).expect(0)
    lowtide("gc", "auto-cleanup", profiles=["camel-k"]).expect(0)

    clients.assert_gone(*built.pop("kit-old"))
    assert camel.kits() == built.keys()
    for image in built.values():
        clients.assert_whole(*image)


def test_no_kit_goes_while_the_integrations_crd_is_being_deleted(api, cluster, camel, lowtide):
    camel.family()
    camel.use("kit-older")
    before = camel.kits()
    with being_deleted(api, f"integrations.{GROUP}", api.get("Integration", "uses-kit-used", "other")):
        for command in ("kits", "prune", "--yes"), ("gc", "auto-cleanup"):
            assert (
                "being deleted" in lowtide(*command, profiles=PRUNING, kubeconfig=cluster.kubeconfig).expect(3).stderr
            )
    assert camel.kits() == before


@pytest.mark.parametrize("seen_before", [True, False])
def test_no_kit_goes_whose_image_a_missing_crd_would_strand(api, cluster, camel, lowtide, seen_before):
    before, admin = camel.family(), {"profiles": PRUNING, "kubeconfig": cluster.kubeconfig}
    if seen_before:
        lowtide("gc", "auto-cleanup", **admin | {"profiles": ["camel-k"]}).expect(0)
    with being_deleted(api, f"integrationplatforms.{GROUP}", camel.create("IntegrationPlatform", "p")):
        assert "integrationplatforms" in lowtide("kits", "prune", "--yes", "--remove-images", **admin).expect(3).stderr
        assert "Skipped pruning kits" in lowtide("gc", "auto-cleanup", **admin).expect(0).stderr
    assert camel.kits() == before


def test_what_changes_while_pruning_is_seen(cluster, camel, lowtide, proxy, tmp_path):
    before = camel.family()
    grant(cluster, tmp_path)

    def prune(fault=None, meanwhile=None):
        command = lowtide.start("kits", "prune", "--yes", "-o", "json", kubeconfig=proxy.kubeconfig)
        if meanwhile:
            command.wait_until(lambda: fault.hits, "the request is held")
            meanwhile()
            fault.lift()
        result = command.result()
        proxy.lift_all()
        assert camel.kits() == before
        return result

    assert prune(proxy.fail(r"/integrations\?", status=403)).expect(3).json["reason"] == "ClusterUnreadable"

    # Between the plan and the first delete.
    second_reading = {"pattern": r"/integrationkits\?", "skip": 1}
    started = prune(proxy.hang(**second_reading), lambda: camel.create("Build", "new"))
    assert started.expect(3).json["reason"] == "KitBuilding"
    cluster.api.delete("Build", "new", "apps")
    taken = prune(proxy.hang(**second_reading), lambda: camel.use("kit-older"))
    assert "apps/kit-old (apps/kit-older is built on it)" in taken.expect(0).json["message"]
    cluster.api.delete("Integration", "uses-kit-older", "apps")

    # Only the precondition can see this one.
    path, claim = cluster.api.path("IntegrationKit", "kit-older", "apps"), {f"{GROUP}/kit.type": "user"}
    claimed = prune(
        proxy.hang("/kit-older", method="DELETE"), lambda: cluster.api.patch(path, {"metadata": {"labels": claim}})
    )
    assert claimed.expect(0).json["deleted"] == []


def test_no_kit_is_pruned_by_a_run_that_the_brake_refuses(cluster, registry, camel, lowtide, tmp_path):
    before = camel.family()
    grant(cluster, tmp_path)
    # As after a restore that has brought back only some of the kits.
    for number in range(11):
        images.write(registry.root, f"org/camel-k-kit-lost-{number}:1", images.image(f"lost {number}"))

    assert lowtide("gc", "auto-cleanup", "-o", "json", profiles=PRUNING).expect(3).json["reason"] == "TooManyDeletions"

    assert camel.kits() == before


def test_a_run_prunes_only_if_asked_and_never_beside_a_build(cluster, registry, camel, lowtide, tmp_path):
    before = camel.family()
    grant(cluster, tmp_path)
    mirror = images.push(registry, "apache/camel-k-operator:2", images.image("operator"))

    assert lowtide("gc", "auto-cleanup", "-o", "json", profiles=["camel-k"]).expect(0).json["freedBytes"] == 0
    lowtide("delete", "--yes", images.push(registry, "a/b:1", images.image("b")), profiles=PRUNING).expect(0)
    building = camel.create("IntegrationKit", "kit-new", status={"phase": "Build Running"})
    assert "Skipped pruning kits. A kit is" in lowtide("gc", "auto-cleanup", profiles=PRUNING).expect(0).stderr
    cluster.api.delete(building)
    cluster.api.delete("Integration", "uses-kit-used", "other")
    assert "4 of 4 kits would go" in lowtide("gc", "auto-cleanup", profiles=PRUNING).expect(0).stderr
    camel.use("kit-used")
    assert camel.kits() == before

    lowtide("gc", "auto-cleanup", profiles=PRUNING).expect(0)

    assert camel.kits() == {"kit-root", "kit-used"}
    images.assert_gone(registry, camel.images.pop("kit-old"), camel.images.pop("kit-older"))
    images.assert_pulls(registry, mirror, "org/camel-k-kit-root:1", *camel.images.values())
