"""Lowtide's life on a real node, from `lowtide init` to the uninstall. Run it by `make e2e`.

The tests share one install, and the last one removes it.
"""

import json
from datetime import UTC, datetime, timedelta

import pytest

from testbed.builders import images, objects
from testbed.builders.custom_kinds import install_crd
from testbed.servers.cluster import CRDS
from testbed.servers.node.admin import PATIENCE, WEBHOOK, Admin, writer_pod
from testbed.servers.node.helm import Shop
from testbed.servers.node.registry import NAMESPACE, PORT, DeployedRegistry
from testbed.servers.processes import run, wait_for

pytestmark = pytest.mark.timeout(900)

KEPT = "apps/web:1"
READ_ONLY = "lowtide.dev/read-only"
MIB = 1 << 20


@pytest.fixture(scope="module", autouse=True)
def api(node):
    node.kubectl("apply", "-f", CRDS)
    return node.api


@pytest.fixture(scope="module")
def registry(node, tmp_path_factory):
    # A volume of its own, as how long a run holds what it removes depends on how full that is.
    run("mount", "-t", "tmpfs", "-o", "size=1g,mode=755", "tmpfs", volume := tmp_path_factory.mktemp("volume"))
    registry = DeployedRegistry(node, volume)
    registry.wait_until(writable=True)
    images.push(registry, KEPT, images.multi_arch("web"))
    yield registry
    run("umount", "--lazy", volume)


@pytest.fixture(scope="module")
def owned(api, registry):
    """An image that its owner keeps. Without one, the brake would stop every run."""
    owner = api.create(objects.cluster_virtual_image("kept").ready())
    images.push(registry, objects.image_of(owner), images.image("kept"))
    return objects.image_of(owner)


@pytest.fixture(scope="module")
def installed(node, registry, tmp_path_factory):
    admin = Admin(node, tmp_path_factory.mktemp("workstation"))
    admin.init("--schedule", f"0 {(datetime.now(UTC) + timedelta(hours=12)).hour} * * *", "--time-zone", "UTC")
    admin.configure(settle="2s", leaseDuration="30s")
    admin.apply()
    return admin


@pytest.fixture
def admin(installed, registry, owned):
    yield installed
    print(installed.describe())
    images.assert_pulls(registry, KEPT, owned)


@pytest.fixture
def garbage(request, registry, owned):
    """A day-old image with no owner, which the registry has in its cache: its name and its manifest."""
    reference, manifest = f"cvi/{request.node.name.replace('_', '-')}:1", images.image(request.node.name, size=MIB)
    images.push(registry, reference, manifest)
    images.assert_pulls(registry, reference, fast=True)
    images.age(registry.root, 86400)
    return reference, manifest


def wait_until_running(api, pod):
    return api.wait(pod, lambda found: found["status"]["phase"] == "Running", "the Pod to run", PATIENCE)


def start_build(api, name):
    """A running writer, which holds the next window open."""
    return wait_until_running(api, api.create(writer_pod(name)))


def wait_until_draining(admin, job):
    admin.wait_in(job, lambda: admin.record_of(job).get("waitingFor"), "the run to wait for the build")


def submit_work(api, name):
    """A new image and a new build, both of which must be held."""
    image, pod = api.create(objects.cluster_virtual_image(name)), api.create(writer_pod(name))
    assert objects.is_annotated(image)
    assert objects.gates(pod) == [objects.GATE]
    api.wait(image, objects.is_postponed, "the condition ProvisioningPostponed")
    api.wait(pod, lambda p: objects.condition(p, "PodScheduled").get("reason") == "SchedulingGated", "the gate")
    return image, pod


def assert_resumes(api, image, pod):
    api.wait(image, lambda found: not objects.is_annotated(found) and not objects.is_postponed(found), "resuming")
    wait_until_running(api, pod)
    api.delete(pod)


def maintenance(registry):
    condition = objects.condition(registry.workload, "Maintenance")
    return condition.get("status"), condition.get("reason")


def is_switched(registry):
    return READ_ONLY in registry.workload["metadata"].get("annotations", {})


def assert_collected(admin, registry, job, garbage):
    reference, manifest = garbage
    admin.wait_until_complete(job)
    record = admin.record_of(job)
    assert record["phase"] == "Succeeded"
    assert record["heldBytes"] >= sum(manifest.closure.values())
    assert not manifest.closure.keys() & images.stored_blobs(registry.root).keys()
    assert maintenance(registry) == ("False", "Succeeded")
    images.assert_gone(registry, reference)
    # A registry that still had the layers in its cache would tell the client to skip them.
    registry.wait_until(writable=True)
    images.push(registry, reference, manifest)
    images.assert_pulls(registry, reference)


