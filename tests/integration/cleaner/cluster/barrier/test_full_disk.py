"""The first run ever, on a disk that is full."""

import signal

import pytest

from lowtide.kube import Kube
from lowtide.workload import KINDS, Workload
from lowtide_cleaner.install.roles import rules_of
from lowtide_cleaner.operate.rights import on_registry
from testbed.builders import images, objects
from testbed.faults.disk import small_disk
from testbed.servers.processes import wait_for
from testbed.servers.product import Webhook
from testbed.servers.registry import Registry
from testbed.servers.tools import LOWTIDE
from testbed.stand_ins.deployment import RegistryDeployment

BUILDS = {f"app:{n}": images.image(n, size=1 << 20, created=f"2026-01-0{n}T00:00:00Z") for n in range(1, 5)}


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        yield disk


@pytest.fixture
def registry(disk):
    with Registry(disk.root, cache=True) as registry:
        yield registry


@pytest.fixture
def workload(request, cluster, disk, registry, lowtide):
    """Of four builds, a policy keeps the newest and a Pod uses the oldest."""
    for name, manifest in BUILDS.items():
        images.write(disk.root, name, manifest)
        images.age(disk.root, 60)
    images.assert_pulls(registry, *BUILDS, fast=True)
    cluster.api.create(objects.pod("old", f"{registry.host}/app:1"))
    kind = getattr(request, "param", "Deployment")
    role = cluster.api.get("Role", "lowtide-registry", "lowtide")
    cluster.api.patch(role, {"rules": rules_of(on_registry(KINDS[kind.lower()], "lowtide", "registry"))})
    lowtide.use_defaults()
    lowtide.program = (*disk.enter, LOWTIDE)
    lowtide.config["policies"] = [{"name": "builds", "repositories": ["app"], "keepLast": 1}]
    lowtide.config["registry"]["workload"] = f"{kind.lower()}/registry"
    lowtide.config["registry"]["storage"] = {"filesystem": {"rootdirectory": str(disk.mount_point)}}
    with RegistryDeployment(cluster, registry, kind) as workload:
        yield workload


def assert_freed(result, registry):
    assert [image["tag"] for image in result.expect(0).json["removed"]] == ["2", "3"]
    assert registry.stored_blobs() == BUILDS["app:1"].closure | BUILDS["app:4"].closure


@pytest.mark.parametrize(
    ("workload", "lacking"), [("Deployment", "bytes"), ("StatefulSet", "inodes")], indirect=["workload"]
)
def test_the_registry_is_stopped_cleaned_and_started(cluster, disk, registry, workload, lowtide, lacking):
    cluster.api.create(objects.pod("stuck-import").writer().running())
    disk.fill(lacking)
    assert "is full" in lowtide("doctor", "--only", "storage").expect(1).stdout

    assert_freed(lowtide("gc", "auto-cleanup", "-o", "json"), registry)

    workload.assert_as_found()
    wait_for(registry._ready, "the registry to be back")
    images.push(registry, "app:2", BUILDS["app:2"])
    images.assert_pulls(registry, "app:1", "app:2", "app:4", fast=True)
    assert workload.stops == 1 and (disk.root / "lowtide/cluster.json").exists()
    assert "policy builds" in lowtide("why", "app:3").expect(0).stdout


@pytest.mark.parametrize("replicas", [1, 0], ids=["crashing", "scaled to zero"])
def test_a_registry_that_is_down_is_no_obstacle_once_the_disk_is_full(api, disk, registry, workload, lowtide, replicas):
    workload.becomes_ready = False
    api.patch(workload.get(), {"spec": {"replicas": replicas}})
    registry.stop()
    assert lowtide("gc", "auto-cleanup", "-o", "json").expect(3).json["reason"] == "RegistryUnreachable"
    disk.fill("bytes")
    assert_freed(lowtide("gc", "auto-cleanup", "-o", "json"), registry)
    assert workload.get()["spec"]["replicas"] == replicas


@pytest.mark.parametrize("workload", ["StatefulSet"], indirect=True)
def test_a_stateful_set_that_would_lose_its_claim_is_never_stopped(api, disk, workload, lowtide):
    api.patch(workload.get(), {"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}})
    disk.fill("bytes")
    assert "whenScaled" in lowtide("gc", "auto-cleanup").expect(3).stderr
    assert workload.stops == 0


def test_nothing_goes_while_another_workload_serves_the_url(cluster, api, disk, registry, workload, lowtide):
    other = api.create(objects.deployment("registry", namespace="default"))
    disk.fill("bytes")
    before, wrong = registry.stored_blobs(), {"workload": "default/deployment/registry"}
    result = lowtide("gc", "auto-cleanup", "-o", "json", registry=wrong, kubeconfig=cluster.kubeconfig)
    assert (result.expect(3).json["reason"], registry.stored_blobs()) == ("RegistryWritable", before)
    assert api.get(other)["spec"] == other["spec"]


def test_the_webhook_starts_the_registry_of_a_run_that_was_killed(cluster, disk, workload, lowtide, proxy, tmp_path):
    disk.fill("bytes")
    stopping = proxy.hang("app%3Dregistry")
    run = lowtide.start("gc", "auto-cleanup", gc={"leaseDuration": "3s"}, kubeconfig=proxy.kubeconfig)
    run.wait_until(lambda: stopping.hits and workload.stops, "the registry to stop")
    run.signal(signal.SIGKILL)
    with Webhook(cluster, tmp_path / "webhook", registry={"workload": "deployment/registry"}):
        workload.assert_as_found()


def test_a_registry_that_cannot_be_talked_to_is_not_taken_for_one_that_is_down(disk, registry, workload, lowtide):
    (spare := disk.root / "docker/spare").write_bytes(bytes(1 << 20))
    disk.fill("bytes")
    spare.unlink()
    result = lowtide("gc", "auto-cleanup", "-o", "json", registry={"url": f"https://{registry.host}"}).expect(3)
    assert (result.json["reason"], workload.stops) == ("RegistryUnreachable", 0)


def test_a_run_with_nothing_to_remove_starts_the_registry_that_a_dead_one_stopped(cluster, disk, workload, lowtide):
    Workload(Kube.connect("lowtide", file=cluster.kubeconfig), "deployment/registry").stop("dead")
    wait_for(lambda: workload.stops, "the registry to stop")
    disk.fill("bytes")
    lowtide("gc", "auto-cleanup", policies=[]).expect(0)
    workload.assert_as_found()
