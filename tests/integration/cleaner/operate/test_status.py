from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from testbed.builders import images
from testbed.builders.objects import build, cron_job, gates, pod
from testbed.servers.processes import wait_for

CRON_JOB = "/apis/batch/v1/namespaces/lowtide/cronjobs/lowtide-cleaner"
PROFILE = """
name: mine
kinds:
  - {apiVersion: v1, kind: ConfigMap, plural: configmaps, postpone: {when: true, settled: false}}
"""


def test_it_shows_the_window_what_waits_and_the_runs(cluster, registry, lowtide, admin):
    assert "suspended" in lowtide("status", **admin).expect(0).stdout
    lowtide("gc", "auto-cleanup").expect(0)
    cluster.api.patch(CRON_JOB, {"spec": {"suspend": False, "schedule": "30 3 * * *", "timeZone": "Asia/Kolkata"}})
    images.write_blob(registry.root, images.layer("stale"), "app")
    cluster.api.create(pod("build").writer().running())
    run = lowtide.start("gc", "auto-cleanup")
    run.wait_until(lambda: "Waiting for" in run.output, "the run to wait")
    cluster.api.create(pod("held").writer().gated())

    status = lowtide("status", "-o", "json", **admin).expect(0).json

    assert status["window"]["open"] and "default/build" in status["window"]["waitingFor"]
    assert [entry["name"] for entry in status["postponed"]] == ["held"]
    assert sorted(entry["phase"] for entry in status["runs"]) == ["Draining", "Succeeded"]
    upcoming = datetime.fromisoformat(status["schedule"]["nextRun"])
    assert upcoming.astimezone(ZoneInfo("Asia/Kolkata")).strftime("%H:%M") == "03:30"
    assert (upcoming - datetime.now(UTC)).days == 0
    text = lowtide("status", **admin).expect(0).stdout
    assert all(word in text for word in ("open, until", "default/build", "held", "Succeeded", "Asia/Kolkata"))


def test_a_killed_run_is_shown_as_interrupted_once_its_lease_has_expired(cluster, registry, lowtide, admin):
    images.write_blob(registry.root, images.layer("stale"), "app")
    cluster.api.create(pod("build").writer().running())
    run = lowtide.start("gc", "auto-cleanup", gc={"leaseDuration": "3s"})
    run.wait_until(lambda: "Waiting for" in run.output, "the run to wait")
    run.kill()

    wait_for(lambda: not lowtide("status", "-o", "json", **admin).json["window"]["holder"], "the Lease to expire")

    assert lowtide("status", "-o", "json", **admin).json["runs"][0]["phase"] == "Interrupted"


def test_profile_files_come_from_the_installs_config_map(cluster, lowtide, admin):
    config_map = cluster.api.get("ConfigMap", "lowtide", "lowtide")
    data = {"config.yaml": "profiles: [mine.yaml]", "mine.yaml": PROFILE}
    cluster.api.patch(config_map, {"data": data, "metadata": {"annotations": {"lowtide.dev/postponed": "then"}}})
    assert lowtide("status", "-o", "json", **admin).expect(0).json["postponed"][0]["kind"] == "ConfigMap"
    cluster.api.patch(config_map, {"data": {"config.yaml": "profile: []"}})
    assert "In the ConfigMap lowtide/lowtide, config.yaml: unknown key" in lowtide("status", **admin).expect(2).stderr


def test_no_command_guesses_at_the_install(cluster, lowtide, admin):
    assert lowtide("window", "open", "--for", "10m", "-o", "json", **admin).expect(0).json["namespace"] == "lowtide"
    held = cluster.api.create(pod("held").writer().gated())
    assert "not installed in the namespace default" in lowtide("window", "close", "-n", "default", **admin).stderr
    cluster.api.create(cron_job("lowtide-cleaner", namespace="second"))
    assert "lowtide, second. Choose one with -n" in lowtide("window", "close", **admin).expect(2).stderr
    assert gates(cluster.api.get(held))
    lowtide("-n", "lowtide", "window", "close", **admin).expect(0)
    assert not gates(cluster.api.get(held))


def test_without_rights_it_does_not_claim_to_know_and_the_viewer_role_is_enough(cluster, registry, lowtide):
    lowtide("gc", "auto-cleanup").expect(0)
    cluster.api.create(build("v1", "ServiceAccount", "dev", "team"))
    dev = {"config": None, "kubeconfig": cluster.kubeconfig_for("dev", "team")}
    for where in [], ["-n", "lowtide"]:
        told = lowtide("status", *where, **dev).expect(2).stderr
        assert "may not list" in told and "lowtide-viewer" in told and "not installed" not in told

    cluster.kubectl(
        "-n", "lowtide", "create", "rolebinding", "dev", "--role=lowtide-viewer", "--serviceaccount=team:dev"
    )
    status = lowtide("status", "-n", "lowtide", "-o", "json", **dev).expect(0).json
    assert [run["phase"] for run in status["runs"]] == ["Succeeded"] and "pods in all namespaces" in status["unread"][0]
