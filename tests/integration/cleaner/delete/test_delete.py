"""`lowtide delete`, beside a real registry. The config's minAge is an hour, and every image is new."""

import signal

import pytest
import yaml

from lowtide.errors import Refused
from lowtide_cleaner.cli.invocation import Invocation
from lowtide_cleaner.cli.wiring import delete_named, preview_deletion
from lowtide_cleaner.delete.deletion import Deletion
from testbed.builders import images
from testbed.builders.objects import build, pod
from testbed.servers.cluster import NAMESPACE
from testbed.servers.product import Lowtide, config_for
from testbed.servers.registry import Registry

BASE = images.layer("base")
APP, OTHER = images.multi_arch("app", base=[BASE]), images.image("other", base=[BASE])


@pytest.fixture
def delete(cluster, registry, lowtide):
    lowtide.config["gc"]["minAge"] = "1h"
    images.push(registry, "app:v1", APP)
    images.push(registry, "app:v2", OTHER)
    return lambda *args, code=0, **options: lowtide("delete", *args, "-o", "json", **options).expect(code).json


@pytest.fixture
def invocation(cluster, registry, delete, tmp_path, monkeypatch):
    """For calls in this process, between which the test can act."""
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_for(registry)))
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig_for("lowtide-cleaner")))
    return Invocation(tmp_path / "config.yaml")


def test_only_the_named_image_goes_with_what_only_it_needs(registry, delete):
    signature = images.referrer(APP)
    attached = images.push(registry, "app", signature)
    images.push(registry, "app:alias", APP)
    # All of this is garbage to a cleanup.
    untagged = images.push(registry, "cvi/app", images.image("untagged"))
    images.push(registry, "cvi/app:unowned", images.image("unowned"))
    images.write_blob(registry.root, images.layer("orphan"))
    images.push_blob(registry, "app", images.layer("unfinished push"))
    upload = images.write_upload(registry.root, "app")
    images.age(registry.root, 7200)
    before = images.stored_blobs(registry.root)

    assert delete(f"{registry.host}/app:v1", input="y\n")["freedBytes"] == 0
    images.assert_gone(registry, "app:v1")
    images.assert_pulls(registry, "app:alias", attached)

    planned, done = delete(f"app@{APP.digest}", "--dry-run"), delete(f"app@{APP.digest}", "--yes")
    gone = {digest: size for digest, size in (APP.closure | signature.closure).items() if digest != BASE.digest}
    assert images.stored_blobs(registry.root) == {digest: before[digest] for digest in before.keys() - gone.keys()}
    assert planned["reclaimableBytes"] == done["freedBytes"] == sum(gone.values())
    images.assert_gone(registry, "app:alias", attached)
    images.assert_pulls(registry, "app:v2", "cvi/app:unowned", untagged, fast=True)
    assert upload.exists()


def test_what_cannot_go_is_refused_with_its_cause_and_changes_nothing(cluster, registry, invocation, delete):
    cluster.api.create(pod("web", f"{registry.host}/app@{OTHER.digest}"))
    attached = images.push(registry, "app", images.referrer(APP))
    before = images.snapshot(registry.root, times=True)

    for name, reason, text in [
        ("app:v2", "ImageInUse", "Pod default/web (spec.containers[0].image)"),
        (f"app@{APP.children[0].digest}", "ImageNeeded", f"part of app@{APP.digest}"),
        (attached, "ImageNeeded", f"attached to app@{APP.digest}"),
        ("app:v3", "ImageNotFound", "app:v3"),
        ("team/app:v2", "ImageNotFound", "team/app:v2"),
        (f"app:v2@{APP.digest}", "ImageNotFound", "app:v2"),
    ]:
        with pytest.raises(Refused) as refusal:
            preview_deletion(invocation, Deletion([name]))
        assert (refusal.value.reason, text in str(refusal.value)) == (reason, True)
    assert delete("app:v1", "app:v2", "--yes", code=3)["reason"] == "ImageInUse"
    assert delete("app:v1", input="n\n", code=3)["reason"] == "NotConfirmed"
    assert "REPO:TAG" in delete("app", code=2)["message"]

    assert images.snapshot(registry.root, times=True) == before
    assert cluster.api.list("CleanupRun") == []


