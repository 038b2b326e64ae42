"""References from built-in kinds, extra kinds, other clusters and a profile of one's own."""

import json
import re

import pytest
import yaml

from lowtide import documents
from lowtide.config import Config
from lowtide.kube import Kube
from lowtide_cleaner.cluster.cluster import Cluster as ReadCluster
from lowtide_cleaner.cluster.usage.reader import Reader
from lowtide_cleaner.cluster.usage.writers import Writers
from testbed import PROJECT
from testbed.builders import deployments, images
from testbed.builders.custom_kinds import install_crd
from testbed.builders.objects import pod, virtual_disk
from testbed.builders.previews import store_of
from testbed.servers.cluster import Cluster
from testbed.servers.processes import wait_for

WIDGETS = {"apiVersion": "example.com/v1", "kind": "Widget", "plural": "widgets"}


def test_kubevirt_keeps_its_images_without_being_configured(api, cluster, registry, scene):
    machine = install_crd(cluster, "kubevirt.io/v1", "VirtualMachine")
    volume = install_crd(cluster, "cdi.kubevirt.io/v1beta1", "DataVolume")
    cron = install_crd(cluster, "cdi.kubevirt.io/v1beta1", "DataImportCron")
    # Not the version that the profile knows.
    pool = install_crd(cluster, "pool.kubevirt.io/v1beta1", "VirtualMachinePool")
    scene.store("cvi/disk:1", "cvi/json:1", "cvi/url:1", "cvi/digest:1", "cvi/pool:1")
    digest = images.image("cvi/digest:1").digest

    def disk(name):
        return {"volumes": [{"containerDisk": {"image": f"dvcr.invalid/cvi/{name}:1"}}]}

    api.create(machine("a", spec=disk("disk")).annotated({"earlier": json.dumps(disk("json"))}))
    api.create(volume("a", spec={"source": {"registry": {"url": "docker://dvcr.invalid:5000/cvi/url:1"}}}))
    api.create(cron("a", status={"currentImports": [{"Digest": digest}]}))
    api.create(pool("a", spec=disk("pool")))

    scene.clean()

    scene.assert_cleaned()
    images.assert_pulls(registry, "cvi/disk:1", "cvi/json:1", "cvi/url:1", f"cvi/digest@{digest}", "cvi/pool:1")


def test_a_virtual_machines_signed_disk_outlives_a_policy_that_expires_all(api, cluster, clients, lowtide):
    machine = install_crd(cluster, "kubevirt.io/v1", "VirtualMachine")
    kept, gone = (clients.release(clients.build_multi_arch(f"disks/linux:{tag}")) for tag in ("used", "old"))
    api.create(machine("a", spec={"volumes": [{"containerDisk": {"image": clients.at("disks/linux:used")}}]}))

    policies = [{"name": "disks", "repositories": ["disks/*"], "ttl": "1ms"}]
    lowtide("gc", "auto-cleanup", profiles=["kubevirt"], policies=policies).expect(0)

    clients.assert_gone(*gone)
    clients.assert_whole(*kept)


def test_an_unconfigured_profile_keeps_but_neither_manages_nor_drains(api, registry, scene, tmp_path):
    (tmp_path / "mine.yaml").write_text("{name: mine, repositories: ['vi/**', 'vd/**']}")
    api.create(virtual_disk("busy").provisioning())
    scene.store("vd/default/busy:1", "cvi/unmanaged:1")

    scene.clean(profiles=[str(tmp_path / "mine.yaml")], gc={"drainTimeout": "1s"})

    scene.assert_cleaned()
    images.assert_pulls(registry, "vd/default/busy:1", "cvi/unmanaged:1")


def test_an_extra_kind_must_be_served_and_readable(api, cluster, registry, lowtide, scene):
    def doctor(code, **options):
        links = ("--only=cleaner-rights", "--only=image-fields", "--only=references")
        return lowtide("doctor", *links, **options).expect(code).stdout

    parts = {"type": "array", "items": {"type": "object", "properties": {"image": {"type": "string"}}}}
    widget = install_crd(cluster, "example.com/v1", "Widget", parts=parts)
    install_crd(cluster, "example.com/v1", "Gadget", imagePullPolicy={"type": "string"})
    api.create(widget("a", spec={"parts": [{"image": "dvcr.invalid/cvi/widget:1"}]}))
    scene.store("cvi/widget:1")
    lowtide.config["references"] = {"ignoreKinds": ["*.example.com"]}
    assert "Warning: no run reads widgets.example.com (spec.parts[*].image). " in doctor(0)

    typo = {"extraKinds": [WIDGETS | {"plural": "wigdets"}]}
    assert "wigdets.example.com" in scene.refused("UnknownKind", references=typo)
    assert "wigdets.example.com" in doctor(1, references=typo)

    lowtide.config["references"]["extraKinds"] = [WIDGETS]
    assert "widgets.example.com" in scene.refused("ClusterUnreadable")
    assert "may not list widgets.example.com" in (found := doctor(1)) and "Warning" not in found

    scene.clean(kubeconfig=cluster.kubeconfig)
    scene.assert_cleaned()
    images.assert_pulls(registry, "cvi/widget:1")


