import json
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from lowtide import documents
from lowtide.profiles import Profile
from lowtide.window import Window
from lowtide_webhook import decisions
from lowtide_webhook.app import MAX_REVIEW_BYTES, REVIEW, create_app

THINGS = {"apiVersion": "a.example/v1", "kind": "Thing", "plural": "things"}
PROFILE = {
    "name": "things",
    "kinds": [{**THINGS, "postpone": {"when": "object.spec.pushes", "settled": False}}],
    "writerPods": [{"labels": {"app": "pusher"}, "hold": "Refuse"}],
}


@pytest.fixture
def lease():
    window = Window(holder="job", phase="Sweeping", expires=60)
    return SimpleNamespace(window=window, now=lambda: 0.0, is_current=lambda: True)


@pytest.fixture
def refused():
    return []


@pytest.fixture
def client(lease, refused):
    scope = decisions.Scope([documents.validate(Profile, PROFILE, "test")], "lowtide")
    return create_app(scope, lease, refused.append, CollectorRegistry()).test_client()


def review(obj, group="a.example", resource="things", **fields):
    request = {"uid": "u1", "operation": "CREATE", "resource": {"group": group, "resource": resource}, "object": obj}
    return {**REVIEW, "request": request | fields}


def test_an_answer_carries_the_uid_the_patch_and_the_warning(client):
    answer = client.post("/mutate", json=review({"metadata": {}, "spec": {"pushes": True}})).json
    assert answer.items() >= REVIEW.items()
    assert answer["response"].keys() == {"uid", "allowed", "patch", "patchType", "warnings"}
    assert answer["response"]["uid"] == "u1"


@pytest.mark.parametrize(
    ("obj", "logged"),
    [({"metadata": {"name": "a"}, "spec": {}}, "Correct the profile"), ({"spec": {"pushes": True}}, "KeyError")],
)
def test_a_failed_expression_or_a_crash_admits_and_is_logged(client, caplog, obj, logged):
    assert client.post("/mutate", json=review(obj)).json["response"] == {"uid": "u1", "allowed": True}
    assert logged in caplog.text


def test_a_patch_that_would_not_apply_is_not_sent(request, monkeypatch):
    monkeypatch.setattr(decisions, "mutate", lambda *_: decisions.Decision([{"op": "remove", "path": "/absent"}]))
    client = request.getfixturevalue("client")
    assert client.post("/mutate", json=review({})).json["response"] == {"uid": "u1", "allowed": True}


@pytest.mark.parametrize(("dry_run", "stamped"), [(False, ["a"]), (True, [])])
def test_a_dry_run_is_refused_alike_but_stamps_no_owner(client, refused, dry_run, stamped):
    owner = {**THINGS, "name": "a", "uid": "1", "controller": True}
    pod = {"metadata": {"labels": {"app": "pusher"}, "ownerReferences": [owner]}, "spec": {}}
    answer = client.post("/validate", json=review(pod, "", "pods", namespace="team", dryRun=dry_run)).json
    assert (answer["response"]["allowed"], answer["response"]["status"]["code"]) == (False, 429)
    assert [owner.name for owner in refused] == stamped


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"\xff\xfe\xfd", b"[]", b"null", b"[" * 100_000, json.dumps(REVIEW), json.dumps(review({}, uid=1))],
    ids=lambda body: repr(body[:12]),
)
def test_a_malformed_review_is_a_400(client, body):
    answer = client.post("/validate", data=body)
    assert answer.status_code == 400
    assert "AdmissionReview" in answer.json["message"]


@pytest.mark.parametrize(("excess", "code"), [(0, 200), (1, 413), (2, 413)])
def test_the_size_limit_is_exact(client, excess, code):
    body = json.dumps(review({"metadata": {}, "spec": {"pushes": False}})).ljust(MAX_REVIEW_BYTES + excess)
    assert client.post("/mutate", data=body).status_code == code


def test_a_replica_without_a_view_of_the_lease_is_alive_but_not_ready(client, lease):
    assert client.get("/readyz").status_code == 200
    lease.is_current = lambda: False
    assert (client.get("/healthz").status_code, client.get("/readyz").status_code) == (200, 503)
