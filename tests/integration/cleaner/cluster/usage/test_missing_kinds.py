"""A cluster that has lost a CRD, and with it the objects that kept images."""

import json

import pytest

from testbed import PROJECT
from testbed.builders import images
from testbed.builders.custom_kinds import being_deleted, install_crd
from testbed.builders.objects import build, pod
from testbed.servers.cluster import Cluster
from testbed.servers.processes import wait_for

DISKS, IMAGES = (f"{plural}.virtualization.deckhouse.io" for plural in ("virtualdisks", "virtualimages"))


def drop(api, name):
    crd = api.get("CustomResourceDefinition", name)
    api.delete(crd)
    wait_for(lambda: crd["spec"]["names"]["kind"] not in api.discover(), "the CRD to go")


def test_one_never_seen_refuses_only_a_run_that_would_remove_its_images(api, lowtide, scene):
    drop(api, DISKS)
    scene.clean()
    scene.assert_cleaned()

    scene.store(waiting := "vd/default/not-restored-yet:1")
    assert DISKS in scene.refused("OwnerKindMissing", "--max-delete-percent", "100", "--forget-kinds")
    assert "OwnerKindMissing" in str(lowtide("gc", "check", "-o", "json").expect(0).json["warnings"])
    assert DISKS in lowtide("delete", "--yes", waiting).expect(3).stderr
    scene.clean(profiles=[])
    lowtide("delete", "--yes", "--force", waiting).expect(0)


def test_one_that_is_being_deleted(api, registry, scene):
    second = scene.own("second")
    with being_deleted(api, IMAGES, api.get("VirtualImage", "kept", "default")):
        assert IMAGES in scene.refused("OwnerKindMissing")
    images.assert_pulls(registry, second)


@pytest.mark.parametrize("name", ["virtualmachines.kubevirt.io", "imagelifecyclepolicies.lowtide.dev"])
def test_one_that_earlier_runs_read_refuses_until_its_loss_is_accepted(api, cluster, registry, scene, name):
    if name.endswith("kubevirt.io"):
        api.create(install_crd(cluster, "kubevirt.io/v1", "VirtualMachine")("a", spec={"image": scene.garbage}))
    else:
        api.create(build("lowtide.dev/v1alpha1", "ImageLifecyclePolicy", "a", "lowtide", spec={"repositories": ["**"]}))
    assert scene.clean()["removed"] == []
    drop(api, name)

    # A run with nothing to remove passes, and does not forget.
    scene.clean(gc={"minAge": "1h"})
    assert name in scene.refused("KindGone", "--max-delete-percent", "100")

    # As in a new cluster that a backup is being restored into.
    file = registry.root / "lowtide/cluster.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"uid": "the old cluster's"}))
    scene.refused("KindGone", "--adopt")
    scene.refused("OtherCluster", "--forget-kinds")

    scene.clean("--adopt", "--forget-kinds")
    scene.assert_cleaned()
    scene.store("cvi/later:1")
    assert len(scene.clean()["removed"]) == 1


def test_one_clusters_crd_does_not_stand_in_for_anothers(api, cluster, lowtide, scene, tmp_path):
    with Cluster(tmp_path / "edge") as edge:
        edge.kubectl("apply", "-f", PROJECT / "manifests/examples/other-cluster.yaml")
        install_crd(edge, "virtualization.deckhouse.io/v1alpha2", "VirtualDisk")
        lowtide.config["references"] = {"clusters": [{"name": "edge", "kubeconfig": str(edge.kubeconfig)}]}
        scene.clean()
        scene.store("vd/default/not-restored-yet:1")
        drop(edge.api, DISKS)
        assert f"{DISKS} in the cluster edge" in scene.refused("KindGone")

        # It is known by its UID, whatever the config calls it.
        entry = lowtide.config["references"]["clusters"][0]
        entry["name"] = "renamed"
        assert f"{DISKS} in the cluster renamed" in scene.refused("KindGone")
        scene.clean("--forget-kinds")
        scene.store("cvi/theirs:1")
        edge.api.create(pod("user", "mirror.invalid/cvi/theirs:1"))
        entry["name"] = "edge"
        assert scene.clean()["removed"] == []

    for others in [], [{"name": "edge", "kubeconfig": str(cluster.kubeconfig)}]:
        # A run with nothing to remove does not forget.
        scene.clean(references={"clusters": others}, gc={"minAge": "1h"})
        assert "the cluster edge" in scene.refused("ClusterGone", references={"clusters": others})
    assert len(scene.clean("--forget-kinds", references={"clusters": []})["removed"]) == 1


def test_a_kind_that_nobody_listed_is_missed_only_if_it_kept_an_image(api, cluster, scene):
    for kind in "Widget", "Gadget":
        api.create(
            install_crd(cluster, "example.com/v1", kind)("a", spec={"image": scene.garbage * (kind == "Widget")})
        )
    assert scene.clean(kubeconfig=cluster.kubeconfig)["removed"] == []
    for plural in "widgets", "gadgets":
        drop(api, f"{plural}.example.com")
    assert "read widgets.example.com, whose" in scene.refused("KindGone")
    scene.clean(references={"ignoreKinds": ["widgets.example.com"]})
    scene.assert_cleaned()


def test_a_crd_that_is_back_without_its_objects(scene):
    for number in range(19):
        scene.own(f"image-{number}")
    scene.store(*(f"vd/default/disk-{number}:1" for number in range(14)))
    assert "14 of 14 VirtualDisk images" in scene.refused("TooManyDeletions")


@pytest.mark.parametrize("kinds", [{}, [["", 1]], ["ab"], None])
def test_a_damaged_list_of_kinds_is_not_an_empty_one(registry, scene, kinds):
    scene.clean()
    file = registry.root / "lowtide/cluster.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"kinds": kinds}))
    scene.refused("RecordDamaged")
    scene.refused("RecordDamaged", "--adopt")
    scene.refused("RecordDamaged", "--forget-kinds")
    scene.clean("--adopt", "--forget-kinds")
    scene.clean()
