"""The webhook beside the stand-in for Deckhouse's controller."""

from testbed.builders.objects import (
    cluster_virtual_image,
    condition,
    is_annotated,
    is_postponed,
    virtual_disk,
    virtual_image,
)
from testbed.servers.processes import wait_for
from testbed.servers.product import Webhook


def test_the_controller_and_two_replicas_do_not_loop(cluster, api, webhook, controller, window, events, tmp_path):
    def retried(times):
        before = controller.refusals.copy()
        wait_for(lambda: all(controller.refusals[name] >= before[name] + times for name in "abc"), "more retries")

    with Webhook(cluster, tmp_path / "second", url=webhook.url):
        window.open()
        held = [api.create(obj) for obj in (cluster_virtual_image("a"), virtual_image("b"), virtual_disk("c"))]
        controller.provision(virtual_disk("clone", source="ObjectRef"))
        stored = [api.wait(obj, is_postponed, "the condition") for obj in held]
        writes = controller.writes.total()
        retried(3)
        assert controller.writes.total() > writes
        assert [api.get(obj) for obj in held] == stored
        assert {obj["status"]["phase"] for obj in stored} == {"Pending"}
        assert not controller.imports

        window.close()
        for obj in held:
            controller.wait_until_ready(obj)
            api.wait(obj, lambda ready: not is_annotated(ready), "the annotation to go")
            wait_for(lambda obj=obj: events(obj) == ["ProvisioningPostponed", "ProvisioningResumed"], "both Events")
        assert controller.imports == {"a": 1, "b": 1, "c": 1}


def test_a_running_import_finishes_in_the_window_and_one_that_lost_its_pod_waits(api, webhook, controller, window):
    for name in ("finishes", "evicted"):
        controller.hold(name)
    finishes, evicted = (controller.wait_until_held(api.create(virtual_disk(name))) for name in ("finishes", "evicted"))
    window.open()
    api.delete("Pod", f"importer-{evicted['metadata']['uid']}")
    api.wait(evicted, lambda stored: is_postponed(stored) and is_annotated(stored), "both marks")
    assert condition(api.get(finishes))["reason"] == "Provisioning"
    for name in ("finishes", "evicted"):
        controller.release(name)
    assert not is_annotated(controller.wait_until_ready(finishes))
    assert is_postponed(api.get(evicted))
    window.close()
    controller.wait_until_ready(evicted)
