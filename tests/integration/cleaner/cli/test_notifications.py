"""A run's result as an Event and as a POST."""

import json

import pytest

from testbed.servers.processes import free_port
from testbed.servers.receiver import Receiver

SECRET = "/hooks/token-that-must-not-leak"


@pytest.fixture
def chat(lowtide, tmp_path):
    with Receiver() as chat:
        chat.url_file = tmp_path / "url"
        chat.url_file.write_text(f"{chat.url}{SECRET}\r\n", encoding="utf-8-sig")
        lowtide.config["notify"] = {"urlFile": str(chat.url_file)}
        yield chat


def test_each_result_is_an_event_and_a_message(api, registry, lowtide, scene, chat, tmp_path):
    done = scene.clean()
    registry.stop()
    scene.refused("RegistryUnreachable")
    unmounted = {"filesystem": {"rootdirectory": str(tmp_path / "<!channel> ``` @all")}}
    scene.clean(code=2, registry={"storage": unmounted})

    events = {event["reason"]: event for event in api.list("Event") if event["involvedObject"]["kind"] == "CleanupRun"}
    assert {reason: event["type"] for reason, event in events.items()} == {
        "CleanupSucceeded": "Normal",
        "CleanupRefused": "Warning",
    }
    assert events["CleanupSucceeded"]["message"] == done["message"]
    first, second, third = (json.loads(request.body) for request in chat.requests)
    assert (chat.requests[0].path, chat.requests[0].headers["Content-Type"]) == (SECRET, "application/json")
    assert all(words in first["text"] for words in (done["run"], "Succeeded", done["message"], scene.garbage))
    assert first["lowtide"]["freedBytes"] == done["freedBytes"] and "Refused (RegistryUnreachable)" in second["text"]
    assert "<" not in third["text"] and third["text"].count("```") == 2


@pytest.mark.parametrize("fault", ["refused", "closed", "no file", "no URL", "bad URL"])
def test_a_failed_notification_fails_no_run_and_shows_no_url(registry, lowtide, chat, fault):
    chat.answer = lambda request: (404, {}, request.path.encode())
    texts = {"closed": f"http://127.0.0.1:{free_port()}", "no URL": "chat", "bad URL": "http://127.0.0.1:port"}
    chat.url_file.write_text(texts.get(fault, chat.url) + SECRET)
    if fault == "no file":
        chat.url_file.unlink()
    told = lowtide("gc", "run", "--offline", "--yes").expect(0).stderr
    assert "notification was not sent" in told and "must-not-leak" not in told
