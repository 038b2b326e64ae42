"""Pauses, rival runs, a failing API server and skewed clocks."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lowtide.window import Window
from testbed import PROJECT
from testbed.builders import images, objects
from testbed.faults.crashes import API_FAULTS, PHASES, FileStore, Scenario
from testbed.servers.processes import wait_for
from testbed.servers.product import LEASE, Webhook, phase

each_skew = pytest.mark.parametrize("skew", [-600, 600])


@pytest.fixture
def store():
    with FileStore.open() as store:
        yield store


@pytest.fixture
def scenario(store, cluster, tmp_path):
    return Scenario(store, tmp_path, cluster)


def gates(cluster):
    return [gate for pod in cluster.api.list("Pod") for gate in objects.gates(pod)]


@pytest.mark.parametrize("when", ["Sweeping", "Purging"])
def test_a_run_that_is_paused_past_its_lease_removes_no_more(cluster, store, scenario, when):
    clean, seen = scenario.clean_state(), {}
    scenario.reset()

    def pause(pid):
        os.kill(pid, signal.SIGSTOP)
        seen.update(scenario.state())
        wait_for(lambda: not Window.of(cluster.api.get(LEASE)).is_held(time.time()), "the Lease to expire")
        assert scenario.run().expect(3).json["reason"] == "StorageLocked"
        scenario.assert_resumed()
        os.kill(pid, signal.SIGCONT)

    assert scenario.run({when: pause}, config={"gc": {"leaseDuration": "3s"}}).expect(1).json["reason"] == "LeaseLost"
    after = scenario.state()
    assert all(after[key] == value for key, value in seen.items() if key.startswith(("docker", "held")))
    scenario.assert_recovers(clean)


def test_a_run_with_another_lease_leaves_the_live_ones_store_and_window_alone(cluster, scenario):
    cluster.api.create(objects.cron_job("lowtide-cleaner", namespace="default"))

    def rival(_pid):
        before = scenario.state(), gates(cluster)
        result = scenario.run(config={"namespace": "default"}, kubeconfig=cluster.kubeconfig)
        assert result.expect(3).json["reason"] == "StorageLocked"
        assert (scenario.state(), gates(cluster)) == before

    assert scenario.run({"Sweeping": rival, "Settling": rival}).expect(0).json["freedBytes"]
    scenario.assert_resumed()


def test_the_api_server_restarts_in_the_window(cluster, store, scenario):
    with ThreadPoolExecutor(1) as pool:

        def restart(_pid):
            cluster.api.create(objects.pod("late", f"dvcr.invalid/{scenario.garbage}:1"))
            cluster.stop_apiserver()
            pool.submit(cluster.start_apiserver)

        result = scenario.run({"Sweeping": restart})
    # A slow start outlasts the retries, and a starting server may deny what it has not yet loaded.
    assert result.code == 0 or result.expect(3).json["reason"] == "ClusterUnreadable"
    images.assert_pulls(store.registry, *scenario.kept, f"{scenario.garbage}:1", fast=True)
    scenario.expire_lease()
    scenario.run().expect(0)
    assert phase(cluster) is None
    scenario.assert_resumed()


@pytest.mark.parametrize(("when", "fault"), list(zip(PHASES, [*reversed(API_FAULTS), 500], strict=True)))
def test_failing_lists_and_watches(proxy, scenario, when, fault):
    scenario.assert_survives(proxy, when, fault)


@each_skew
def test_min_age_goes_by_the_storages_clock(store, tmp_path, skew):
    scenario = Scenario(store, tmp_path, minAge="5m")
    for name, age in (("young", 120), ("old", 480)):
        with store.writing(age) as root:
            images.write(root, name, images.image(name))
    scenario.run(skew=skew).expect(0)
    images.assert_pulls(store.registry, f"young@{images.image('young').digest}", fast=True)
    images.assert_gone(store.registry, f"old@{images.image('old').digest}")


@each_skew
def test_the_undo_window_goes_by_the_storages_clock(store, tmp_path, skew):
    scenario = Scenario(store, tmp_path, undoWindow="5m")
    held = scenario.run(skew=skew).expect(0).json["heldBytes"]
    assert scenario.run(skew=skew + 600).expect(0).json["heldBytes"] == held > 0

    scenario.reset()
    scenario.run(config={"gc": {"undoWindow": "300ms"}}, skew=skew).expect(0)
    wait_for(lambda: not scenario.run(skew=skew - 600).expect(0).json["heldBytes"], "the undo window to end", 10)


@each_skew
def test_skewed_cleaners_and_webhooks_agree_on_the_window(cluster, scenario, tmp_path, skew):
    program = (
        f"import sys; sys.path.append({str(PROJECT / 'tests')!r}); "
        f"from testbed.faults.clock import skew_clock; skew_clock({-skew}); "
        "from lowtide_webhook.cli import main; main()"
    )
    probe = objects.pod("probe").writer()

    def postpones():
        return bool(objects.gates(cluster.api.create(probe, dry_run=True)))

    def in_the_window(pid):
        assert 0 < Window.of(cluster.api.get(LEASE)).expires - time.time() < 10
        wait_for(postpones, "the window to show")
        assert scenario.run(skew=-skew).expect(3).json["reason"] == "LeaseHeld"
        os.kill(pid, signal.SIGKILL)

    with Webhook(cluster, tmp_path / "webhook", program=(sys.executable, "-c", program)):
        scenario.run({"Draining": in_the_window}, config={"gc": {"leaseDuration": "3s"}}, skew=skew).expect(-9)
        wait_for(lambda: not postpones() and not gates(cluster), "work to resume")