def test_applying_again_changes_nothing(admin, node):
    def stored():
        found = json.loads(node.kubectl("get", "-k", admin.overlay, "-o", "json").stdout)["items"]
        # Controllers write status, and so move the resource version, whenever they like.
        return [obj | {"status": None, "metadata": obj["metadata"] | {"resourceVersion": None}} for obj in found]

    before = stored()
    assert all(obj["webhooks"] for obj in before if obj["kind"].endswith("WebhookConfiguration"))
    admin.apply()
    assert stored() == before


def test_doctor_and_status_find_a_sound_install(admin):
    steps = admin.lowtide("doctor", "-o", "json").expect(0).json["steps"]
    assert {step["state"] for step in steps} == {"OK"}, steps
    assert {"webhook", "storage", "registry"} <= {step["name"] for step in steps}
    assert "Next run" in admin.lowtide("status").expect(0).stdout


def test_a_preview_runs_as_a_job(admin, registry, garbage):
    reference, manifest = garbage
    before = images.snapshot(registry.root)

    plan = admin.lowtide("job", "--", "gc", "check", "-o", "json").expect(0).json

    assert [f"{candidate['repository']}:{candidate['tag']}" for candidate in plan["candidates"]] == [reference]
    assert plan["reclaimableBytes"] >= sum(manifest.closure.values())
    assert images.snapshot(registry.root) == before
    admin.lowtide("job", "--", "gc", "no-such-command").expect(2)


def test_a_job_previews_a_workstations_policy_and_sends_back_a_page(admin, registry, tmp_path):
    images.age(registry.root, 86400)
    spec = {"repositories": ["apps/*"], "ttl": "1h"}
    policy = objects.build("lowtide.dev/v1alpha1", "ImageLifecyclePolicy", "apps", spec=spec)
    (file := tmp_path / "policy.yaml").write_text(json.dumps(policy))

    page = admin.lowtide("job", "--", "gc", "check", "--policy", file, "--html", "-").expect(0).stdout

    assert page.startswith("<!doctype html>") and page.endswith("</html>\n")
    assert f"<td>{KEPT}</td>" in page and "policy apps: older than 1h" in page


def test_the_cron_job_cleans_and_work_resumes(admin, node, api, registry, garbage):
    [old_replica] = registry.pods
    build = start_build(api, "nightly-build")

    admin.init("--schedule", "* * * * *")
    admin.apply()
    job = wait_for(admin.scheduled_job, "the CronJob to fire", PATIENCE)
    admin.init()
    admin.apply()
    wait_until_draining(admin, job)

    work = submit_work(api, "postponed")
    assert maintenance(registry) == ("True", "Draining")
    assert admin.record_of(job)["replicas"] == [listed(node, old_replica)]
    assert "nightly-build" in admin.lowtide("status").expect(0).stdout
    api.delete(build)

    assert_collected(admin, registry, job, garbage)
    assert_resumes(api, *work)
    [new_replica] = registry.pods
    assert objects.uid(new_replica) != objects.uid(old_replica)
    assert admin.record_of(job)["replicas"] == [listed(node, new_replica)]


def listed(node, pod):
    return {"address": f"{pod['status']['podIP']}:{PORT}", "node": node.name, "state": "Ready"}


@pytest.fixture
def shop(request, admin, node, api, registry, tmp_path):
    """A chart in three versions, a day old, under `keepLast: 1`."""
    shop = Shop(node, registry, tmp_path, request.param)
    for version in "0.9.0", "1.0.0", "1.1.0":
        shop.publish(version)
    images.age(registry.root, 86400)
    spec = {"repositories": [f"{shop.name}/**"], "keepLast": 1}
    policy = api.create(objects.build("lowtide.dev/v1alpha1", "ImageLifecyclePolicy", shop.name, NAMESPACE, spec=spec))
    yield shop
    api.delete(policy)
    api.delete("Namespace", shop.name)


def clean_up(admin):
    admin.wait_until_complete(job := admin.start_run())
    assert admin.record_of(job)["phase"] == "Succeeded"


def assert_rolls_back(shop, registry):
    images.assert_gone(registry, *shop.images("0.9.0").values())
    shop.helm("rollback", shop.name, "1", "--wait", "--timeout=2m")
    assert shop.run_report() == f"{registry.host}/{shop.images('1.0.0')['report']}"
    images.assert_pulls(registry, *shop.images("1.0.0").values(), *shop.images("1.1.0").values())


