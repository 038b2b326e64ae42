"""Nobody is stranded when a replica is down, lags, or races another."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lowtide.kube import Kube
from lowtide.profiles import load_profiles
from lowtide.resume import Resumed, resume_all
from testbed.builders.objects import POSTPONED, gates, importer_pod, is_annotated, is_postponed, pod, virtual_disk
from testbed.servers.processes import wait_for
from testbed.servers.product import Webhook

PROFILES = load_profiles(["deckhouse"])
LEASE_WATCH = r"/leases\?"


def resume_as(kubeconfig):
    return resume_all(Kube.connect("lowtide", file=kubeconfig), PROFILES)


def marked_disk(name):
    return virtual_disk(name).annotated({POSTPONED: "2027-01-01T00:00:00Z"})


def is_unmarked(obj):
    return not is_annotated(obj) and not is_postponed(obj)


@pytest.fixture
def proxied(cluster, proxy, tmp_path):
    """A replica whose requests to the API server can be seen and broken."""
    return lambda **options: Webhook(
        cluster, tmp_path / "proxied", kubeconfig=proxy.kubeconfig_for("lowtide-webhook"), **options
    )


def freeze_view(proxy):
    fault = proxy.hang(LEASE_WATCH)
    proxy.cut_connections()
    wait_for(lambda: fault.hits, "the watch on the Lease to hang")


def test_with_the_webhook_down_all_is_admitted_and_on_its_return_work_resumes(api, webhook, window):
    window.open()
    disk, writer = api.wait(api.create(virtual_disk("a")), is_postponed, "the condition"), api.create(pod("b").writer())
    webhook.kill()
    assert is_unmarked(api.create(virtual_disk("c")))
    assert gates(api.create(pod("d").writer())) == gates(api.create(importer_pod(disk))) == []
    assert gates(api.patch(writer, {"metadata": {"labels": None}}))
    window.close()
    webhook.start()
    api.wait(disk, is_unmarked, "resuming")
    api.wait(writer, lambda stored: not gates(stored), "the gate to go, though the label has")


@pytest.mark.parametrize("admin", [False, True])
def test_a_replica_that_missed_the_close_does_not_stand_in_the_way(cluster, api, proxy, proxied, window, admin):
    with proxied():
        window.open()
        disk = api.wait(api.create(virtual_disk("a")), is_postponed, "the condition")
        writer = api.create(pod("b").writer())
        # Holds the reconciler's own reads of the Lease too, so that all resuming is the caller's.
        proxy.hang(r"/leases/")
        freeze_view(proxy)
        window.close()
        assert resume_as(cluster.kubeconfig if admin else cluster.kubeconfig_for("lowtide-cleaner")) == Resumed(2)
        assert window.is_seen()
        assert is_unmarked(api.put_status(api.get(disk), virtual_disk("a").provisioning()["status"]))
        assert gates(api.get(writer)) == []


def test_what_a_replica_postpones_after_the_close_is_resumed_at_once(api, proxy, proxied, window):
    with proxied() as webhook:
        window.open()
        freeze_view(proxy)
        window.close()
        assert webhook.request("GET", "/readyz").status == 503
        disk, writer = api.create(virtual_disk("a")), api.create(pod("b").writer())
        assert is_annotated(disk)
        assert gates(writer)
        api.wait(disk, is_unmarked, "resuming")
        api.wait(writer, lambda stored: not gates(stored), "the gate to go")


def test_a_replica_that_missed_the_opening_lifts_nothing(api, webhook, proxy, proxied, window, events):
    with proxied(url=webhook.url) as lagging:
        freeze_view(proxy)
        window.open()
        disk = api.create(virtual_disk("a"))
        lagging.process.wait_until(lambda: "Postponed VirtualDisk default/a" in lagging.output, "it sees the disk")
        assert is_annotated(api.wait(disk, is_postponed, "the condition"))
        wait_for(lambda: events(disk) == ["ProvisioningPostponed"], "one Event from the two replicas")


def test_admission_makes_no_api_call(api, proxy, proxied, window):
    with proxied():
        window.open()
        proxy.hang("")
        assert is_annotated(api.create(virtual_disk("a")))
        assert gates(api.create(pod("b").writer()))


def test_the_reconciler_tries_again_after_a_failure(api, proxy, proxied, window):
    with proxied() as webhook:
        window.open()
        disk = api.wait(api.create(virtual_disk("a")), is_postponed, "the condition")
        fault = proxy.fail("/status", status=403, method="PATCH")
        window.close()
        webhook.process.wait_until(lambda: "Cannot resume VirtualDisk default/a" in webhook.output, "it says so")
        fault.lift()
        api.wait(disk, is_unmarked, "resuming")


def test_several_at_once_resume_each_object_once(cluster, api, events):
    marked = [api.create(marked_disk(f"d{n}")) for n in range(20)]
    marked += [api.create(pod(f"p{n}").gated("lowtide.dev/maintenance", "example.com/quota")) for n in range(20)]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(resume_as, [cluster.kubeconfig_for("lowtide-cleaner")] * 3))
    assert [result.failures for result in results] == [[], [], []]
    assert sum(result.count for result in results) == len(events()) == 40
    assert all(map(is_unmarked, api.list("VirtualDisk")))
    assert [gates(stored) for stored in api.list("Pod")] == [["example.com/quota"]] * 20


def test_resuming_carries_on_past_failures_and_missing_kinds(api, proxy):
    stuck, flaky, gone = (api.create(marked_disk(name)) for name in ("stuck", "flaky", "gone"))
    theirs = api.create(virtual_disk("theirs").in_state("Pending", "ProvisioningPostponed", "Our own collector runs."))
    proxy.fail(r"/virtualdisks/stuck", status=403)
    proxy.fail(r"/virtualdisks/flaky", status=500, times=2)
    proxy.fail(r"/virtualdisks/gone", status=404)
    proxy.fail(r"/clustervirtualimages\?", status=404)
    proxy.fail(r"/virtualimages\?", status=403)
    resumed = resume_as(proxy.kubeconfig)
    assert [failure.split(":")[0] for failure in resumed.failures] == [
        "virtualimages.virtualization.deckhouse.io",
        "VirtualDisk default/stuck",
    ]
    assert resumed.count == 1
    assert is_unmarked(api.get(flaky))
    assert [api.get(obj) for obj in (stuck, gone, theirs)] == [stuck, gone, theirs]


def test_it_follows_the_lease_across_a_restart_of_the_api_server(cluster, api, webhook, window):
    window.open()
    disk = api.wait(api.create(virtual_disk("a")), is_postponed, "the condition")
    cluster.restart_apiserver()
    window.close()
    api.wait(disk, is_unmarked, "resuming")
    wait_for(lambda: not window.is_seen(), "the webhook to see the close")
    window.open()
    api.wait(api.create(virtual_disk("b")), is_postponed, "the condition")
