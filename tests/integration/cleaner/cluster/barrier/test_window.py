"""Draining, postponing and resuming, and what comes into use during a run."""

import pytest

from testbed.builders import images
from testbed.builders.objects import (
    cluster_virtual_image,
    deployment,
    gates,
    image_of,
    is_annotated,
    is_postponed,
    pod,
    virtual_disk,
    virtual_image,
)
from testbed.servers.processes import wait_for
from testbed.servers.product import phase


def postpone_some_work(api):
    wait_for(lambda: gates(api.create(pod("probe").writer(), dry_run=True)), "the webhook to see the window")
    return api.wait(api.create(virtual_disk("late")), is_postponed, "the condition"), api.create(pod("late").writer())


def is_resumed(api, disk, writer):
    return not (is_annotated(api.get(disk)) or is_postponed(api.get(disk)) or gates(api.get(writer)))


def test_an_empty_plan_opens_no_window(api, scene):
    scene.clean()
    api.create(pod("build").writer().running())
    result = scene.clean(gc={"settle": "1h"})
    assert (result["result"], result["freedBytes"], result["windowSeconds"]) == ("Succeeded", 0, 0)


def test_a_run_waits_for_an_import_while_new_work_waits_for_the_run(api, registry, webhook, controller, scene):
    controller.hold("slow")
    slow = controller.wait_until_held(api.create(cluster_virtual_image("slow")))
    run = scene.start()
    scene.wait_until_named(run, "slow")
    disk, writer = postpone_some_work(api)
    assert gates(writer)
    images.assert_pulls(registry, scene.garbage)

    controller.release("slow")

    assert run.result().expect(0).json["windowSeconds"] > 0
    assert not gates(api.get(writer))
    controller.wait_until_ready(disk)
    scene.assert_cleaned()
    images.assert_pulls(registry, image_of(slow), image_of(disk))
    assert controller.imports["slow"] == 1


def test_a_run_waits_for_a_writer_pod_to_finish(cluster, api, scene):
    run = scene.start_draining()
    scene.assert_untouched()
    assert phase(cluster) == "Draining"
    api.patch(pod("build"), {"status": {"phase": "Succeeded"}}, subresource="status")
    run.result().expect(0)
    scene.assert_cleaned()


def test_a_run_waits_for_nobody_who_is_not_writing(api, controller, scene):
    uploader = api.create(virtual_image("upload", source="Upload"))
    api.wait(uploader, lambda stored: stored.get("status", {}).get("phase") == "WaitForUserUpload", "the uploader")
    queued = pod("queued").writer().with_(spec={"schedulingGates": [{"name": "example.com/queue"}]})
    for obj in (pod("done").writer().succeeded(), queued, pod("reader").running()):
        api.create(obj)
    scene.clean(gc={"drainTimeout": "2s"})
    scene.assert_cleaned()


def test_a_drain_time_out_names_the_writers_and_resumes_work(cluster, api, scene):
    api.create(virtual_disk("slow").provisioning())
    run = scene.start_draining(gc={"drainTimeout": "4s"})
    held = api.create(pod("held").writer().gated())
    message = run.result().expect(3).json["message"]
    scene.assert_untouched()
    assert "VirtualDisk default/slow" in message
    assert "Pod default/build" in message
    assert "default/held" not in message
    assert (phase(cluster), gates(api.get(held))) == (None, [])


def come_into_use(way, api, registry, scene):
    """Puts the garbage, or its layer, to use. Returns what must pull afterwards."""
    if way == "a workload":
        api.create(deployment("late", f"dvcr.invalid/{scene.garbage}"))
    elif way == "a restored owner":
        api.create(virtual_image("gone"))
    else:
        images.push(registry, "team/app:1", images.image("new", base=images.image(scene.garbage).layers))
        return "team/app:1"
    return scene.garbage


WAYS = ["a workload", "a restored owner", "a push"]