@pytest.mark.parametrize("shop", ["shop"], indirect=True)
def test_helm_rolls_back_and_a_custom_kind_keeps_its_image_and_chart(admin, node, api, registry, shop):
    for version in "1.0.0", "2.0.0", "3.0.0":
        images.push(registry, f"shop/kv:{version}", images.image(f"kv {version}"))
        images.push(registry, f"shop/charts/till:{version}", images.chart("till", version))
    images.age(registry.root, 86400)
    application = install_crd(node, "apps.example.com/v1", "Application")
    api.create(application("kv", spec={"image": {"repository": f"{registry.host}/shop/kv", "tag": "1.0.0"}}))
    api.create(application("till", spec={"chart": "till", "version": "~2.0"}))
    # The API group is newer than the install, so nothing may go until the cleaner can read it.
    refused = admin.lowtide("job", "--", "gc", "auto-cleanup", "-o", "json").expect(3).json
    assert refused["reason"] == "ClusterUnreadable" and "`lowtide init` again" in refused["message"]
    admin.init()
    admin.apply()

    shop.deploy("1.0.0")
    clean_up(admin)
    shop.deploy("1.1.0")
    clean_up(admin)
    clean_up(admin)

    assert_rolls_back(shop, registry)
    images.assert_pulls(registry, "shop/kv:1.0.0", "shop/charts/till:2.0.0", fast=True)
    images.assert_gone(registry, "shop/kv:2.0.0", "shop/charts/till:1.0.0")


@pytest.mark.parametrize("shop", ["store"], indirect=True)
def test_with_secrets_helm_rolls_back_to_a_revision_that_no_run_saw(admin, registry, shop):
    shop.deploy("1.0.0")
    shop.deploy("1.1.0")
    assert "--extra-kind secrets" in admin.init().stdout
    admin.init("--extra-kind", "secrets")
    admin.apply()

    clean_up(admin)
    clean_up(admin)

    assert_rolls_back(shop, registry)


def test_a_webhook_replica_is_lost_in_a_window(admin, node, api):
    admin.lowtide("-n", NAMESPACE, "window", "open", "--for", "10m").expect(0)
    wait_for(lambda: objects.gates(api.create(writer_pod("probe"), dry_run=True)), "the webhook to see the window")
    lost, survivor = admin.pods(WEBHOOK)
    earlier = submit_work(api, "before-the-loss")

    # With the node cordoned, no new replica takes over.
    node.kubectl("cordon", node.name)
    node.kill(lost)
    api.delete(lost)
    # Until the Service forgets the dead replica, a request may go to it, and is then let through.
    wait_for(
        lambda: all(objects.gates(api.create(writer_pod("probe"), dry_run=True)) for _ in range(10)),
        "the other replica to answer every request",
    )
    later = submit_work(api, "after-the-loss")
    assert [objects.uid(pod) for pod in admin.pods(WEBHOOK) if objects.is_ready(pod)] == [objects.uid(survivor)]

    node.kubectl("uncordon", node.name)
    admin.lowtide("-n", NAMESPACE, "window", "close").expect(0)
    assert_resumes(api, *earlier)
    assert_resumes(api, *later)


def test_read_only_mode_collects_and_switches_back(admin, registry, garbage):
    admin.configure(mode="ReadOnly")
    admin.apply()
    containers = registry.workload["spec"]["template"]["spec"]["containers"]

    job = admin.start_run()
    admin.wait_in(job, lambda: is_switched(registry), "the switch to read-only")

    assert_collected(admin, registry, job, garbage)
    assert not is_switched(registry)
    assert registry.workload["spec"]["template"]["spec"]["containers"] == containers


def test_the_webhook_makes_the_registry_writable_when_the_job_is_killed(admin, node, api, registry, garbage):
    admin.configure(mode="ReadOnly")
    admin.apply()
    job = admin.start_run()
    admin.wait_in(job, lambda: is_switched(registry), "the switch to read-only")
    pod = wait_until_running(api, admin.pod_of(job))

    node.kill(pod)

    work = submit_work(api, "stranded")
    registry.wait_until(writable=False)
    registry.wait_until(writable=True)
    assert not is_switched(registry)
    assert api.get(pod)["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 137
    wait_for(lambda: maintenance(registry)[0] == "False", "the condition to say that the run is over")
    assert_resumes(api, *work)
    images.assert_pulls(registry, garbage[0])


def test_an_uninstall_in_a_window_leaves_nothing(admin, node, api, registry, garbage):
    admin.lowtide("job", "--", "purge", "--yes").expect(0)
    build = start_build(api, "long-build")
    wait_until_draining(admin, admin.start_run())
    work = submit_work(api, "abandoned")

    node.kubectl("delete", "-k", admin.overlay)
    node.kubectl("apply", "-k", admin.overlay / "uninstall")
    job = api.get("Job", "lowtide-uninstall", NAMESPACE)
    admin.wait_until_complete(job)
    print(admin.log_of(job))
    node.kubectl("delete", "-k", admin.overlay / "uninstall", "--cascade=foreground")

    api.delete(build)
    assert_resumes(api, *work)
    registry.wait_until(writable=True)
    images.assert_pulls(registry, garbage[0])
    assert maintenance(registry) == (None, None)
    assert [path.name for path in registry.root.iterdir()] == ["docker"]
    # A Node lists the images that it holds.
    ours = [obj for obj in admin.everything() if obj["kind"] != "Node" and "lowtide" in json.dumps(obj).lower()]
    assert [f"{obj['kind']}/{obj['metadata']['name']}" for obj in ours] == []
