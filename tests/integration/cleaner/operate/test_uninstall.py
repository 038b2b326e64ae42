import signal

import pytest

from lowtide.kube import Kube
from lowtide.workload import Workload
from testbed import PROJECT
from testbed.builders import images
from testbed.builders.objects import build, condition, cron_job, deployment, gates, is_annotated, pod, virtual_image
from testbed.servers.processes import wait_for
from testbed.servers.product import LEASE

GARBAGE = "vi/default/gone:0b5e55ed-0000-4000-8000-000000000000"
OPTIONS = {"leaseDuration": "3s"}


def states(result):
    return {step["name"]: step["state"] for step in result["steps"]}


@pytest.fixture
def account(cluster):
    """The kubeconfig of the uninstall Job, in a cluster whose webhook is deleted."""
    applied = cluster.kubectl("apply", "-k", PROJECT / "manifests/uninstall")
    assert "PodSecurity" not in applied.stderr
    cluster.api.delete("Deployment", "lowtide-webhook", "lowtide")
    return cluster.kubeconfig_for("lowtide-uninstall")


def sweep(lowtide, registry, **gc):
    images.write(registry.root, GARBAGE, images.image("gone"))
    before = images.snapshot(registry.root / "docker")
    return before, lowtide.start("gc", "auto-cleanup", "--max-delete-percent", "100", gc=OPTIONS | gc)


def test_after_a_killed_run_nothing_of_ours_is_left(cluster, registry, lowtide, account):
    api = cluster.api
    before, run = sweep(lowtide, registry, settle="1m")
    lowtide.wait_for_phase(run, "Settling")
    assert lowtide("uninstall", "-o", "json", kubeconfig=account, gc=OPTIONS).expect(3).json["reason"] == "LeaseHeld"
    run.kill()
    original = api.create(deployment("registry", namespace="lowtide"))
    marks = Workload(Kube.connect("lowtide", file=cluster.kubeconfig), "deployment/registry")
    marks.make_read_only("dead")
    marks.set_condition(True, "Sweeping", "At work.")
    held = api.create(pod("held").writer().gated("example.com/queue", "lowtide.dev/maintenance"))
    image = api.create(virtual_image("waiting"))
    api.patch(image, {"metadata": {"annotations": {"lowtide.dev/postponed": "then"}}})
    ours = {"type": "Ready", "reason": "ProvisioningPostponed", "message": "Lowtide is cleaning the image registry."}
    api.patch(image, {"status": {"conditions": [ours]}}, subresource="status")

    for _ in range(2):
        result = lowtide("uninstall", "-o", "json", kubeconfig=account, gc=OPTIONS, profiles=[]).expect(0).json
        assert result["result"] == "Succeeded"

    assert images.snapshot(registry.root / "docker") == before
    assert [path.name for path in registry.root.iterdir()] == ["docker"]
    assert gates(api.get(held)) == ["example.com/queue"]
    assert not is_annotated(api.get(image)) and not api.get(image)["status"]["conditions"]
    restored = api.get(original)
    assert restored["spec"] == original["spec"] and not restored["metadata"].get("annotations")
    assert not condition(restored, "Maintenance")
    assert not api.find(LEASE) and not api.find("Secret", "lowtide-webhook-tls", "lowtide")
    wait_for(lambda: not api.find("CustomResourceDefinition", "cleanupruns.lowtide.dev"), "the CRD to go")


def test_the_first_job_starts_a_stopped_registry_once_no_run_is_alive(cluster, registry, lowtide, account):
    api = cluster.api
    _, run = sweep(lowtide, registry, settle="1m")
    lowtide.wait_for_phase(run, "Settling")
    original = api.create(deployment("registry", namespace="lowtide"))
    Workload(Kube.connect("lowtide", file=cluster.kubeconfig), "deployment/registry").stop("dead")
    held = api.create(pod("held").writer().gated())

    assert "is held by" in lowtide("uninstall", "--resume-only", "--wait", "1s", kubeconfig=account).expect(3).stderr
    assert api.get(original)["spec"]["replicas"] == 0
    run.kill()
    lowtide("uninstall", "--resume-only", kubeconfig=account).expect(0)

    assert api.get(original)["spec"] == original["spec"] and not gates(api.get(held))


def test_the_rollout_history_loses_our_revisions_but_never_a_serving_one(cluster, lowtide, account):
    api = cluster.api
    writable = api.create(deployment("registry", namespace="lowtide"))
    Workload(Kube.connect("lowtide", file=cluster.kubeconfig), "deployment/registry").make_read_only("dead")
    switched = api.get(writable)

    def revision(name, source, replicas):
        spec = {key: source["spec"][key] for key in ("selector", "template")} | {"replicas": replicas}
        built = build("apps/v1", "ReplicaSet", name, "lowtide", spec=spec).owned_by(writable)
        built["metadata"]["annotations"] = switched["metadata"]["annotations"] | {"theirs": "stays"}
        return api.create(built)

    # The controller copies the note to a writable revision too, if only the variable is reverted.
    old, serving, kept = revision("old", switched, 0), revision("serving", switched, 1), revision("kept", writable, 1)
    assert "serving" in lowtide("uninstall", "--wait", "0s", kubeconfig=account).expect(1).stdout
    assert api.find(serving) and not api.find(old)
    api.patch(serving, {"spec": {"replicas": 0}})
    lowtide("uninstall", kubeconfig=account).expect(0)
    assert not api.find(serving) and api.get(kept)["metadata"]["annotations"] == {"theirs": "stays"}


