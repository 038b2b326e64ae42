"""The controller under kills, and with a thousand Datasets."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

from testbed.builders import images
from testbed.builders.datasets import data_policy, dataset, file_source, image_source, node, problem
from testbed.servers.processes import wait_for

ONE, TWO = images.image("one"), images.image("two")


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