def test_force_removes_an_image_in_use_and_undo_brings_it_back(cluster, registry, lowtide, delete):
    cluster.api.create(pod("web", f"{registry.host}/app:v1"))

    done = delete("app:v1", "--force", "--yes", gc={"undoWindow": "1h"})

    assert (done["freedBytes"], done["heldBytes"]) == (0, sum(APP.closure.values()) - BASE.size)
    images.assert_gone(registry, "app:v1")
    lowtide("restore", "app:v1").expect(0)
    images.assert_pulls(registry, "app:v1", "app:v2")


def test_a_policy_neither_protects_nor_adds_an_image_and_is_left_alone(cluster, registry, delete):
    spec = {"repositories": ["app"], "ttl": "1s", "keepTags": ["v1"]}
    policy = cluster.api.create(build("lowtide.dev/v1alpha1", "ImageLifecyclePolicy", "short", NAMESPACE, spec=spec))
    images.age(registry.root, 7200)

    delete("app:v1", "--yes")

    assert registry.tags("app") == ["v2"]
    assert cluster.api.list("ImageLifecyclePolicy") == [policy]


def test_no_more_goes_than_was_shown(registry, invocation):
    deletion = Deletion(["app:v1"])
    deletion.shown = set(preview_deletion(invocation, deletion).plan.items)
    images.push(registry, "app:v1", images.image("newer"))

    assert delete_named(invocation, deletion).reason == "ImageChanged"
    images.assert_pulls(registry, "app:v1", f"app@{APP.digest}", fast=True)


def test_skipping_passes_over_what_is_missing_or_in_use_or_needed_by_that(cluster, registry, invocation):
    cluster.api.create(pod("web", f"{registry.host}/app:v1"))

    names = ["gone:v1", f"app@{APP.children[0].digest}", "app:v1", "app:v2"]
    outcome = delete_named(invocation, Deletion(names, skip=True))

    assert (outcome.error, [image.name for image in outcome.removed]) == (None, ["app:v2"])
    images.assert_pulls(registry, "app:v1", fast=True)


def test_pushes_under_way_and_a_pod_that_comes_meanwhile_keep_what_they_need(cluster, registry, lowtide, delete):
    reused = APP.children[0].layers[-1]
    building = images.image("building", base=[reused])
    images.age(registry.root, 60)
    for blob in building.blobs:
        images.write_blob(registry.root, blob, "app")

    run = lowtide.start("delete", "app:v1", "app:v2", "--yes", gc={"settle": "2s"})
    lowtide.wait_for_phase(run, "Settling")
    run.signal(signal.SIGSTOP)
    images.put_manifest(registry, "app:v3", building)
    cluster.api.create(pod("late", f"{registry.host}/app:v2"))
    run.signal(signal.SIGCONT)

    assert "stays: app:v2" in run.result().expect(1).stderr
    images.assert_gone(registry, "app:v1")
    images.assert_pulls(registry, "app:v2", "app:v3", fast=True)


def test_on_s3_a_new_image_goes(cluster, bucket, tmp_path):
    with Registry(tmp_path / "s3", bucket=bucket) as registry, Lowtide(tmp_path / "cli", registry, cluster) as lowtide:
        images.push(registry, "app:v2", OTHER)
        images.push(registry, "app:v1", APP)

        done = lowtide("delete", "app:v1", "-o", "json", input="y\n", gc={"minAge": "1h"}).expect(0).json

        assert done["freedBytes"] == sum(APP.closure.values()) - BASE.size
        images.assert_gone(registry, "app:v1", f"app@{APP.digest}")
        images.assert_pulls(registry, "app:v2")