def test_it_refuses_while_the_webhook_runs_in_any_namespace(cluster, lowtide):
    held = cluster.api.create(pod("held").writer().gated())

    def refusal(*args):
        return lowtide("uninstall", "-o", "json", *args, config=None, kubeconfig=cluster.kubeconfig).expect(3).json

    assert refusal()["reason"] == refusal("-n", "default")["reason"] == "WebhookRunning"
    cluster.api.delete("Deployment", "lowtide-webhook", "lowtide")
    replica = cluster.api.create(pod("replica", namespace="lowtide") | {"spec": webhook_pod_spec(cluster)})
    cluster.api.patch(replica, {"metadata": {"labels": {"app.kubernetes.io/name": "lowtide-webhook"}}})
    assert "Pod lowtide/replica" in refusal("--wait", "0s")["message"]
    assert gates(cluster.api.get(held))


def webhook_pod_spec(cluster):
    """Any that Pod Security admits."""
    return cluster.api.get("CronJob", "lowtide-cleaner", "lowtide")["spec"]["jobTemplate"]["spec"]["template"]["spec"]


def test_a_workstation_finds_a_deleted_install_and_says_what_it_left(cluster, lowtide, account, admin):
    lowtide("window", "open", "--for", "1h", **admin).expect(0)
    held = cluster.api.create(pod("held").writer().gated())
    cluster.api.delete("CronJob", "lowtide-cleaner", "lowtide")

    result = lowtide("uninstall", "-o", "json", **admin).expect(0).json

    assert (result["result"], states(result)["storage"]) == ("Incomplete", "Skipped")
    assert not gates(cluster.api.get(held)) and not cluster.api.find(LEASE)


def test_a_failed_step_fails_it_and_stops_no_other(cluster, registry, lowtide, account):
    cluster.api.create(deployment("other", namespace="lowtide"))
    held = cluster.api.create(pod("held").writer().gated())
    result = lowtide("uninstall", "-o", "json", kubeconfig=account, registry={"workload": "deployment/other"})
    assert [name for name, state in states(result.expect(1).json).items() if state != "OK"] == ["registry"]
    assert not gates(cluster.api.get(held))


def test_local_waits_for_the_lock_and_keeps_what_is_held_for_undo(cluster, registry, lowtide, tmp_path):
    _, run = sweep(lowtide, registry, settle="1s", undoWindow="1h", leaseDuration="60s")
    lowtide.wait_for_phase(run, "Settling")
    run.signal(signal.SIGSTOP)
    local = ("uninstall", "--local", "--root", registry.root, "-o", "json")
    offline = {"config": None, "kubeconfig": tmp_path / "none"}
    assert "Another collector" in lowtide(*local, "--wait", "0s", **offline).expect(1).stdout
    waiting = lowtide.start(*local, **offline)
    waiting.wait_until(lambda: "Waiting up to" in waiting.output, "the wait for the lock")
    run.signal(signal.SIGCONT)
    assert "holds images for undo" in waiting.result().expect(0).json["steps"][0]["message"]

    (commit,) = registry.root.glob("lowtide/runs/*/commit.json")
    commit.write_text('{"version": 1, "time": 0, "keepUntil": 1}')
    assert "Finished the run" in lowtide(*local, **offline).expect(0).stdout
    assert not images.stored_blobs(registry.root) and not (registry.root / "lowtide").exists()


def test_the_crds_go_only_with_the_last_install_and_the_last_policy(cluster, api, lowtide, account):
    def crds():
        steps = (
            lowtide("uninstall", "-o", "json", kubeconfig=account, registry={"storage": None}).expect(0).json["steps"]
        )
        return steps[-1]["message"]

    spec = {"repositories": ["a"], "keepLast": 1}
    for theirs in (
        deployment("lowtide-webhook", namespace="second"),
        cron_job("lowtide-cleaner", namespace="second"),
        build("lowtide.dev/v1alpha1", "ImageLifecyclePolicy", "theirs", "second", spec=spec),
    ):
        api.create(theirs)
        assert "second" in crds() and api.find("CustomResourceDefinition", "imagelifecyclepolicies.lowtide.dev")
        api.delete(theirs)
    assert "last install" in crds()
    wait_for(lambda: not api.find("CustomResourceDefinition", "imagelifecyclepolicies.lowtide.dev"), "the CRD to go")
