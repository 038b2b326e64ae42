"""What happens to objects and Pods in a window, with the webhook as a process."""

import json

import pytest

from testbed.builders.objects import (
    GATE,
    POSTPONED,
    WRITER_LABEL,
    cluster_virtual_image,
    condition,
    gates,
    importer_pod,
    is_annotated,
    is_postponed,
    pod,
    virtual_disk,
    virtual_image,
)
from testbed.servers.api import ApiError
from testbed.servers.processes import wait_for

BOTH_EVENTS = ["ProvisioningPostponed", "ProvisioningResumed"]


@pytest.fixture(autouse=True)
def _no_trouble_is_logged(webhook):
    yield
    assert not any(word in webhook.output for word in ("Traceback", "Error", "Warning")), webhook.output


def is_unmarked(obj):
    return not is_annotated(obj) and not is_postponed(obj)


def refusal(call, *args, **options):
    with pytest.raises(ApiError) as error:
        call(*args, **options)
    return error.value


def test_new_objects_are_postponed_and_then_resumed_with_events(api, window, events):
    before = api.create(virtual_disk("before"))
    window.open()
    spared = [before, api.create(virtual_disk("clone", source="ObjectRef")), api.create(virtual_disk("blank", None))]
    built = [cluster_virtual_image("a"), virtual_image("b", source="ObjectRef"), virtual_disk("c", namespace="team")]
    held = [api.create(obj.annotated({"own": "kept"})) for obj in built]
    for obj in held:
        assert is_annotated(obj)
        stored = api.wait(obj, is_postponed, "the condition")
        assert (stored["status"]["phase"], condition(stored)["status"]) == ("Pending", "False")
        assert window.ends_by in condition(stored)["message"]
        wait_for(lambda obj=obj: events(obj), "the Event")

    window.close()
    for obj in held:
        assert api.wait(obj, is_unmarked, "resuming")["metadata"]["annotations"] == {"own": "kept"}
        wait_for(lambda obj=obj: events(obj) == BOTH_EVENTS, "one Event of each kind")
    assert [api.get(obj) for obj in spared] == spared


def test_kubectl_prints_the_warning(cluster, window):
    window.open()
    done = cluster.kubectl("apply", "-f", "-", input=json.dumps(virtual_disk("a")))
    assert done.stderr.startswith("Warning: Lowtide is cleaning the image registry")
    assert window.ends_by in done.stderr


def test_erasing_the_condition_stores_nothing(api, window):
    window.open()
    disk = api.wait(api.create(virtual_disk("a")), is_postponed, "the condition")
    provisioning = virtual_disk("a").provisioning()["status"]
    other = {**provisioning["conditions"][0], "type": "DatasourceReady"}
    theirs = {**provisioning, "conditions": [other, *provisioning["conditions"]]}
    for status in ({}, {"conditions": []}, provisioning):
        assert api.put_status(disk, status) == disk
    disk = api.put_status(disk, theirs)
    assert [entry["type"] for entry in disk["status"]["conditions"]] == ["Ready", "DatasourceReady"]
    assert api.put_status(disk, theirs) == disk


def test_success_and_real_failure_stand_through_the_window(api, window):
    window.open()
    settled = []
    for built in (virtual_disk("ready").ready(), virtual_disk("failed").failed()):
        disk = api.wait(api.create(built.with_(status=None)), is_postponed, "the condition")
        assert api.put_status(disk, built["status"])["status"] == built["status"]
        settled.append(built)
    api.wait(api.create(virtual_disk("later")), is_postponed, "a later pass of the reconciler")
    window.close()
    for built in settled:
        assert api.wait(built, is_unmarked, "resuming")["status"] == built["status"]


def test_a_labelled_pod_is_gated_until_the_window_closes(api, window, events):
    window.open()
    writer = api.create(pod("build").writer().gated("example.com/quota"))
    assert gates(writer) == ["example.com/quota", GATE]
    assert gates(api.create(pod("other"))) == []
    wait_for(lambda: events(writer), "the Event")
    window.close()
    api.wait(writer, lambda stored: gates(stored) == ["example.com/quota"], "only our gate to go")
    wait_for(lambda: events(writer) == BOTH_EVENTS, "one Event of each kind")


def test_a_pod_that_cannot_be_gated_is_refused_until_the_window_closes(api, window):
    writers = [pod("pinned").writer().on_node(), importer_pod(api.create(virtual_disk("a")))]
    window.open()
    for writer in writers:
        error = refusal(api.create, writer)
        assert error.status == 429
        assert window.ends_by in error.message
    window.close()
    wait_for(lambda: not window.is_seen(), "the webhook to see the close")
    assert [gates(api.create(writer)) for writer in writers] == [[], []]


def test_an_older_object_whose_pod_is_held_is_stamped(api, window):
    built = [virtual_disk("a"), cluster_virtual_image("b"), virtual_disk("c"), virtual_disk("running")]
    *owners, running = (api.create(obj.provisioning()) for obj in built)
    ready = api.create(virtual_disk("ready").ready())
    window.open()
    for owner in (ready, *owners[:2]):
        refusal(api.create, importer_pod(owner))
    api.create(pod("gated").writer().owned_by(owners[2]))
    for owner in owners:
        assert is_annotated(api.wait(owner, is_postponed, "the condition"))
    assert [api.get(running), api.get(ready)] == [running, ready]


