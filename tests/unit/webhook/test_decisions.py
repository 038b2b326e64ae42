import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowtide import names, postponement
from lowtide.profiles import load_profiles
from lowtide.window import Window
from lowtide_webhook.decisions import ADMIT, Scope, mutate, validate

SCOPE = Scope(load_profiles(["deckhouse"]), "lowtide")
GROUP = "virtualization.deckhouse.io"
NOW = 1_800_000_000.0
OPEN = Window(holder="job", phase="Draining", expires=NOW + 60, ends_by=NOW + 600)
SHUT = [
    Window(),
    Window(holder="job", phase="Draining", expires=NOW),
    *(Window(holder="job", phase=phase, expires=NOW + 60) for phase in ("Planning", "Settling", "Purging")),
]
WRITER = {names.WRITER_LABEL: "true"}
IMPORTER = {"app": "dvcr-data-importer"}
GATE = {"name": names.GATE}
REFUSAL = f'Unexpected error: admission webhook "x" denied the request: {postponement.message(OPEN)}'


def disk(source="HTTP", postponed=False, status=None, **metadata):
    if postponed:
        metadata["annotations"] = {names.POSTPONED_ANNOTATION: "2027-01-01T00:00:00Z"}
    spec = {"dataSource": {"type": source}} if source else {}
    return {"metadata": {"name": "a", **metadata}, "spec": spec, **({"status": status} if status else {})}


def showing(phase, reason, message="", ready="False"):
    return {"phase": phase, "conditions": [{"type": "Ready", "status": ready, "reason": reason, "message": message}]}


def pod(labels, owners=(), **spec):
    return {"metadata": {"name": "p", "labels": labels, "ownerReferences": list(owners)}, "spec": spec}


def request(plural, obj, old=None, subresource=""):
    return {
        "resource": {"group": "" if plural == "pods" else GROUP, "resource": plural},
        "subResource": subresource,
        "operation": "UPDATE" if old else "CREATE",
        "namespace": "team",
        "object": obj,
        "oldObject": old,
    }


def admitted(plural, obj, old=None, subresource="", window=OPEN, now=NOW):
    return jsonpatch.apply_patch(obj, mutate(SCOPE, request(plural, obj, old, subresource), window, now).patch)


def put_status(status, old, **options):
    return admitted("virtualdisks", {**old, "status": status}, old, "status", **options)


@pytest.mark.parametrize(
    ("plural", "source", "postponed"),
    [
        ("clustervirtualimages", "ObjectRef", True),
        ("virtualimages", "ObjectRef", True),
        ("virtualdisks", "HTTP", True),
        ("virtualdisks", "ContainerImage", True),
        ("virtualdisks", "Upload", True),
        ("virtualdisks", "ObjectRef", False),
        ("virtualdisks", None, False),
        ("virtualmachines", "HTTP", False),
    ],
)
def test_only_objects_that_need_the_registry_are_postponed(plural, source, postponed):
    assert postponement.is_postponed(admitted(plural, disk(source))) == postponed


def test_the_warning_says_when_the_window_ends():
    assert "by 2027-01-15T08:10:00Z at the latest" in mutate(SCOPE, request("virtualdisks", disk()), OPEN, NOW).message


def test_other_annotations_stay():
    assert admitted("virtualdisks", disk(annotations={"a": "b"}))["metadata"]["annotations"]["a"] == "b"


@pytest.mark.parametrize("window", SHUT)
@pytest.mark.parametrize("decide", [mutate, validate])
def test_nothing_is_held_outside_a_window(decide, window):
    for review in [
        request("virtualdisks", disk()),
        request("virtualdisks", disk(), disk(postponed=True)),
        request("virtualdisks", disk(status=showing("Provisioning", "Provisioning")), disk(postponed=True), "status"),
        request("pods", pod(WRITER)),
        request("pods", pod(IMPORTER)),
        request("pods", pod(WRITER), pod(WRITER, schedulingGates=[GATE])),
    ]:
        assert decide(SCOPE, review, window, NOW) == ADMIT


@pytest.mark.parametrize(("source", "window"), [("HTTP", Window()), ("ObjectRef", OPEN)])
def test_an_annotation_from_a_backup_is_dropped(source, window):
    assert not postponement.is_postponed(admitted("virtualdisks", disk(source, postponed=True), window=window))


@pytest.mark.parametrize(
    "status",
    [
        {},
        {"conditions": []},
        showing("Provisioning", "Provisioning"),
        showing("Failed", "ProvisioningFailed", REFUSAL),
    ],
)
def test_a_postponed_object_stays_pending(status):
    result = put_status(status, disk(postponed=True))["status"]
    assert result["phase"] == "Pending"
    assert [(c["type"], c["status"], c["reason"]) for c in result["conditions"]] == [
        ("Ready", "False", "ProvisioningPostponed")
    ]


