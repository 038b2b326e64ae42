"""What the webhook does for the registry's Deployment when a run dies."""

import pytest

from lowtide.kube import Kube
from lowtide.workload import Workload, read_only_holder
from testbed.builders.objects import condition, deployment
from testbed.servers.processes import wait_for
from testbed.servers.product import Webhook


@pytest.fixture
def workload(cluster, api):
    api.create(deployment("registry", namespace="lowtide"))
    return Workload(Kube.connect("lowtide", file=cluster.kubeconfig), "deployment/registry")


def test_the_registry_is_restored_once_its_run_has_lost_the_lease(cluster, api, workload, window, proxy, tmp_path):
    def state():
        found = workload.get()
        return read_only_holder(found), *map(condition(found, "Maintenance").get, ("status", "reason"))

    template = workload.get()["spec"]["template"]
    window.write(holder="first")
    workload.make_read_only("first")
    workload.set_condition(True, "Sweeping", "")
    options = {"registry": {"workload": "deployment/registry"}, "kubeconfig": proxy.kubeconfig_for("lowtide-webhook")}
    with Webhook(cluster, tmp_path, **options):
        wait_for(lambda: sum("/deployments/" in path for _, path in proxy.requests) > 1, "a whole pass")
        assert state() == ("first", "True", "Sweeping")

        window.write(holder="second")
        wait_for(lambda: state() == (None, "True", "Sweeping"), "the switch alone to be taken back")

        window.write(seconds=2, holder="second")
        workload.make_read_only("second")
        wait_for(lambda: state() == (None, "False", "Interrupted"), "both to be taken back at expiry")
    assert workload.get()["spec"]["template"] == template
