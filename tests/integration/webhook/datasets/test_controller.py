"""The controller's own failures, its load on the API server, and its place in an install."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed import PROJECT
from testbed.builders import images
from testbed.builders.datasets import data_policy, dataset, file_source, image_source, node, phase, problem
from testbed.servers.api import ApiError
from testbed.servers.processes import wait_for

ONE, TWO = images.image("one"), images.image("two")
FILE = file_source("file", "http://127.0.0.1:1/file")


def leader(api):
    return (api.find("Lease", "lowtide-datasets", "lowtide") or {}).get("spec", {}).get("holderIdentity")


def test_killed_after_every_write_it_copies_once_and_leaves_nothing(
    api, registry, upstream, files, dragonfly, lowtide, jobs, start_controller, wait
):
    images.push(upstream, "web:1", ONE)
    api.create(node("a"))
    controller = start_controller(mortal=True)
    sources = [image_source("web", upstream, "web:1"), file_source("model", files.serve("/model", b"model"))]
    obj = wait(api.create(dataset("ml", *sources, nodes={}, dragonfly={})))
    assert (len(jobs.tasks()), len(jobs.tasks("preheat")), len(jobs.pulls), len(files.requests)) == (2, 1, 1, 1)

    # A source goes and another changes, and the Dataset is deleted while that one is being copied.
    images.push(upstream, "web:2", TWO)
    wait(api.patch(obj, {"spec": {"sources": [image_source("web", upstream, "web:2")]}}))
    jobs.held = {"copy"}
    api.patch(obj, {"spec": {"sources": sources[:1]}})
    wait_for(lambda: [job for job in api.list("Job") if "copy" in job["metadata"]["name"]], "the copy")
    api.delete(obj)
    wait_for(lambda: not api.find(obj), "the finalizer to go", 120)

    assert len(controller.lives) > 25
    assert not api.list("Job") and not api.list("Pod") and not any(dragonfly.peers.values())
    lowtide("gc", "auto-cleanup").expect(0)
    assert registry.stored_blobs() == {}


def test_a_second_replica_takes_over_and_a_killed_job_is_tried_again(api, upstream, jobs, start_controller, wait):
    images.push(upstream, "web:1", ONE)
    first = start_controller("first")
    wait_for(lambda: leader(api) == "first", "the first to lead")
    second = start_controller("second")
    second.process.wait_until(lambda: "Waiting to lead" in second.output, "it waits")
    upstream.process.signal(signal.SIGSTOP)
    obj = api.create(dataset("ml", image_source("web", upstream, "web:1")))
    wait_for(lambda: jobs.jobs, "the Job to run")
    assert "Leading" not in second.output and first.process.stop() == 0

    jobs.jobs[0][1].kill()
    assert "without a result" in problem(wait(obj, "Failed"))
    upstream.process.signal(signal.SIGCONT)
    wait(obj)
    assert leader(api) == "second" and len(jobs.jobs) == 2


def test_a_thousand_settled_datasets_cause_no_write(cluster, api, files, jobs, start_controller, wait):
    def writes():
        series = re.findall(r"\napiserver_request_total\{(.*)\} (\S+)", api.request("GET", "/metrics").data.decode())
        kinds = re.compile('resource="(datasets|datalifecyclepolicies|jobs|pods|events|configmaps)"').search
        return sum(float(count) for labels, count in series if kinds(labels) and re.search('verb="(P|DEL|APP)', labels))

    api.create(node("a"))
    policy = api.create(data_policy("all", {}, refresh="0 3 1 1 *", ttl="1000d"))
    controller = start_controller()
    model = wait(api.create(wanted := dataset("d0", file_source("file", files.serve("/file", b"file")), nodes={})))
    wait_for(lambda: not api.list("Job"), "its Job to go")
    controller.process.kill()

    def clone(number):
        created = api.create(
            wanted.with_(metadata={"name": f"d{number}", "finalizers": model["metadata"]["finalizers"]})
        )
        api.put_status(created, model["status"])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(clone, range(1, 1000)))
    try:
        controller.start()
        api.wait(policy, lambda found: found["status"]["governed"] == 1000, "the first pass", 120)
        before = writes()
        # Each of these has it decide on all of them anew. A changed policy shows when it has.
        controller.restart()
        api.create(node("b"))
        api.patch(policy, {"spec": {"priority": 1}})
        api.wait(policy, lambda found: found["status"]["observedGeneration"] == 2, "the next pass", 120)
        # The change itself, and its status.
        assert writes() - before == 2
        assert len(jobs.jobs) == 1
    finally:
        controller.process.kill()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda obj: api.patch(obj, {"metadata": {"finalizers": None}}), api.list("Dataset")))
        api.call("DELETE", api.collection("Dataset", "lowtide"))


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
    assert not leader(api)