@pytest.mark.parametrize("way", WAYS)
def test_what_comes_into_use_while_draining_stays_whole(api, registry, scene, way):
    scene.store("cvi/unused:1")
    run = scene.start_draining()
    used = come_into_use(way, api, registry, scene)
    scene.finish_draining()
    run.result().expect(0)
    images.assert_pulls(registry, used, scene.kept)
    images.assert_gone(registry, "cvi/unused:1")


@pytest.mark.parametrize("way", WAYS)
def test_what_comes_into_use_while_settling_stays_whole(api, registry, scene, way):
    scene.store("cvi/unused:1")
    before = images.stored_blobs(registry.root)
    with scene.settling() as run:
        used = come_into_use(way, api, registry, scene)
    result = run.result().expect(0).json
    images.assert_pulls(registry, used, scene.kept)
    images.assert_gone(registry, "cvi/unused:1")
    if used == scene.garbage:
        assert result["freedBytes"] == sum(before.values()) - sum(images.stored_blobs(registry.root).values())
        assert api.list("CleanupRun")[0]["status"]["imagesSpared"] == 1


def test_a_reference_that_the_watch_missed_still_counts(api, registry, proxy, scene):
    proxy.hang(r"/deployments\?.*watch=")
    with scene.settling(kubeconfig=proxy.kubeconfig) as run:
        come_into_use("a workload", api, registry, scene)
    run.result().expect(0)
    scene.assert_untouched()


def test_work_resumes_before_settling_ends(api, webhook, scene):
    run = scene.start_draining(gc={"settle": "1h"})
    work = postpone_some_work(api)
    scene.finish_draining()
    run.wait_until(lambda: is_resumed(api, *work), "work to resume")


def test_with_the_webhook_down_objects_are_admitted_and_the_run_resumes_the_postponed(api, webhook, scene):
    run = scene.start_draining()
    work = postpone_some_work(api)
    webhook.kill()
    assert not is_annotated(api.create(virtual_disk("admitted")))
    assert not is_resumed(api, *work)
    scene.finish_draining()
    run.result().expect(0)
    assert is_resumed(api, *work)
    scene.assert_cleaned()


def test_with_the_cleaner_killed_work_resumes_once_the_lease_expires(api, registry, webhook, controller, scene):
    run = scene.start_draining(gc={"leaseDuration": "4s"})
    disk, writer = postpone_some_work(api)
    run.kill()
    controller.wait_until_ready(disk)
    wait_for(lambda: is_resumed(api, disk, writer), "work to resume")
    images.assert_pulls(registry, image_of(disk), scene.kept, scene.garbage)


def test_a_window_that_is_held_by_hand(api, lowtide, webhook, scene):
    lowtide("window", "open", "--for", "10m").expect(0)
    work = postpone_some_work(api)
    scene.refused("LeaseHeld")
    assert is_postponed(api.get(work[0]))
    webhook.kill()
    lowtide("window", "close").expect(0)
    assert is_resumed(api, *work)


def test_null_fields_stop_no_run_and_strand_nobody(api, registry, scene):
    condition = {"type": "Ready", "reason": "ProvisioningPostponed", "message": None}
    odd = [{"conditions": None}, {"conditions": [None, condition]}, {"phase": "Ready", "target": None}]
    for number, status in enumerate(odd):
        api.put_status(api.create(virtual_image(f"odd-{number}")), status)
    scene.store(*(owned := [f"vi/default/odd-{number}:old-uid" for number in range(len(odd))]))
    held = api.create(pod("held").writer().gated("example.com/queue", "lowtide.dev/maintenance"))
    scene.clean()
    scene.assert_cleaned()
    images.assert_pulls(registry, *owned)
    assert gates(api.get(held)) == ["example.com/queue"]


def test_malformed_conditions_strand_nobody(api, lowtide):
    api.put_status(api.create(virtual_image("odd")), {"conditions": "none"})
    held = api.create(pod("held").writer().gated())
    lowtide("window", "close").expect(0)
    assert not gates(api.get(held))
