"""Preheating and purging, against a stand-in for Dragonfly."""

import pytest

from testbed.builders import images
from testbed.servers.registry import PASSWORD
from testbed.stand_ins.dragonfly import TOKEN

BASE = [images.layer("base")]
WEB, API = images.multi_arch("web", base=BASE), images.image("api", base=BASE)
BOTH = {"seed-0", "seed-1"}


@pytest.fixture
def ask(transfer, dragonfly):
    def run(kind, image, *keep, token=TOKEN, pull=None, **fields):
        task = {"type": kind, "images": [image]} | ({"scope": "all_seed_peers"} if kind == "preheat" else {}) | fields
        config = {"dragonfly": {"url": dragonfly.url, "tokenSecret": "token", "application": "models"}}
        secrets = {"dragonfly": {"token": token}, "pull": pull or {}}
        return transfer(task, *keep, secrets=secrets, datasets=config | ({"pullSecret": "pull"} if pull else {}))

    return run


def test_every_platform_is_preheated_and_verifying_puts_back_only_what_is_lost(registry, dragonfly, ask):
    web = images.push(registry, "datasets/a/web:1", WEB)
    assert ask("preheat", web)["peers"] == 2
    assert [dragonfly.holds(child) for child in WEB.children] == [BOTH, BOTH]
    assert "repaired" not in ask("preheat", web, peers=2) and dragonfly.count("preheat") == 2

    dragonfly.peers["seed-1"].remove(WEB.children[0].layers[1].digest[7:])
    assert ask("preheat", web, peers=2)["repaired"] == 1 and dragonfly.count("preheat") == 3
    assert dragonfly.holds(WEB.children[0]) == BOTH


@pytest.mark.parametrize("registry", [{"auth": "pusher"}], indirect=True)
def test_a_partial_success_is_none_and_no_password_is_quoted(registry, dragonfly, ask):
    api, pull = images.push(registry, "datasets/a/api:1", API), {"username": "pusher", "password": PASSWORD}
    assert "datasets.pullSecret" in ask("preheat", api)["error"]
    assert "does not know the token" in ask("preheat", api, token="another")["error"]
    # Lowtide's own account is not handed over.
    assert not any(PASSWORD.encode() in request.body for request in dragonfly.requests)
    for broken, forgetful, problem in [
        ({"seed-1"}, set(), "1 peer failed"),
        (set(), {"seed-1"}, "too few peers"),
        (BOTH, set(), "failed"),
    ]:
        dragonfly.broken, dragonfly.forgetful = broken, forgetful
        failed = ask("preheat", api, pull=pull)
        assert problem in failed["error"] and PASSWORD not in str(failed) and TOKEN not in str(failed)


@pytest.mark.parametrize("dragonfly", [{}, {"old": True}], indirect=True, ids=["by-digest", "by-url"])
def test_a_purge_spares_what_another_needs_and_is_confirmed(registry, dragonfly, ask):
    web, api = images.push(registry, "datasets/a/web:1", WEB), images.push(registry, "datasets/b/api:1", API)
    assert "error" not in ask("preheat", api)
    of_api = set(dragonfly.peers["seed-0"])
    assert "error" not in ask("preheat", web)

    dragonfly.broken = {"seed-1"}
    assert "still hold" in ask("purge", web, api)["error"]
    dragonfly.broken = set()
    assert "error" not in ask("purge", web, api)
    assert dragonfly.peers == {"seed-0": of_api, "seed-1": of_api}
    assert "error" not in ask("purge", api) and not any(dragonfly.peers.values())
