import pytest

from testbed.builders import images
from testbed.servers.registry import Registry


def steps(result, state):
    return {step["name"]: step["message"] for step in result.json["steps"] if step["state"] == state}


def test_from_a_workstation_every_link_is_tried_and_nothing_changes(
    cluster, registry, lowtide, webhook, kubelet, admin
):
    images.write(registry.root, "vi/default/gone:uid", images.image("gone"))
    before = images.snapshot(registry.root / "docker")
    client = lowtide.start("doctor", "-o", "json", **admin)
    kubelet.run(lowtide.config)
    result = client.result().expect(0)
    assert result.json["result"] == "Succeeded" and steps(result, "OK").keys() >= {"webhook", "storage", "registry"}
    assert images.snapshot(registry.root / "docker") == before and not cluster.api.list("Job")


def test_the_round_trip_works_in_a_window_and_notices_a_dead_webhook(lowtide, webhook, admin):
    lowtide("window", "open", "--for", "10m").expect(0)
    lowtide("doctor", "--only", "webhook", **admin).expect(0)
    webhook.kill()
    assert "got no answer" in lowtide("doctor", "--only", "webhook", **admin).expect(1).stdout


def test_each_broken_link_is_named(cluster, registry, lowtide, tmp_path):
    cluster.api.delete("RoleBinding", "lowtide-webhook", "lowtide")
    cluster.api.delete("CustomResourceDefinition", "cleanupruns.lowtide.dev")
    with Registry(tmp_path / "other") as other:
        wrong = {"url": other.url, "workload": "deployment/registry"}
        result = lowtide("doctor", "-o", "json", kubeconfig=cluster.kubeconfig, registry=wrong).expect(1)
    broken = steps(result, "Failed")
    assert list(broken) == ["webhook-rights", "crds", "webhook", "workload", "registry"]
    assert "get leases.coordination.k8s.io" in broken["webhook-rights"] and "same registry" in broken["registry"]


@pytest.mark.parametrize("registry", [{"cache": True}], indirect=True)
def test_the_cleaners_account_skips_only_the_webhook(cluster, registry, lowtide, tmp_path):
    result = lowtide("doctor", "-o", "json").expect(1)
    assert list(steps(result, "Skipped")) == ["webhook-rights", "webhook"]
    assert list(steps(result, "Failed")) == ["registry"] and "caches" in steps(result, "Failed")["registry"]
    missing = {"storage": {"filesystem": {"rootdirectory": str(tmp_path / "unmounted")}}}
    assert list(steps(lowtide("doctor", "-o", "json", registry=missing).expect(1), "Failed")) == ["storage"]