def test_a_report_of_our_refusal_never_shows_as_failed(api, window):
    disk = api.create(virtual_disk("a"))
    window.open()
    # A dry run stamps no owner, so this is the controller getting there before the reconciler.
    error = refusal(api.create, importer_pod(disk), dry_run=True)
    failed = virtual_disk("a").in_state("Failed", "ProvisioningFailed", f"Unexpected error: {error.message}")
    stored = api.put_status(disk, failed["status"])
    assert is_postponed(stored)
    assert stored["status"]["phase"] == "Pending"
    api.wait(disk, is_annotated, "the annotation")


def test_dry_runs_are_answered_alike_and_leave_nothing(api, window, events):
    older = api.create(virtual_disk("older").provisioning())
    window.open()
    assert is_annotated(api.create(virtual_disk("a"), dry_run=True))
    assert refusal(api.create, importer_pod(older), dry_run=True).status == 429
    later = api.create(virtual_disk("later"))
    wait_for(lambda: events(later), "a later pass of the reconciler")
    assert api.get(older) == older
    assert events() == events(later)


def test_others_cannot_lift_marks_but_may_edit_and_delete(api, window):
    window.open()
    disk = api.create(virtual_disk("a").with_(metadata={"finalizers": ["example.com/hold"]}))
    writer = api.create(pod("build").writer())
    for obj, patch in [
        (disk, {"metadata": {"annotations": None}}),
        (writer, {"spec": {"schedulingGates": None}}),
        (writer, {"metadata": {"labels": {WRITER_LABEL: None}}}),
    ]:
        assert refusal(api.patch, obj, patch).status == 403
    for obj in (disk, writer):
        assert api.patch(obj, {"metadata": {"labels": {"team": "a"}}})["metadata"]["labels"]["team"] == "a"
        assert api.delete(obj)
    assert api.patch(disk, {"status": {"conditions": []}}, "status")["status"]["conditions"] == []
    api.patch(disk, {"metadata": {"finalizers": None, "annotations": None}})
    assert [api.find(disk), api.find(writer)] == [None, None]


def test_a_tenant_who_uses_our_field_manager_is_not_exempt(cluster, window):
    cluster.kubectl("create", "role", "tenant", "--verb=get,patch", "--resource=virtualdisks")
    cluster.kubectl("create", "rolebinding", "tenant", "--role=tenant", "--user=tenant")
    window.open()
    cluster.api.create(virtual_disk("a"))
    lift = ("annotate", "virtualdisk", "a", f"{POSTPONED}-", "--field-manager=lowtide", "--as=tenant")
    assert "Leave the annotation" in cluster.kubectl(*lift, check=False).stderr


def test_marks_from_a_backup_come_off_outside_a_window(api, window):
    window.open()
    backup = api.wait(api.create(virtual_disk("a")), is_postponed, "the condition")
    window.close()
    wait_for(lambda: not window.is_seen(), "the webhook to see the close")
    restored = api.create(virtual_disk("b").annotated(backup["metadata"]["annotations"]).with_(status=backup["status"]))
    assert not is_annotated(restored)
    api.wait(restored, is_unmarked, "the condition to go")
    api.wait(api.create(pod("unlabelled").gated()), lambda stored: not gates(stored), "the gate to go")


def test_work_resumes_when_the_lease_expires(api, window):
    window.open()
    disk, writer = api.wait(api.create(virtual_disk("a")), is_postponed, "the condition"), api.create(pod("b").writer())
    assert gates(writer)
    window.write(seconds=1)
    disk = api.wait(disk, is_unmarked, "resuming")
    api.wait(writer, lambda stored: not gates(stored), "the gate to go")
    provisioning = virtual_disk("a").provisioning()["status"]
    assert api.put_status(disk, provisioning)["status"] == provisioning


def test_work_resumes_when_the_lease_is_deleted(api, window):
    window.open()
    disk = api.wait(api.create(virtual_disk("a")), is_postponed, "the condition")
    api.delete("Lease", "lowtide-maintenance", "lowtide")
    api.wait(disk, is_unmarked, "resuming")
    wait_for(lambda: not window.is_seen(), "the webhook to see the deletion")


def test_when_one_window_follows_on_another_the_message_tells_the_new_end(api, window):
    window.open()
    disk = api.wait(api.create(virtual_disk("a")), is_postponed, "the condition")
    window.write(seconds=7200, holder="the-next")
    api.wait(disk, lambda stored: window.ends_by in condition(stored)["message"], "the new end")


def test_an_admin_holds_a_window_by_hand(cluster, api, window, lowtide):
    lowtide("window", "open", "--for", "10m", kubeconfig=cluster.kubeconfig).expect(0)
    wait_for(window.is_seen, "the webhook to see the window")
    disk, writer = api.wait(api.create(virtual_disk("a")), is_postponed, "the condition"), api.create(pod("b").writer())
    assert "at the latest" in condition(disk)["message"]
    lowtide("window", "close", kubeconfig=cluster.kubeconfig).expect(0)
    assert is_unmarked(api.get(disk))
    assert gates(api.get(writer)) == []
