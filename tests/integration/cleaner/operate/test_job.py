import json
import signal

import pytest

from testbed.builders import images
from testbed.builders.objects import build, pod
from testbed.servers.product import phase
from testbed.stand_ins.deployment import pod_on_the_volume


def test_result_log_and_exit_code_come_back_apart_over_broken_streams(cluster, registry, lowtide, kubelet, admin):
    for number in range(30):
        images.write(registry.root, f"vi/default/gone-{number}:uid", images.image(f"gone-{number}"))
    selector = {"app.kubernetes.io/name": "lowtide-cleaner"}
    cluster.api.create(
        build("v1", "Service", "registry", "lowtide", spec={"selector": selector, "ports": [{"port": 1}]})
    )
    kubelet.cut_streams_at = 1000

    client = lowtide.start("job", "--", "gc", "check", "-o", "json", **admin)
    job = kubelet.job()
    kubelet.start(lowtide.config)
    client.wait_until(lambda: client.log.with_name("stdout").read_text(), "the first part of the result")
    kubelet.finish()

    result = client.result().expect(0)
    assert len(result.json["candidates"]) == 30
    assert result.stderr.count("Warning:") == 1 and "candidates" not in result.stderr
    labels = job["spec"]["template"]["metadata"]["labels"]
    assert labels["lowtide.dev/one-off"] == job["metadata"]["labels"]["lowtide.dev/one-off"] == "true"
    assert not selector.items() <= labels.items() and job["spec"]["backoffLimit"] == 0
    assert not cluster.api.list("Job")


def test_an_image_is_not_kept_by_the_command_that_names_it(cluster, registry, lowtide, kubelet, admin):
    image = "vi/default/gone:uid"
    images.write(registry.root, image, images.image("gone"))
    lowtide.start("job", "--", "why", f"registry.invalid/{image}", **admin)
    one_off = kubelet.make_pod({})
    assert len(lowtide("gc", "check", "-o", "json").expect(0).json["candidates"]) == 1
    cluster.api.patch(one_off, {"metadata": {"labels": {"lowtide.dev/one-off": None}}})
    assert not lowtide("gc", "check", "-o", "json").expect(0).json["candidates"]


def test_a_workstations_policy_file_goes_along(registry, lowtide, kubelet, admin, tmp_path):
    images.write(registry.root, "ci/app:old", images.image("old"))
    images.age(registry.root, 60)
    images.write(registry.root, "ci/app:new", images.image("new"))
    policy = build("lowtide.dev/v1alpha1", "ImageLifecyclePolicy", "ci", spec={"repositories": ["ci/*"], "keepLast": 1})
    (file := tmp_path / "policy.yaml").write_text(json.dumps(policy))

    client = lowtide.start("job", "--", "gc", "check", "--policy", file, "-o", "json", **admin)
    kubelet.job()
    file.unlink()
    kubelet.run(lowtide.config)

    assert [image["tag"] for image in client.result().expect(0).json["candidates"]] == ["old"]
    assert str(file) in lowtide("job", "--", "gc", "check", f"--policy={file}", **admin).expect(2).stderr
    assert "--html - >" in lowtide("job", "--", "gc", "check", "--html", "page.html", **admin).expect(2).stderr


def test_a_command_that_would_ask_says_to_give_yes(registry, lowtide, kubelet, admin):
    images.write_blob(registry.root, images.layer("stale"), "app")
    client = lowtide.start("job", "--", "gc", "run", "--offline", **admin)
    kubelet.run(lowtide.config)
    result = client.result().expect(3)
    assert "Give --yes" in result.stderr and not result.stdout and images.stored_blobs(registry.root)


def test_ctrl_c_stops_the_run_gracefully(cluster, registry, lowtide, kubelet, admin):
    images.write_blob(registry.root, images.layer("stale"), "app")
    cluster.api.create(pod("build").writer().running())
    client = lowtide.start("job", "--", "gc", "auto-cleanup", **admin)
    kubelet.start(lowtide.config)
    client.wait_until(lambda: "Waiting for" in client.output, "the log to stream while the run waits")
    client.signal(signal.SIGINT)
    kubelet.stop_once_the_job_is_deleted()
    assert "Stopped by SIGTERM" in client.result().expect(1).stderr
    assert phase(cluster) is None


@pytest.mark.parametrize("reason", ["Unschedulable", "ImagePullBackOff", "FailedCreate", "FailedMount"])
def test_a_pod_that_cannot_start_is_explained(cluster, lowtide, kubelet, admin, reason):
    client = lowtide.start("job", "--start-timeout", "2s", "--", "gc", "check", **admin)
    sign = {"reason": reason, "message": "as Kubernetes says"}
    if reason == "Unschedulable":
        kubelet.make_pod({"conditions": [sign | {"type": "PodScheduled", "status": "False"}]})
    elif reason == "ImagePullBackOff":
        kubelet.make_pod(kubelet.container(waiting=sign))
    else:
        about = kubelet.job() if reason == "FailedCreate" else kubelet.make_pod({})
        involved = {"kind": about["kind"], "namespace": "lowtide", "uid": about["metadata"]["uid"]}
        cluster.api.create(build("v1", "Event", "why", "lowtide", involvedObject=involved, **sign))
    assert f"{reason}: as Kubernetes says" in client.result().expect(1).stderr.splitlines()[-1]
    assert not cluster.api.list("Job")


def test_a_policy_goes_along_for_any_preview_and_is_named_as_typed_elsewhere(
    registry, lowtide, kubelet, admin, tmp_path
):
    images.write(registry.root, "app:1", images.image("a"))
    images.age(registry.root, 7200)
    spec = {"repositories": ["app"], "ttl": "1h"}
    (file := tmp_path / "ttl.yaml").write_text(
        json.dumps(build("lowtide.dev/v1alpha1", "ImageLifecyclePolicy", "ttl", spec=spec))
    )
    client = lowtide.start("job", "--", "why", "app:1", "--policy", file, **admin)
    kubelet.run(lowtide.config)
    assert "policy ttl: older than 1h" in client.result().expect(0).stdout
    assert "No such option '--policy'" in lowtide("verify", "--policy={}").expect(2).stderr


@pytest.mark.parametrize(("has_pod", "volume"), [(True, "emptyDir"), (False, "hostPath"), (False, "emptyDir")])
def test_with_no_registry_pod_to_join_it_follows_the_volume(api, lowtide, kubelet, admin, has_pod, volume):
    term = {"labelSelector": {"matchLabels": {"app": "registry"}}, "topologyKey": "kubernetes.io/hostname"}
    template = "/spec/jobTemplate/spec/template/spec"
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    storage = {"name": "storage", volume: {"path": "/srv"} if volume == "hostPath" else {}}
    steps = {f"{template}/affinity": affinity, f"{template}/volumes/-": storage}
    api.patch(
        api.get("CronJob", "lowtide-cleaner", "lowtide"),
        [{"op": "add", "path": p, "value": v} for p, v in steps.items()],
    )
    if has_pod:
        api.create(pod_on_the_volume("registry").labelled({"app": "registry"}).on_node())
    lowtide.start("job", "--", "gc", "check", **admin)
    is_pinned = "podAffinity" in kubelet.job()["spec"]["template"]["spec"].get("affinity", {})
    assert is_pinned == (has_pod or volume == "hostPath")
