"""The controller's limits, bad objects, and its place in an install."""

import re

import pytest

from testbed import PROJECT
from testbed.builders.datasets import data_policy, dataset, file_source, phase, problem
from testbed.servers.api import ApiError
from testbed.servers.processes import wait_for

FILE = file_source("file", "http://127.0.0.1:1/file")


def test_no_more_jobs_run_than_the_config_allows_and_a_refused_one_is_a_failure(
    api, files, config, jobs, start_controller, wait
):
    config["datasets"]["maxJobs"], jobs.held = 2, {"copy"}
    found = [api.create(dataset(name, file_source("file", files.serve("/file", b"file")))) for name in "abcd"]
    start_controller()
    phases = wait_for(lambda: all(seen := [phase(api.get(obj)) for obj in found]) and seen, "all to be seen")
    assert sorted(phases) == ["Pending"] * 2 + ["Provisioning"] * 2
    jobs.held = set()
    list(map(wait, found))

    api.delete("PodTemplate", "lowtide-datasets", "lowtide")
    wait(
        api.create(dataset("e", FILE)), "Failed", lambda obj: "PodTemplate lowtide-datasets is missing" in problem(obj)
    )


MISTAKES = [
    (dataset("a", FILE | {"image": "a:1"}), "spec.sources[0]"),
    (dataset("a", FILE, FILE), "Duplicate value"),
    (
        dataset("a", FILE | {"sha265": "0" * 64}),
        "'spec.sources[0].sha265'; the nearest right one is 'spec.sources.sha256'",
    ),
    (dataset("a", FILE | {"sha256": "abc"}), "spec.sources[0].sha256"),
    (dataset("a", FILE | {"url": "https://me:hunter2@a.invalid/"}), "must not hold credentials"),
    (dataset("a", {"name": "a", "image": "Team/Web:1"}), "spec.sources[0].image"),
    (dataset("a", FILE, refresh="0 25 * * *"), "spec.lifecycle.refresh"),
    (dataset("a", FILE, ttl="0"), "spec.lifecycle.ttl"),
    (dataset("a", FILE, expireActon="Retain"), "spec.lifecycle.expireActon"),
    (dataset("a", FILE).with_(lifecycle={"ttl": "1d"}), "the nearest right one is 'spec.lifecycle'"),
    (dataset("a", FILE | {"sha256": None}), "spec.sources[0].sha256 has no value"),
    (dataset("a", FILE).with_(spec={"distribution": {"nodes": None}}), "spec.distribution.nodes has no value"),
    (dataset("a", FILE, nodes={"selector": {"gpu": "true"}}), "labels go under matchLabels"),
    (dataset("a", FILE, refresh="daily"), "a schedule such as"),
    (dataset("a" * 64, FILE), "metadata.name"),
    (dataset("a", FILE, namespace="default"), "metadata.namespace must be lowtide"),
    (data_policy("a", {}).with_(spec={"selector": {"matchLabel": {"a": "b"}}}), "spec.selector.matchLabel"),
    (data_policy("a", None), "spec.selector.matchLabels"),
]


def test_a_bad_object_is_refused_at_apply_or_else_shown_as_failed(cluster, api, webhook, jobs, start_controller, wait):
    for obj, named in MISTAKES:
        with pytest.raises(ApiError, match=re.escape(named)) as refusal:
            api.create(obj)
        assert "hunter2" not in refusal.value.message and "at least 1 item" not in refusal.value.message
    blank = "{apiVersion: lowtide.dev/v1alpha1, kind: DataLifecyclePolicy, metadata: {name: a, namespace: lowtide},\n"
    blank += "spec: {selector: {matchLabels: }, lifecycle: {ttl: 1s}}}"
    assert "spec.selector" in cluster.kubectl("apply", "-f-", input=f"---\n{blank}", check=False).stderr
    warned = api.request("POST", api.collection("Dataset", "lowtide") + "?dryRun=All", dataset("a", FILE))
    assert "lowtide init --datasets" in warned.headers["Warning"]

    webhook.kill()
    start_controller()
    obj = wait(api.create(dataset("a", FILE, expireActon="Retain", ttl="1s")), "Failed")
    assert "expireActon" in problem(obj) and not jobs.jobs
    api.delete(obj)
    wait_for(lambda: not api.find(obj), "the finalizer to go")


def test_doctor_knows_them_and_uninstall_takes_the_finalizers_off(
    cluster, api, files, lowtide, config, jobs, start_controller, wait
):
    def doctor(code, **options):
        return lowtide("doctor", "--only", "datasets", kubeconfig=cluster.kubeconfig, **options).expect(code).stdout

    assert "No controller leads" in doctor(1)
    controller = start_controller()
    good = wait(api.create(dataset("good", file_source("file", files.serve("/file", b"file")))))
    assert "at work on 1 Dataset" in doctor(0)
    lowtide("doctor", "--only", "cleaner-rights", "--only", "webhook-rights", kubeconfig=cluster.kubeconfig).expect(0)
    assert "Nothing looks after" in doctor(1, config={"namespace": "lowtide"})
    bad = wait(api.create(dataset("bad", file_source("file", f"{files.url}/missing"))), "Failed")
    assert "answered 404" in doctor(1)

    jobs.held = {"copy"}
    wait_for(lambda: api.list("Job"), "its next Job")
    controller.process.kill()
    api.delete(bad)
    api.create(data_policy("stays", {}).with_(metadata={"namespace": "second"}))
    api.delete("Deployment", "lowtide-webhook", "lowtide")
    cluster.kubectl("apply", "-k", PROJECT / "manifests/uninstall")
    lowtide("uninstall", kubeconfig=cluster.kubeconfig_for("lowtide-uninstall")).expect(0)
    assert not api.find(bad) and not api.get(good)["metadata"].get("finalizers")
    assert [job["metadata"]["name"] for job in api.list("Job")] == ["lowtide-resume", "lowtide-uninstall"]
    assert not api.find("Lease", "lowtide-datasets", "lowtide") and not api.find(
        "ConfigMap", "lowtide-datasets", "lowtide"
    )
