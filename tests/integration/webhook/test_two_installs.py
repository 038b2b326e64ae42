"""Two installs in one cluster, which share the markers and the CRDs."""

import pytest

from testbed.builders import deployments, objects
from testbed.builders.objects import gates, is_annotated, is_postponed, pod, virtual_disk
from testbed.servers.api import ApiError
from testbed.servers.processes import wait_for
from testbed.servers.product import Webhook

CRDS = [("CustomResourceDefinition", f"{plural}.lowtide.dev") for plural in ("cleanupruns", "imagelifecyclepolicies")]


@pytest.fixture
def second(cluster, lowtide, webhook, tmp_path):
    for obj in deployments.plain(namespace="second"):
        cluster.api.create(obj)
    admin = {"config": None, "kubeconfig": cluster.kubeconfig}
    lowtide("init", "--deployment", "second/registry", "-o", tmp_path / "overlay", **admin).expect(0)
    cluster.kubectl("apply", "-k", tmp_path / "overlay")
    with Webhook(cluster, tmp_path / "second", namespace="second", instance="second") as second:
        yield lambda namespace, *args: lowtide("-n", namespace, *args, **admin)
    assert "Warning" not in second.output + webhook.output


def claims(api, obj):
    notes = api.get(obj)["metadata"].get("annotations", {})
    return {key.partition("/")[2] for key in notes if key.startswith("postponed-by.")}


def test_work_waits_for_every_open_window_and_for_no_other(api, second):
    second("lowtide", "window", "open", "--for", "10m").expect(0)
    wait_for(lambda: gates(api.create(pod("probe").writer(), dry_run=True)), "the webhook to see the window")
    build, disk = work = api.create(pod("build").writer()), api.create(virtual_disk("root"))
    api.wait(disk, is_postponed, "the condition")
    assert second("second", "window", "close", "-o", "json").expect(0).json["resumed"] == 0
    assert second("second", "status", "-o", "json").expect(0).json["postponed"] == []
    assert gates(api.get(build)) and [claims(api, each) for each in work] == [{"lowtide"}] * 2

    second("second", "window", "open", "--for", "20m").expect(0)
    wait_for(lambda: all(claims(api, each) == {"lowtide", "second"} for each in work), "both claims")
    settled = api.get(disk)
    second("second", "doctor", "--only", "webhook", "--only", "webhook-rights").expect(0)
    assert api.get(disk) == settled
    second("lowtide", "window", "close").expect(0)
    assert gates(api.get(build)) and is_postponed(api.get(disk)) and claims(api, disk) == {"second"}

    second("second", "window", "close").expect(0)
    assert not gates(api.get(build)) and not is_annotated(api.get(disk)) and not is_postponed(api.get(disk))
    assert not claims(api, build) and not claims(api, disk)


def test_a_policy_is_taken_in_each_installs_namespace_and_in_no_other(api, second):
    def policy(namespace):
        spec = {"repositories": ["a"], "keepLast": 1}
        return objects.build("lowtide.dev/v1alpha1", "ImageLifecyclePolicy", "a", namespace, spec=spec)

    for namespace in "lowtide", "second":
        api.create(policy(namespace))
    with pytest.raises(ApiError, match="another install's"):
        api.create(policy("default"))
    api.create(policy("default").labelled({"app.kubernetes.io/part-of": "lowtide"}), dry_run=True)


def test_the_claim_of_an_install_that_is_gone_runs_out(api, webhook):
    def held(name, until):
        return api.create(pod(name).writer().gated().annotated({"postponed-by.lowtide.dev/gone": until}))

    waiting, overdue = held("waiting", "2999-01-01T00:00:00Z"), held("overdue", "2020-01-01T00:00:00Z")
    api.wait(overdue, lambda found: not gates(found) and not found["metadata"].get("annotations"), "the gate to go")
    assert gates(api.get(waiting))


def test_the_webhook_applies_a_missing_or_older_crd_and_leaves_a_newer_one(cluster, api, tmp_path):
    def revise(revision):
        return api.patch(api.get(*CRDS[1]), {"metadata": {"annotations": {"lowtide.dev/revision": revision}}})

    api.delete(*CRDS[0])
    wait_for(lambda: not api.find(*CRDS[0]), "the CRD to go")
    newer = revise("999")
    with Webhook(cluster, tmp_path / "webhook") as webhook:
        assert api.find(*CRDS[0]) and api.get(*CRDS[1]) == newer
        revise(None)
        webhook.restart()
        assert "lowtide.dev/revision" in api.get(*CRDS[1])["metadata"]["annotations"]
