"""Runs on a real S3 server behind a real registry."""

import time

import pytest

from lowtide_cleaner.cluster.barrier.rollout import POLL_SECONDS
from testbed.builders import images
from testbed.builders.objects import pod
from testbed.servers.cluster import NAMESPACE
from testbed.servers.processes import wait_for
from testbed.stand_ins.deployment import RegistryDeployment

KEPT, GARBAGE = images.multi_arch("kept"), images.multi_arch("garbage")


@pytest.fixture
def filled(cluster, registry):
    images.push(registry, "cvi/app:kept", KEPT)
    images.push(registry, "cvi/app:old", GARBAGE)
    images.push(registry, "cvi/gone:1", GARBAGE)
    images.start_upload(registry, "cvi/app", b"12345")
    cluster.api.create(pod("user", "dvcr.invalid/cvi/app:kept"))


def assert_only_the_kept_image_is_left(registry, bucket):
    assert bucket.stored_blobs() == KEPT.closure
    assert (registry.catalog(), registry.tags("cvi/app")) == (["cvi/app"], ["kept"])
    assert not [key for key in bucket.snapshot() if "_uploads" in key or GARBAGE.digest[7:] in key or "/runs/" in key]
    assert bucket.multipart_uploads() == []
    images.assert_pulls(registry, "cvi/app:kept")


@pytest.mark.parametrize("mode", ["Online", "ReadOnly"])
def test_a_run_frees_what_check_predicted(cluster, registry, bucket, lowtide, filled, mode):
    lowtide.config["gc"]["mode"], lowtide.config["registry"]["workload"] = mode, "deployment/registry"
    before = bucket.snapshot()
    predicted = lowtide("gc", "check", "-o", "json").expect(0).json["reclaimableBytes"]
    assert bucket.snapshot() == before

    with RegistryDeployment(cluster, registry):
        result = lowtide("gc", "auto-cleanup", "-o", "json").expect(0).json

    assert predicted == result["freedBytes"] >= sum(GARBAGE.closure.values())
    assert_only_the_kept_image_is_left(registry, bucket)
    assert lowtide("gc", "check", "-o", "json").expect(0).json["leftovers"] == []
    images.push(registry, "cvi/gone:1", GARBAGE)
    images.assert_pulls(registry, "cvi/gone:1")


def test_undo_brings_an_image_back_and_purge_frees_the_rest(registry, bucket, lowtide, filled):
    result = lowtide("gc", "auto-cleanup", "-o", "json", gc={"undoWindow": "1h"}).expect(0).json
    assert result["heldBytes"] >= sum(GARBAGE.closure.values())
    assert registry.catalog() == ["cvi/app"]
    lowtide("restore", "cvi/gone:1").expect(0)
    lowtide("purge", "--yes").expect(0)
    images.assert_pulls(registry, "cvi/gone:1", "cvi/app:kept")
    lowtide("verify", "--deep").expect(0)
    lowtide("uninstall", "--local").expect(0)
    assert bucket.snapshot("lowtide/") == {}


def test_a_switch_that_is_reverted_during_the_purge_stops_it(cluster, registry, bucket, lowtide, s3_proxy, filled):
    lowtide.config["gc"]["mode"], lowtide.config["registry"]["workload"] = "ReadOnly", "deployment/registry"
    through_the_proxy = {"storage": {"s3": {"regionendpoint": s3_proxy.url}}}

    def revert_and_push(request, forward):
        if b"/current/link" in request.body:
            answer, trusted_until = forward(), time.monotonic() + POLL_SECONDS
            cluster.api.patch(workload.get(), {"spec": {"template": original}})
            wait_for(
                lambda: [p["metadata"]["name"] for p in cluster.api.list("Pod", NAMESPACE)] == ["registry-2"], "a Pod"
            )
            images.push(registry, "cvi/gone:1", GARBAGE)
            wait_for(lambda: time.monotonic() > trusted_until, "as long as a real Pod takes at the least")
            return answer
        return None

    s3_proxy.on(r"^POST .*\?delete", revert_and_push)
    with RegistryDeployment(cluster, registry) as workload:
        original = workload.get()["spec"]["template"]
        assert "read-only switch" in lowtide("gc", "auto-cleanup", registry=through_the_proxy).expect(1).stderr
        images.assert_pulls(registry, "cvi/gone:1", "cvi/app:kept")
        lowtide("gc", "auto-cleanup", gc={"minAge": "1h"}).expect(0)
    images.assert_pulls(registry, "cvi/gone:1", "cvi/app:kept")
    assert bucket.snapshot("lowtide/runs/") == {}
