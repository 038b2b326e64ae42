"""A registry whose descriptor cache is in Redis."""

import json

import pytest

from lowtide.config import RedisConfig
from lowtide_cleaner.model.layout import BLOB, Item
from lowtide_cleaner.registry.cache import DescriptorCache
from testbed.builders import images
from testbed.servers.processes import free_port, wait_for
from testbed.servers.redis import PASSWORD, Redis
from testbed.servers.registry import BACK_ENDS
from testbed.stand_ins.deployment import RegistryDeployment

GARBAGE = images.image("garbage")


@pytest.fixture
def redis(registry, lowtide, tmp_path):
    with Redis(tmp_path / "redis") as redis:
        registry.restart(cache=redis)
        lowtide.config["registry"]["redis"] = redis.config
        yield redis


def assert_pushes_whole(registry, reference, manifest):
    """A push to another repository comes first, as it would bring a repository's own entries back to life."""
    for name in "elsewhere:1", reference:
        images.push(registry, name, manifest)
    registry.restart(cache=False)
    images.assert_pulls(registry, "elsewhere:1", reference, fast=True)


@pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)
@pytest.mark.parametrize(("mode", "rollouts"), [("Online", []), ("ReadOnly", [True, False])])
def test_what_goes_leaves_the_cache_with_no_restart(cluster, registry, redis, lowtide, mode, rollouts):
    kept = images.image("kept")
    images.push(registry, "app:1", kept)
    images.push(registry, "cvi/gone:1", GARBAGE)
    lowtide.config["registry"]["workload"] = "deployment/registry"
    with RegistryDeployment(cluster, registry) as workload:
        assert "need no restart" in lowtide("doctor", "--only", "registry").expect(0).stdout
        wait_for(lambda: lowtide("gc", "check", "-o", "json").json["candidates"], "the storage's clock to move on")
        done = lowtide("gc", "auto-cleanup", "--max-delete-percent=100", "-o", "json", gc={"mode": mode}).expect(0)
    assert (len(done.json["removed"]), workload.rollouts) == (1, rollouts)
    cached = b" ".join(redis.client.keys()).decode()
    assert kept.layers[0].digest in cached and "canary" not in cached
    assert not any(digest in cached for digest in GARBAGE.closure)
    assert_pushes_whole(registry, "cvi/gone:1", GARBAGE)


def test_a_push_that_relies_on_an_entry_which_came_back_is_whole(registry, redis, scene):
    manifest = images.image(scene.garbage)
    images.assert_pulls(registry, scene.garbage, fast=True)
    entries = {key: redis.client.dump(key) for key in redis.client.scan_iter()}
    with scene.settling() as run:
        for key, value in entries.items():
            redis.client.restore(key, 0, value, replace=True)
    run.wait_until(lambda: run.output.count("Waiting 2s") == 2, "the run to settle again")
    run.result().expect(0)
    assert_pushes_whole(registry, scene.garbage, manifest)


@pytest.mark.parametrize(
    ("wrong", "says"),
    [({"db": 1}, "not its cache"), ({"passwordFile": None}, "Authentication"), ({"addrs": "closed"}, "refused")],
)
def test_a_cache_that_cannot_be_cleared_refuses_the_run(redis, scene, wrong, says):
    wrong = {"addrs": [f"127.0.0.1:{free_port()}"]} if "addrs" in wrong else wrong
    message = scene.refused("RegistryCaches", registry={"redis": wrong})
    assert says in message and PASSWORD not in message


def test_an_offline_run_takes_redis_and_the_root_from_the_registrys_config_and_variables(
    registry, redis, lowtide, tmp_path
):
    images.push(registry, "app", GARBAGE)
    registry.stop()
    config = json.loads(registry.config_file.read_text())
    images.write(decoy := tmp_path / "decoy", "app", GARBAGE)
    config["storage"]["filesystem"]["rootdirectory"] = str(decoy)
    (file := tmp_path / "config.yml").write_text(json.dumps(config))
    run = ("gc", "run", "--offline", "--registry-config", file, "--delete-untagged", "--min-age=0s", "--yes")
    lowtide(*run, config=None, env={"REGISTRY_STORAGE_FILESYSTEM_ROOTDIRECTORY": registry.root}).expect(0)
    assert (registry.stored_blobs(), images.stored_blobs(decoy)) == ({}, GARBAGE.closure)
    assert_pushes_whole(registry.start(), "app:1", GARBAGE)


def test_an_offline_run_that_would_miss_a_known_redis_is_refused(registry, redis, lowtide):
    images.push(registry, "app", GARBAGE)
    registry.stop()
    run = ("gc", "run", "--offline", "--min-age=0s", "--yes")
    lowtide(*run, "--registry-config", registry.config_file, config=None).expect(0)

    refused = lowtide(*run, "--delete-untagged", "--root", registry.root, config=None).expect(2)

    assert "--registry-config" in refused.stderr and registry.stored_blobs() == GARBAGE.closure
    lowtide("uninstall", "--local", "--root", registry.root, config=None).expect(0)
    assert [path.name for path in registry.root.iterdir()] == ["docker"]


def forgets(server, password=None, **config):
    items = [Item(BLOB, "", digest, 0) for digest in GARBAGE.closure]
    for item in items:
        server.client.hset(f"blobs::{item.name}", "size", 1)
    return DescriptorCache(RedisConfig(**config), password).forget(items) == len(items) and not server.client.keys()


def test_sentinels_lead_to_the_master(tmp_path):
    with Redis(tmp_path / "main") as main:
        lines = f"sentinel monitor main 127.0.0.1 {main.port} 1", f"sentinel auth-pass main {PASSWORD}"
        with Redis(tmp_path / "sentinel", *lines, password=None, flags=["--sentinel"]) as sentinel:
            assert forgets(main, PASSWORD, addrs=[sentinel.address], masterName="main", db=main.config["db"])


def test_several_addresses_are_a_cluster(tmp_path):
    lines = "cluster-enabled yes", f"cluster-port {free_port()}", "cluster-announce-ip 127.0.0.1"
    with Redis(tmp_path / "node", *lines, password=None) as node:
        node.client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        wait_for(lambda: "'ok'" in str(node.client.execute_command("CLUSTER INFO")), "the cluster to serve")
        assert forgets(node, addrs=[node.address, f"127.0.0.1:{free_port()}"])
