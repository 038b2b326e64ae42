"""Two installs on a real node: the last release's, upgraded, and one by Helm beside a StatefulSet. See `make e2e`.

Each test goes on from the one before.
"""

import errno
import json
import os

import pytest
import yaml

from lowtide.kube import Kube
from lowtide.workload import Workload
from testbed.builders import images, objects
from testbed.servers import released
from testbed.servers.node.admin import PATIENCE, Admin, writer_pod
from testbed.servers.node.registry import DeployedRegistry
from testbed.servers.processes import run, wait_for
from testbed.servers.tools import LOWTIDE

pytestmark = pytest.mark.timeout(900)

POLICY = {"repositories": ["app"], "keepLast": 2}
CLUSTER_WIDE = "clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingwebhookconfigurations,crds"


def site(node, tmp_path_factory, namespace, kind):
    run("mount", "-t", "tmpfs", "-o", "size=32m,mode=755", "tmpfs", volume := tmp_path_factory.mktemp("volume"))
    admin = Admin(node, tmp_path_factory.mktemp("workstation"), namespace, kind)
    admin.registry = DeployedRegistry(node, volume, namespace, kind)
    admin.registry.wait_until(writable=True)
    for number in 1, 2, 3:
        push(admin, number)
    yield admin
    print(admin.describe())
    run("umount", "--lazy", volume)


@pytest.fixture(scope="module")
def old(node, tmp_path_factory):
    yield from site(node, tmp_path_factory, "old", "Deployment")


@pytest.fixture(scope="module")
def hub(node, tmp_path_factory):
    yield from site(node, tmp_path_factory, "hub", "StatefulSet")


def push(admin, number):
    images.push(admin.registry, f"app:{number}", images.image(number, size=4 << 20))
    # A day old, and in the order of their pushes.
    for path in (admin.registry.root / "docker").rglob("*"):
        os.utime(path, ns=(path.stat().st_mtime_ns - 86400 * 10**9,) * 2)


def job(admin, *args):
    return admin.lowtide("-n", admin.namespace, "job", "--", *args).expect(0)


def removed_by_a_run(admin):
    return [image["tag"] for image in job(admin, "gc", "auto-cleanup", "-o", "json").json["removed"]]


def assert_sound(admin):
    steps = admin.lowtide("-n", admin.namespace, "doctor", "-o", "json").json["steps"]
    assert {step["state"] for step in steps} == {"OK"}, steps


def cluster_wide(admin):
    found = json.loads(admin.kubectl("get", CLUSTER_WIDE, "-o", "json"))["items"]
    names = {(obj["kind"], obj["metadata"]["name"], objects.uid(obj)) for obj in found}
    return {name for name in names if "lowtide" in name[1]}


def helm_upgrade(hub, **gc):
    values = yaml.safe_load((file := hub.overlay / "values.yaml").read_text())
    own = {"policies": {"builds": POLICY}, "webhook": {"replicas": 1}, "config": {"gc": {"settle": "2s"} | gc}}
    file.write_text(yaml.safe_dump(objects.merged(values, own)))
    hub.helm("upgrade", "--install", "lowtide", hub.overlay / "chart", "-f", file, "--wait")


def test_the_last_release_upgrades_in_place(node, old):
    old.cli.program = released.program()
    old.init()
    old.configure(settle="2s", undoWindow="1h")
    old.apply()
    node.api.create(objects.build("lowtide.dev/v1alpha1", "ImageLifecyclePolicy", "builds", "old", spec=POLICY))
    assert old.pods("lowtide-webhook")[0]["spec"]["containers"][0]["image"].endswith(released.VERSION)
    assert removed_by_a_run(old) == ["1"]
    before = cluster_wide(old)

    old.cli.program = (LOWTIDE,)
    old.init()
    old.apply()

    assert cluster_wide(old) == before
    assert_sound(old)
    job(old, *job(old, "why", "app:1").stdout.split("`")[-2].removeprefix("lowtide job -- ").split())
    images.assert_pulls(old.registry, "app:1")


def test_helm_installs_beside_a_stateful_set_that_crashes_on_a_full_disk(node, old, hub):
    registry = hub.registry
    (registry.root / "docker/started").unlink()
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (registry.root / "docker/filler").write_bytes(bytes(32 << 20))
    node.api.delete(registry.pods[0])
    wait_for(lambda: "'restartCount': 1" in str(registry.pods), "the registry to crash", PATIENCE)
    hub.init("--helm")
    helm_upgrade(hub)

    assert "is full" in hub.lowtide("-n", "hub", "doctor", "--only", "storage").expect(1).stdout
    assert removed_by_a_run(hub) == ["1"]

    registry.wait_until(writable=True)
    images.assert_pulls(registry, "app:2", "app:3")
    (registry.root / "docker/filler").unlink()
    assert_sound(hub)


def test_a_stateful_set_is_rolled_for_a_run_and_can_be_looked_at_with_no_pod(node, hub):
    helm_upgrade(hub, mode="ReadOnly")
    push(hub, 4)
    assert removed_by_a_run(hub) == ["2"]
    hub.registry.wait_until(writable=True)
    images.assert_gone(hub.registry, "app:2")
    images.assert_pulls(hub.registry, "app:3", "app:4")
    assert "CleanupSucceeded" in hub.kubectl("events")

    hub.kubectl("scale", "statefulset/registry", "--replicas=0")
    wait_for(lambda: not hub.registry.pods, "the registry to stop", PATIENCE)
    job(hub, "purge", "--yes")
    hub.kubectl("scale", "statefulset/registry", "--replicas=1")
    hub.registry.wait_until(writable=True)


def test_removing_one_install_leaves_the_other_and_its_window_alone(node, old, hub):
    api, others = node.api, {name for name in cluster_wide(old) if not name[1].endswith("-hub")}
    for each in old, hub:
        each.lowtide("-n", each.namespace, "window", "open", "--for", "10m").expect(0)
    build = wait_for(lambda: objects.gates(api.create(writer_pod("a"), dry_run=True)) and writer_pod("a"), "a window")
    api.wait(build := api.create(build), lambda pod: len(pod["metadata"]["annotations"]) == 2, "both claims")

    # As a run leaves it on a full disk. The webhook takes that back only once the Lease is free.
    holder = api.get("Lease", "lowtide-maintenance", "hub")["spec"]["holderIdentity"]
    Workload(Kube.connect("hub", file=node.kubeconfig), "statefulset/registry").stop(holder)
    wait_for(lambda: not hub.registry.pods, "the registry to stop", PATIENCE)

    hub.helm("uninstall", "lowtide")

    hub.registry.wait_until(writable=True)
    assert cluster_wide(old) == others
    assert objects.gates(api.get(build)) and [*api.get(build)["metadata"]["annotations"]] == [
        "postponed-by.lowtide.dev/old"
    ]
    assert [path.name for path in hub.registry.root.iterdir()] == ["docker"]

    def left():
        found = (obj for obj in hub.everything() if obj["metadata"].get("namespace") == "hub")
        return [obj["metadata"]["name"] for obj in found if "lowtide" in json.dumps(obj).lower()]

    wait_for(lambda: not left(), f"these to go: {left()}")
    old.lowtide("window", "close").expect(0)
    assert not objects.gates(api.get(build))
    api.delete(build)
    assert_sound(old)
    assert [policy["metadata"]["namespace"] for policy in api.list("ImageLifecyclePolicy")] == ["old"]