@pytest.mark.parametrize(
    "status",
    [
        showing("Ready", "Ready", ready="True"),
        showing("Pending", "Other", REFUSAL, ready="True"),
        showing("Failed", "ProvisioningFailed", "404 from the source"),
        showing("Failed", "QuotaExceeded"),
        showing("Ready", names.POSTPONED_REASON, postponement.message(OPEN)),
    ],
)
def test_success_and_real_failure_are_left_alone(status):
    assert put_status(status, disk(postponed=True))["status"] == status


def test_an_object_being_deleted_is_left_alone():
    old = disk(postponed=True, deletionTimestamp="2027-01-01T00:00:00Z")
    assert put_status({"phase": "Gone"}, old)["status"] == {"phase": "Gone"}
    new = disk(deletionTimestamp="2027-01-01T00:00:00Z")
    assert validate(SCOPE, request("virtualdisks", new, old), OPEN, NOW) == ADMIT


def test_an_older_object_is_touched_only_when_it_reports_our_refusal():
    running = showing("Provisioning", "Provisioning")
    assert put_status(running, disk())["status"] == running
    assert put_status(showing("Failed", "ProvisioningFailed", REFUSAL), disk())["status"]["phase"] == "Pending"


def test_a_replica_that_missed_the_close_lets_go_once_the_annotation_is_gone():
    half_resumed = disk(status=put_status({}, disk(postponed=True))["status"])
    running = showing("Provisioning", "Provisioning")
    assert put_status(running, half_resumed)["status"] == running


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from("ABCD"), unique=True), st.integers(0, 4), st.none() | st.integers(0, 4))
def test_the_stored_status_is_restored_exactly_wherever_the_controller_puts_its_condition(types, first, second):
    def written(place):
        conditions = [{"type": name, "status": "True"} for name in types]
        if place is not None:
            conditions.insert(place, {"type": "Ready", "status": "False", "reason": "Provisioning"})
        return {"phase": "Provisioning", "conditions": conditions, "progress": "0%"}

    stored = put_status(written(first), disk(postponed=True, status=written(first)))
    assert stored["status"]["conditions"][min(first, len(types))]["reason"] == names.POSTPONED_REASON
    assert put_status(written(second), stored, now=NOW + 30) == stored


def test_the_platforms_own_condition_of_the_same_reason_is_not_ours():
    theirs = disk(status=showing("Pending", names.POSTPONED_REASON, "The platform's own collector is at work."))
    assert not postponement.is_postponed(theirs)
    assert postponement.remove_condition(theirs) == []


def test_a_labelled_pod_is_gated_once_beside_its_own_gates():
    gated = admitted("pods", pod(WRITER, schedulingGates=[{"name": "a.example/b"}]))
    assert gated["spec"]["schedulingGates"] == [{"name": "a.example/b"}, GATE]
    assert admitted("pods", gated) == gated
    assert validate(SCOPE, request("pods", gated), OPEN, NOW) == ADMIT


@pytest.mark.parametrize("writer", [pod(IMPORTER), pod(IMPORTER | WRITER), pod(WRITER, nodeName="n1")])
def test_a_pod_that_cannot_be_gated_is_refused_retryably(writer):
    assert admitted("pods", writer) == writer
    assert validate(SCOPE, request("pods", writer), OPEN, NOW).code == 429


@pytest.mark.parametrize("decide", [mutate, validate])
def test_other_pods_pass(decide):
    assert decide(SCOPE, request("pods", pod({names.WRITER_LABEL: "false"})), OPEN, NOW) == ADMIT


def test_a_refusal_names_the_pods_controller():
    owner = {"apiVersion": f"{GROUP}/v1alpha2", "kind": "VirtualDisk", "name": "a", "uid": "1"}
    owners = [owner, {**owner, "uid": "2", "controller": True}]
    assert validate(SCOPE, request("pods", pod(IMPORTER, owners)), OPEN, NOW).owner.uid == "2"
    foreign = {**owner, "apiVersion": "other.example/v1", "controller": True}
    assert validate(SCOPE, request("pods", pod(IMPORTER, [foreign])), OPEN, NOW).owner is None


@pytest.mark.parametrize(
    ("plural", "old", "new", "mark"),
    [
        ("virtualdisks", disk(postponed=True), disk(), names.POSTPONED_ANNOTATION),
        ("pods", pod(WRITER, schedulingGates=[GATE]), pod(WRITER), names.GATE),
        ("pods", pod(WRITER, schedulingGates=[GATE]), pod({}, schedulingGates=[GATE]), names.WRITER_LABEL),
    ],
)
def test_a_mark_cannot_be_lifted_in_a_window(plural, old, new, mark):
    decision = validate(SCOPE, request(plural, new, old), OPEN, NOW)
    assert decision.code == 403
    assert mark in decision.message


def test_a_running_writer_pod_can_be_updated():
    running = pod(IMPORTER, nodeName="n1")
    assert validate(SCOPE, request("pods", running, running), OPEN, NOW) == ADMIT
