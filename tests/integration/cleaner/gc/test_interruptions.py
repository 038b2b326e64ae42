"""Two runs at once, and runs that are stopped, killed or cut off."""

import signal

import pytest

from testbed.builders import images
from testbed.builders.objects import deployment, gates, pod
from testbed.servers.product import LEASE, phase

SHORT_LEASE = {"leaseDuration": "3s"}


def test_a_second_run_names_the_live_holder_and_leaves_it_alone(cluster, api, scene):
    first = scene.start_draining()
    held = api.create(pod("held").writer().gated())
    assert api.get(LEASE)["spec"]["holderIdentity"] in scene.refused("LeaseHeld")
    assert (phase(cluster), gates(api.get(held))) == ("Draining", gates(held))
    assert "Interrupted" not in [record["status"]["phase"] for record in api.list("CleanupRun")]
    scene.finish_draining()
    first.result().expect(0)
    scene.assert_cleaned()


def test_gc_run_is_kept_out_of_a_store_that_a_run_holds(api, registry, lowtide, scene):
    scene.start_draining()
    images.write_blob(registry.root, orphan := images.layer("orphan"))
    options = ("--root", registry.root, "--offline", "--min-age", "0s", "--yes", "-o", "json")
    result = lowtide("gc", "run", *options, config=None).expect(3).json
    assert result["reason"] == "StorageLocked"
    assert api.get(LEASE)["spec"]["holderIdentity"] in result["message"]
    assert orphan.digest in images.stored_blobs(registry.root)


def test_a_run_is_kept_out_of_a_store_that_gc_run_holds(cluster, registry, lowtide, scene):
    images.write_blob(registry.root, orphan := images.layer("orphan"))
    options = ("--root", registry.root, "--registry-url", registry.url, "--min-age", "0s", "--settle", "1h", "--yes")
    other = lowtide.start("gc", "run", *options, config=None)
    other.wait_until(lambda: not images.blob_path(registry.root, orphan).exists(), "the move")
    scene.refused("StorageLocked")
    assert phase(cluster) is None


@pytest.mark.parametrize("fault", ["fail", "hang"])
def test_a_holder_that_cannot_renew_rolls_back(proxy, scene, fault):
    run = scene.start("Settling", kubeconfig=proxy.kubeconfig, gc=SHORT_LEASE | {"settle": "1h"})
    getattr(proxy, fault)("/leases/")
    result = run.result(50).expect(1).json
    assert (result["result"], result["reason"], result["freedBytes"]) == ("Failed", "LeaseLost", 0)
    scene.assert_untouched()


def test_a_holder_whose_lease_was_taken_stops_and_leaves_the_new_window_alone(cluster, api, scene):
    run = scene.start_draining()
    held = api.create(pod("held").writer().gated())
    api.patch(LEASE, {"spec": {"holderIdentity": "another-run"}})
    assert "another-run" in run.result(30).expect(1).json["message"]
    assert api.get(LEASE)["spec"]["holderIdentity"] == "another-run"
    assert (phase(cluster), gates(api.get(held))) == ("Draining", gates(held))
    scene.assert_untouched()


@pytest.mark.parametrize("during", ["Draining", "Settling"])
def test_sigterm_rolls_back_resumes_and_releases(cluster, api, registry, scene, during):
    run = scene.start_draining() if during == "Draining" else scene.start(during, gc={"settle": "1h"})
    held = api.create(pod("held").writer().gated())
    run.signal(signal.SIGTERM)
    result = run.result(30).expect(1).json
    assert (result["result"], result["freedBytes"]) == ("Failed", 0)
    assert "SIGTERM" in result["message"]
    scene.assert_untouched()
    assert (phase(cluster), gates(api.get(held))) == (None, [])
    assert [record["status"]["phase"] for record in api.list("CleanupRun")] == ["Failed"]
    assert not list(registry.root.glob("lowtide/runs/*"))


def test_a_run_that_takes_too_long_rolls_back(cluster, scene):
    assert "gc.timeout" in scene.clean(code=1, gc={"timeout": "3s", "settle": "1h"})["message"]
    scene.assert_untouched()
    assert phase(cluster) is None


def test_after_sigkill_a_retry_waits_out_the_lease_and_recovers(api, registry, scene):
    scene.store("cvi/wanted:1")
    dead = scene.start("Settling", gc={"leaseDuration": "6s", "settle": "1h"})
    holder = api.get(LEASE)["spec"]["holderIdentity"]
    dead.kill()
    images.assert_gone(registry, "cvi/wanted:1")
    api.create(deployment("late", "dvcr.invalid/cvi/wanted:1"))

    scene.clean()

    scene.assert_cleaned()
    images.assert_pulls(registry, "cvi/wanted:1")
    phases = {record["spec"]["holder"]: record["status"]["phase"] for record in api.list("CleanupRun")}
    assert phases.pop(holder) == "Interrupted"
    assert list(phases.values()) == ["Succeeded"]


def test_a_retry_with_nothing_to_remove_resumes_what_a_dead_run_postponed(api, scene):
    dead = scene.start_draining(gc=SHORT_LEASE)
    held = api.create(pod("held", f"dvcr.invalid/{scene.garbage}").writer().gated())
    dead.kill()
    assert scene.clean()["freedBytes"] == 0
    assert gates(api.get(held)) == []
