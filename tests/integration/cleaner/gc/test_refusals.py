"""The preflight, the brake, and a cluster that can't be read: each deletes nothing."""

import pytest

from lowtide.kube import PAGE_SIZE
from testbed.builders import images
from testbed.builders.objects import secret, workload
from testbed.servers.cluster import Cluster
from testbed.servers.processes import wait_for
from testbed.servers.product import phase
from testbed.servers.registry import PASSWORD, Registry

PLATFORM_COLLECTOR = secret("dvcr-garbage-collection", "d8-virtualization")


def test_a_url_of_another_registry_is_refused(cluster, scene, tmp_path):
    with Registry(tmp_path / "other") as other:
        assert other.url in scene.refused("WrongRegistry", registry={"url": other.url})
    assert phase(cluster) is None


@pytest.mark.parametrize("registry", [{"cache": True}], indirect=True)
def test_a_caching_registry_is_refused_until_its_cache_is_off(registry, scene):
    assert "blobdescriptor" in scene.refused("RegistryCaches")
    registry.restart(cache=False)
    scene.clean()
    scene.assert_cleaned()


@pytest.mark.parametrize("registry", [{"tls": True, "auth": True, "delete": False}], indirect=True)
def test_a_registry_with_tls_and_a_password(api, lowtide, scene, tmp_path):
    (wrong := tmp_path / "wrong").write_text("high-water-mark")
    scene.refused("RegistryDenied", registry={"passwordFile": str(wrong)})
    assert "caFile" in scene.refused("RegistryUnreachable", registry={"caFile": None})
    result = lowtide("gc", "auto-cleanup").expect(0)
    scene.assert_cleaned()
    told = f"{result}{api.list('CleanupRun')}"
    assert PASSWORD not in told
    assert "high-water-mark" not in told


def test_removing_every_managed_image_takes_a_flag(api, registry, lowtide, scene):
    api.delete("VirtualImage", "kept")
    scene.store("team/app:1")
    warning = lowtide("gc", "check").expect(0)
    assert "--max-delete-percent" in warning.stdout + warning.stderr
    assert "--max-delete-percent 100" in scene.refused("TooManyDeletions")
    scene.clean("--max-delete-percent", "100")
    images.assert_gone(registry, scene.kept, scene.garbage)
    images.assert_pulls(registry, "team/app:1")


@pytest.mark.parametrize(("args", "gc"), [(["--max-delete-percent", "100"], {}), ([], {"maxDeletePercent": 95})])
def test_more_than_ten_images_and_more_than_half_is_too_many(scene, args, gc):
    scene.store(*(f"cvi/gone-{number}:1" for number in range(10)))
    assert "11 of 12" in scene.refused("TooManyDeletions")
    scene.clean(*args, gc=gc)
    scene.assert_cleaned()


def test_ten_images_may_go_whatever_their_share(scene):
    scene.store(*(f"cvi/gone-{number}:1" for number in range(9)))
    scene.clean()
    scene.assert_cleaned()


def test_another_cluster_is_refused_until_it_adopts_the_store(registry, scene, tmp_path):
    scene.clean()
    scene.store(scene.garbage)
    with Cluster(tmp_path / "other") as other:
        other.install()
        other.api.create(workload("Pod", "user", f"dvcr.invalid/{scene.kept}"))
        theirs = other.kubeconfig_for("lowtide-cleaner")
        assert "--adopt" in scene.refused("OtherCluster", "--max-delete-percent", "100", kubeconfig=theirs)
        scene.clean("--adopt", kubeconfig=theirs)
        scene.assert_cleaned()
        scene.clean(kubeconfig=theirs)
    scene.refused("OtherCluster")


def test_the_platforms_collector_is_left_to_its_work(api, scene):
    api.create(PLATFORM_COLLECTOR)
    assert "dvcr-garbage-collection" in scene.refused("OtherCollector")


def test_the_platforms_collector_stops_a_run_before_the_move(api, registry, scene):
    run = scene.start_draining(gc={"settle": "1h"})
    api.create(PLATFORM_COLLECTOR)
    scene.finish_draining()
    assert run.result(30).expect(3).json["reason"] == "OtherCollector"
    scene.assert_untouched()


def test_the_platforms_collector_stops_a_run_before_the_purge(api, scene):
    with scene.settling() as run:
        api.create(PLATFORM_COLLECTOR)
    assert run.result().expect(3).json["reason"] == "OtherCollector"
    scene.assert_untouched()


def revoke(api, resource):
    role = api.get("ClusterRole", "lowtide-cleaner")
    rules = [rule | {"resources": [r for r in rule["resources"] if r != resource]} for rule in role["rules"]]
    api.replace(role | {"rules": [rule for rule in rules if rule["resources"]]})


@pytest.mark.parametrize("resource", ["cronjobs", "virtualdisks"])
def test_a_kind_that_may_not_be_listed(cluster, api, lowtide, scene, resource):
    revoke(api, resource)
    question = ("auth", "can-i", "list", resource, "-A", "--as=system:serviceaccount:lowtide:lowtide-cleaner")
    wait_for(lambda: cluster.kubectl(*question, check=False).returncode, "the right to go")
    assert resource in scene.refused("ClusterUnreadable")
    assert resource in lowtide("gc", "check").expect(3).stderr


@pytest.mark.parametrize("path", ["/secrets/dvcr-garbage-collection", "/namespaces/kube-system"])
def test_a_check_that_is_forbidden_does_not_pass(proxy, scene, path):
    proxy.fail(path, status=403)
    assert path in scene.refused("ClusterUnreadable", kubeconfig=proxy.kubeconfig)


def test_a_failed_page_of_a_list(api, proxy, scene):
    for number in range(PAGE_SIZE + 1):
        api.create(workload("PodTemplate", f"filler-{number}"))
    second_page = r"/podtemplates\?.*continue="
    for status in (403, 404, 410):
        fault = proxy.fail(second_page, status=status)
        assert "podtemplates" in scene.refused("ClusterUnreadable", kubeconfig=proxy.kubeconfig)
        fault.lift()

    passing = [proxy.fail(second_page, status=500, times=1), proxy.truncate(second_page, times=1)]
    scene.clean(kubeconfig=proxy.kubeconfig)
    assert [fault.hits for fault in passing] == [1, 1]
    scene.assert_cleaned()


def test_a_kind_that_is_served_but_not_found_is_not_taken_for_empty(api, proxy, scene):
    api.create(workload("Pod", "user", "dvcr.invalid/cvi/used:1"))
    scene.store("cvi/used:1")
    proxy.fail(r"/virtualimages\?", status=404)
    scene.refused("ClusterUnreadable", kubeconfig=proxy.kubeconfig)


def test_a_cluster_that_turns_unreadable_after_the_move(proxy, scene):
    with scene.settling(kubeconfig=proxy.kubeconfig) as run:
        proxy.fail(r"/pods\?", status=403)
        proxy.cut_connections()
    assert run.result().expect(3).json["reason"] == "ClusterUnreadable"
    scene.assert_untouched()
