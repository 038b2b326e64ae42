"""The CleanupRun that each run leaves."""

import json
import re

from testbed.builders import images
from testbed.builders.objects import build, pod


def old_record(name, phase):
    return build("lowtide.dev/v1alpha1", "CleanupRun", name, "lowtide", spec={"holder": name}, status={"phase": phase})


def test_kubectl_shows_what_each_run_did(cluster, api, registry, scene):
    done = scene.clean()
    registry.stop()
    refused = scene.clean(code=3)

    heading, *lines = cluster.kubectl("get", "cleanupruns", "-n", "lowtide").stdout.splitlines()

    assert heading.split() == ["NAME", "PHASE", "REMOVED", "FREED", "WINDOW", "HELD", "REASON", "AGE"]
    rows = {line.split()[0]: line for line in lines}
    assert re.search(r"Succeeded +1 +[\d.]+ ?\w*B +[\d.]+m?s +0 B +\d+s$", rows[done["run"]]), rows
    assert re.search(r"Refused .* RegistryUnreachable ", rows[refused["run"]]), rows
    status = api.get("CleanupRun", done["run"], "lowtide")["status"]
    assert (status["freedBytes"], status["windowSeconds"]) == (done["freedBytes"], done["windowSeconds"])
    assert [f"{image['repository']}:{image['tag']}" for image in status["removed"]] == [scene.garbage]
    assert status["startTime"] <= status["completionTime"]
    assert api.get("CleanupRun", refused["run"], "lowtide")["status"]["message"] == refused["message"]


def test_the_record_follows_the_run(api, scene):
    run = scene.start_draining()
    [record] = api.list("CleanupRun")
    assert (record["status"]["phase"], record["status"]["waitingFor"]) == ("Draining", ["Pod default/build"])
    scene.finish_draining()
    run.result().expect(0)
    assert not api.get(record)["status"].get("waitingFor")


def test_the_newest_twenty_are_kept(api, scene):
    old = [f"20200101-0000{number:02}-abcd" for number in range(25)]
    for name in old:
        api.create(old_record(name, "Succeeded"))
    newest = scene.clean()["run"]
    assert [record["metadata"]["name"] for record in api.list("CleanupRun")] == [*old[-19:], newest]


def test_a_record_stays_small(api, registry, scene):
    scene.store(*(f"cvi/{'long-' * 30}{number}:1" for number in range(300)))
    for number in range(300):
        scene.store(f"cvi/broken:{number}")
        images.tag_link(registry.root, "cvi/broken", str(number)).write_bytes(b"")
    writers = [api.create(pod(f"{'long-' * 40}{number}").writer()) for number in range(200)]
    scene.refused("DrainTimeout", "--max-delete-percent", "100", gc={"drainTimeout": "1s"})
    for writer in writers:
        api.delete(writer)

    run = scene.clean("--max-delete-percent", "100", code=4)["run"]

    status = api.get("CleanupRun", run, "lowtide")["status"]
    assert (status["imagesRemoved"], status["damageCount"]) == (301, 300)
    assert 0 < len(status["removed"]) < 301
    assert 0 < len(status["damage"]) < 300
    assert max(len(json.dumps(record)) for record in api.list("CleanupRun")) < 65536


def test_a_record_that_cannot_be_written_does_not_stop_the_run(proxy, scene):
    proxy.fail("/cleanupruns", status=403)
    scene.clean(kubeconfig=proxy.kubeconfig)
    scene.assert_cleaned()
