"""`dvcr-cleaner`, with a config that names no profile."""

import pytest
import yaml

from testbed.builders import images
from testbed.builders.objects import cluster_virtual_image, image_of
from testbed.servers.processes import run
from testbed.servers.product import Result, config_for
from testbed.servers.tools import DVCR_CLEANER

CVI, ELSEWHERE = "cvi/ubuntu:latest", "vi/team/gone:latest"


@pytest.fixture
def dvcr(cluster, registry, scene, tmp_path):
    scene.store(CVI, ELSEWHERE)
    (tmp_path / "dvcr.yaml").write_text(yaml.safe_dump(config_for(registry) | {"profiles": []}))

    def dvcr(*args, code=0, input=""):
        env = {"KUBECONFIG": cluster.kubeconfig_for("lowtide-cleaner")}
        done = run(DVCR_CLEANER, *args, "--config", tmp_path / "dvcr.yaml", env=env, input=input, check=False)
        return Result(done.returncode, done.stdout, done.stderr).expect(code)

    return dvcr


def column(result, number):
    return sorted(line.split()[number] for line in result.stdout.splitlines()[1:])


def test_ls_and_delete_choose_by_kind_namespace_and_name(registry, scene, dvcr):
    assert column(dvcr("ls", "cvi", "--all"), 2) == [CVI]
    assert column(dvcr("ls", "vi", "gone", "--all-namespaces"), 0) == ["default", "team"]
    assert "VirtualImage default/kept" in dvcr("delete", "vi", "--all", "-y", code=3).stderr
    dvcr("delete", "vi", code=2)

    dvcr("delete", "vi", "gone", "-n", "team", input="y\n")

    images.assert_gone(registry, ELSEWHERE)
    images.assert_pulls(registry, CVI, scene.kept, scene.garbage, fast=True)


def test_gc_run_spares_every_tag_and_auto_cleanup_removes_what_check_shows(registry, scene, dvcr):
    untagged = images.write(registry.root, "cvi/ubuntu", images.image("replaced"))

    dvcr("gc", "run")
    images.assert_gone(registry, untagged)
    images.assert_pulls(registry, CVI, ELSEWHERE, scene.garbage, fast=True)

    shown = [line.split()[:3] for line in dvcr("gc", "check").stdout.splitlines()]
    assert shown[0] == ["TOTAL", "USED", "AVAIL"]
    assert shown[3:5] == [["KIND", "NAMESPACE", "NAME"], ["ClusterVirtualImage", "-", "ubuntu"]]
    dvcr("gc", "auto-cleanup", "--garbage-collection-timeout", "10m")
    scene.assert_cleaned()


def test_signed_images_of_real_clients_go_whole_or_stay_whole(api, clients, dvcr):
    owner = api.create(cluster_virtual_image("owned"))
    kept, named, ownerless = (
        clients.release(clients.build_multi_arch(image)) for image in (image_of(owner), "cvi/named:1", "cvi/left:1")
    )

    dvcr("delete", "cvi", "named", "-y")
    clients.assert_gone(*named)
    dvcr("gc", "auto-cleanup")

    clients.assert_gone(*ownerless)
    clients.assert_whole(*kept)