def test_another_cluster_keeps_images_and_refuses_the_run_when_unreadable(cluster, registry, lowtide, scene, tmp_path):
    scene.store("cvi/theirs:1", "cvi/late:1", "cvi/widget:1", "vd/default/disk:1")
    with Cluster(tmp_path / "edge") as edge:
        edge.kubectl("apply", "-f", PROJECT / "manifests/examples/other-cluster.yaml")
        entry = {"name": "edge", "kubeconfig": str(edge.kubeconfig_for("lowtide-reader", "kube-system"))}
        lowtide.config["references"] = {"clusters": [entry]}
        edge.api.create(pod("user", "mirror.invalid/cvi/theirs:1"))
        install_crd(edge, "virtualization.deckhouse.io/v1alpha2", "VirtualDisk")
        edge.api.create(virtual_disk("disk").provisioning())
        assert edge.url in lowtide("doctor", "--only=references").expect(0).stdout

        # An extra kind need only be served somewhere.
        widget = install_crd(edge, "example.com/v1", "Widget")
        edge.api.create(widget("a", spec={"image": "cvi/widget:1"}))
        lowtide.config["references"]["extraKinds"] = [WIDGETS]
        assert "widgets.example.com in the cluster edge" in scene.refused("ClusterUnreadable")
        assert "may not list widgets.example.com" in lowtide("doctor", "--only=references").expect(1).stdout
        entry["kubeconfig"] = str(edge.kubeconfig)

        run = scene.start_draining()
        edge.api.create(pod("late", "mirror.invalid/cvi/late:1"))
        scene.finish_draining()
        run.result().expect(0)
        scene.assert_cleaned()
        images.assert_pulls(registry, "cvi/theirs:1", "cvi/late:1", "cvi/widget:1", "vd/default/disk:1")

        edge.stop_apiserver()
        assert "cluster edge" in scene.refused("ClusterUnreadable")


@pytest.mark.parametrize("entry", [{"kubeconfig": "absent"}, {"context": "absent"}, {}])
def test_another_cluster_without_credentials(scene, entry):
    message = scene.refused("ClusterUnreadable", references={"clusters": [{"name": "edge", **entry}]})
    assert "cluster edge" in message and "references.clusters" in message


def test_objects_with_one_uid_in_two_clusters_are_followed_and_told_apart(api, cluster):
    twin = {"references": {"clusters": [{"name": "twin", "kubeconfig": str(cluster.kubeconfig)}]}}
    own = ReadCluster(Kube.connect(file=cluster.kubeconfig), documents.validate(Config, twin, "config"), [])
    reader = Reader(own, store_of({"app:1": images.image("app")}).inventory(), {}, Writers([]))

    def users():
        return sorted(use.who for use in reader.usage().tags.get(("app", "1"), []))

    try:
        reader.list_all()
        api.create(pod("a", "registry.invalid/app:1"))
        wait_for(lambda: len(users()) == 2, "both watches to see the Pod")
    finally:
        reader.stop()
    assert users() == ["Pod default/a", "Pod default/a in the cluster twin"]


def test_the_manuals_profile(api, cluster, registry, lowtide, tmp_path):
    page = (PROJECT / "docs/profiles.md").read_text().partition("\n## A profile of your own\n")[2]
    preview, profile, naming = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    fates = dict(re.findall(r"^\| `(\S+)` \| (Stays|Goes) \|", page, re.MULTILINE))
    assert set(fates.values()) == {"Stays", "Goes"}
    install_crd(cluster, "ci.example.com/v1", "Preview")
    for obj in (yaml.safe_load(preview), *deployments.plain()):
        api.create(obj)
    for reference in fates:
        images.push(registry, reference, images.image(reference))

    folder = tmp_path / "overlay"
    init = ("init", "--deployment", "registry/registry", "-o", folder)
    lowtide(*init, config=None, kubeconfig=cluster.kubeconfig).expect(0)
    (folder / "previews.yaml").write_text(profile)
    config = yaml.safe_load((folder / "config.yaml").read_text()) | yaml.safe_load(naming)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    lowtide(*init, "--profile=kubevirt", config=None, kubeconfig=cluster.kubeconfig).expect(0)
    cluster.kubectl("apply", "-k", folder)
    assert "previews/{namespace}/{name}" in cluster.kubectl("kustomize", folder / "uninstall").stdout

    # As the Job would: with the ConfigMap's file, and the overlay's account.
    (mounted := tmp_path / "mounted.yaml").write_text(
        api.get("ConfigMap", "lowtide", "registry")["data"]["previews.yaml"]
    )
    account = cluster.kubeconfig_for("lowtide-cleaner", "registry")
    lowtide("gc", "auto-cleanup", kubeconfig=account, namespace="registry", profiles=[str(mounted)]).expect(0)

    for reference, fate in fates.items():
        (images.assert_pulls if fate == "Stays" else images.assert_gone)(registry, reference)
