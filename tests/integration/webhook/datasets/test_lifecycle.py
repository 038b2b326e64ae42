"""Datasets from their creation to the run that frees them, with the real controller, Jobs and cleaner."""

import json
import os
import re
import shutil
import time

import pytest
import urllib3

from testbed import PROJECT
from testbed.builders import images, objects
from testbed.builders.custom_kinds import install_crd
from testbed.builders.datasets import data_policy, dataset, file_source, image_source, problem, secret, source_status
from testbed.servers.processes import run, wait_for
from testbed.servers.product import Webhook
from testbed.servers.registry import BACK_ENDS, PASSWORD
from testbed.servers.tools import tool

ONE, TWO = images.multi_arch("one"), images.image("two")
WEB, MODEL = "datasets/ml/web:1", "datasets/ml/model:latest"


def reasons(api):
    return {event["reason"] for event in api.list("Event", "lowtide")}


def ask_for_refresh(api, obj, value="now"):
    api.patch(obj, {"metadata": {"annotations": {"lowtide.dev/refresh": value}}})


def clean(lowtide):
    return lowtide("gc", "auto-cleanup", "-o", "json").expect(0).json


def delete(api, obj):
    api.delete(obj)
    wait_for(lambda: not api.find(obj), "the finalizer to go", 90)


@pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)
def test_runs_keep_what_a_dataset_has_and_free_what_it_lets_go(
    cluster, api, registry, upstream, files, lowtide, start_controller, wait
):
    images.push(upstream, "web:1", ONE)
    images.push(upstream, f"web:{images.referrer_tag(ONE, '.sig')}", images.image("signature"))
    foreign = [images.push(registry, f"datasets/{name}:v1", images.image(name)) for name in ("mine/set", "ml/web")]
    theirs = registry.stored_blobs()
    start_controller()
    sources = [image_source("web", upstream, "web:1"), file_source("model", files.serve("/m.bin", b"model"), b"model")]
    stored = wait(obj := api.create(dataset("ml", *sources)))

    entry = source_status(stored, "web")
    assert (entry["image"], entry["digest"], entry["state"]) == (f"{registry.host}/{WEB}", ONE.digest, "Ready")
    assert re.search(r"ml +Ready +Ready +2/2 +\d", cluster.kubectl("get", "datasets", "-A").stdout)
    assert clean(lowtide)["removed"] == []
    assert "used by Dataset lowtide/ml (status.sources[0].image)" in lowtide("why", WEB).expect(0).stdout
    assert lowtide("verify").expect(0) and lowtide("delete", WEB, "--yes").expect(3)

    # The tag moves, and the old version goes with its signature.
    images.push(upstream, "web:1", TWO)
    ask_for_refresh(api, obj)
    wait(obj, condition=lambda found: source_status(found, "web")["digest"] == TWO.digest)
    clean(lowtide)
    images.assert_gone(registry, f"datasets/ml/web@{ONE.digest}", f"datasets/ml/web:{images.referrer_tag(ONE, '.sig')}")
    images.assert_pulls(registry, WEB, MODEL, fast=True)

    wait(api.patch(obj, {"spec": {"sources": sources[:1]}}))
    assert "its owner no longer needs it (Dataset lowtide/ml)" in lowtide("why", MODEL).expect(0).stdout
    user = api.create(objects.deployment("web", f"{registry.host}/{WEB}"))
    delete(api, obj)
    clean(lowtide)
    images.assert_gone(registry, MODEL)
    images.assert_pulls(registry, WEB, fast=True)

    api.delete(user)
    clean(lowtide)
    assert registry.stored_blobs() == theirs
    images.assert_pulls(registry, *foreign, fast=True)
    assert not api.list("Job") and not api.list("Pod")
    assert {"Copied", "Ready"} <= reasons(api)


def test_a_half_restored_cluster_costs_a_dataset_nothing(api, registry, upstream, lowtide, start_controller, wait):
    images.push(upstream, "web:1", ONE)
    controller, wanted = start_controller(), dataset("ml", image_source("web", upstream, "web:1"))
    # It was deleted once, and then made again.
    delete(api, wait(api.create(wanted)))
    wait(api.create(wanted))
    controller.process.kill()
    api.delete(api.patch(wanted, {"metadata": {"finalizers": None}}))
    assert clean(lowtide)["removed"] == []
    # A backup brings it back without its status. Another install's namesake has no say here.
    api.create(wanted)
    api.create(wanted.with_(metadata={"namespace": "other"}, status={"purged": True, "observedGeneration": 1}))
    assert clean(lowtide)["removed"] == []
    images.assert_pulls(registry, WEB, fast=True)


def test_only_the_tags_that_a_dataset_wrote_go(api, registry, upstream, lowtide, start_controller, wait):
    for tag in "1", "2":
        images.push(upstream, f"web:{tag}", images.image(tag))
    images.push(registry, "datasets/typo/web:v1", images.image("mine"))
    start_controller()
    typo = wait(api.create(dataset("typo", image_source("web", upstream, "web:v2"))), "Failed")
    obj = wait(api.create(dataset("ml", image_source("web", upstream, "web:1"))))
    # A source that fails holds nothing back in the others' repositories.
    sources = [image_source("web", upstream, "web:2"), image_source("dead", upstream, "dead:1")]
    api.patch(obj, {"spec": {"sources": sources}})
    wait(obj, "Failed", lambda found: source_status(found, "web")["image"].endswith(":2"))
    images.push(registry, "datasets/ml/web:mine", mine := images.image("mine too"))
    # I sign my image, and the Dataset's old version, whose signature goes with it.
    signed, of_old = (images.referrer_tag(subject, ".sig") for subject in (mine, images.image("1")))
    for tag in signed, of_old:
        images.push(registry, f"datasets/ml/web:{tag}", images.image(tag))
    delete(api, typo)

    clean(lowtide)

    assert registry.tags("datasets/ml/web") == ["2", "mine", signed]
    images.assert_pulls(registry, "datasets/typo/web:v1", fast=True)


def test_a_users_tag_on_a_copy_stays_though_a_source_has_had_or_asked_for_its_name(
    api, registry, upstream, lowtide, start_controller, wait
):
    images.push(upstream, "web:1", ONE)
    images.push(upstream, "web:2", TWO)
    start_controller()
    obj = wait(api.create(dataset("ml", image_source("web", upstream, "web:1"))))
    images.push(registry, "datasets/ml/web:stable", ONE)
    api.patch(obj, {"spec": {"sources": [image_source("web", upstream, "web:stable")]}})
    assert source_status(wait(obj, "Degraded"), "web")["image"].endswith(WEB)
    api.patch(obj, {"spec": {"sources": [image_source("web", upstream, "web:2")]}})
    wait(obj, condition=lambda found: source_status(found, "web")["digest"] == TWO.digest)
    images.push(registry, WEB, TWO)

    delete(api, obj)
    clean(lowtide)

    assert registry.tags("datasets/ml/web") == ["1", "stable"]
    images.assert_pulls(registry, WEB, "datasets/ml/web:stable", fast=True)


def test_a_users_own_images_in_a_sources_repository_stay(api, registry, upstream, lowtide, start_controller, wait):
    images.push(upstream, "web:1", ONE)
    by_digest, overwritten, later = images.multi_arch("by digest"), images.image("overwritten"), images.image("later")
    mine = [images.push(registry, "datasets/ml/web", by_digest), f"datasets/ml/web@{overwritten.digest}"]
    images.push(registry, WEB, overwritten)
    # Of an image in another registry.
    mine += [images.push(registry, f"datasets/ml/web:{images.referrer_tag(TWO, '.sig')}", images.image("signature"))]
    theirs = registry.stored_blobs()
    start_controller()
    obj = wait(api.create(dataset("ml", image_source("web", upstream, "web:1"))))
    assert clean(lowtide)["removed"] == []

    delete(api, obj)
    assert [image["digest"] for image in clean(lowtide)["removed"]] == [ONE.digest]
    assert registry.stored_blobs() == theirs
    # The tag is still on the list of those that were let go.
    images.push(registry, WEB, later)
    assert clean(lowtide)["removed"] == []
    images.assert_pulls(registry, *mine, WEB, fast=True)
    assert "no Dataset copied it" in lowtide("why", WEB).expect(0).stdout

    # A policy decides on them as in any repository, and the brake counts them.
    spec = {"repositories": ["datasets/**"], "keepLast": 1, "deleteUntagged": True}
    policy = api.create(objects.build("lowtide.dev/v1alpha1", "ImageLifecyclePolicy", "all", "lowtide", spec=spec))
    images.push(registry, "datasets/ml/web:newest", images.image("newest"))
    clean(lowtide)
    assert registry.tags("datasets/ml/web") == ["newest"]
    images.assert_gone(registry, *mine)
    api.patch(policy, {"spec": {"keepLast": None, "ttl": "1s"}})
    images.age(registry.root, 60)
    assert lowtide("gc", "auto-cleanup", "-o", "json").expect(3).json["reason"] == "TooManyDeletions"


def test_a_copied_signature_that_outlasts_its_image_goes_later(
    api, registry, upstream, lowtide, start_controller, wait
):
    images.push(upstream, "web:1", ONE)
    images.push(upstream, f"web:{(signed := images.referrer_tag(ONE, '.sig'))}", images.image("signature"))
    start_controller()
    delete(api, wait(api.create(dataset("ml", image_source("web", upstream, "web:1")))))
    # Within gc.minAge, as if it had come a while after the image.
    os.utime(link := images.tag_link(registry.root, "datasets/ml/web", signed), (time.time() + 3600,) * 2)
    clean(lowtide)
    assert registry.tags("datasets/ml/web") == [signed]
    os.utime(link, (0, 0))
    clean(lowtide)
    assert not registry.stored_blobs()


def test_what_was_attached_here_and_upstream_goes_with_the_image(
    api, registry, upstream, lowtide, start_controller, wait
):
    first, mine, second = (images.referrer(ONE, seed) for seed in ("first", "mine", "second"))
    listed, signed = images.referrer_tag(ONE), images.referrer_tag(ONE, ".sig")
    images.push(upstream, "web:1", ONE)
    images.push(upstream, f"web:{listed}", images.index(first))
    images.push(upstream, f"web:{signed}", images.image("signature"))
    start_controller()
    obj = wait(api.create(dataset("ml", image_source("web", upstream, "web:1"))))
    images.push(registry, f"datasets/ml/web:{listed}", images.index(first, mine))
    images.push(registry, f"datasets/ml/web:{signed}", images.image("my signature"))
    images.push(upstream, f"web:{listed}", images.index(first, second))
    ask_for_refresh(api, obj)

    delete(api, wait(obj, condition=lambda found: found["status"]["size"] != obj["status"]["size"]))
    clean(lowtide)

    assert not registry.stored_blobs()


def test_what_refreshes_replace_goes_and_every_view_counts_only_images(
    api, registry, upstream, lowtide, start_controller, wait
):
    lowtide.config["gc"]["undoWindow"] = "1h"
    images.push(upstream, "web:1", ONE)
    images.push(upstream, signed := f"web:{images.referrer_tag(ONE, '.sig')}", first := images.image("signature"))
    start_controller()
    obj = wait(api.create(dataset("ml", image_source("web", upstream, "web:1"))))
    images.push(upstream, signed, images.image("signed again", size=1000))
    ask_for_refresh(api, obj)
    wait(obj, condition=lambda found: found["status"]["size"] != obj["status"]["size"])

    assert len(lowtide("ls", "-o", "json").expect(0).json["images"]) == 3
    assert lowtide("du", "-o", "json").expect(0).json["totals"]["looseBytes"] == 0
    assert lowtide("gc", "check", "-o", "json").expect(0).json["leftovers"] == []
    assert [image["digest"] for image in clean(lowtide)["removed"]] == [first.digest]

    delete(api, obj)
    assert f"{WEB} goes" in lowtide("why", WEB, "--registry-url", registry.url).expect(0).stdout
    assert len(clean(lowtide)["removed"]) == 2
    # A restored image is still the Dataset's.
    lowtide("restore", WEB).expect(0)
    upstream.stop()
    wait(api.create(dataset("ml", image_source("web", upstream, "web:1"))), "Degraded")
    images.assert_pulls(registry, WEB, fast=True)


def test_a_copy_goes_by_the_room_that_the_last_run_found(api, files, lowtide, start_controller, wait):
    clean(lowtide)
    status = {"storage": {"availableBytes": 2000}, "completionTime": "2020-01-01T00:00:00Z"}
    api.patch(api.list("CleanupRun")[0], {"status": status}, subresource="status")
    start_controller()
    one, two = (
        dataset(name, file_source("f", files.serve(f"/{name}", name.encode() * 400))) for name in ("one", "two")
    )
    wait(api.create(one))
    assert "needs 1.2 KiB, and the registry's volume has 600 B to spare" in problem(wait(api.create(two), "Failed"))
    clean(lowtide)
    wait(two)


def test_a_kind_that_cannot_be_read_may_use_what_was_let_go(cluster, api, upstream, lowtide, start_controller, wait):
    images.push(upstream, "web:1", ONE)
    start_controller()
    delete(api, wait(api.create(dataset("ml", image_source("web", upstream, "web:1")))))
    install_crd(cluster, "serving.example.com/v1", "Model")
    assert lowtide("gc", "auto-cleanup", "-o", "json").expect(3).json["reason"] == "ClusterUnreadable"


def test_a_policy_refreshes_and_verifies_and_a_failure_leaves_the_last_version(
    api, registry, upstream, lowtide, start_controller, wait
):
    images.push(upstream, "web:1", ONE)
    controller = start_controller()
    policies = [api.create(data_policy("hot", {"tier": "hot"}, 10, refresh="1s")), api.create(data_policy("all", {}))]
    obj = api.create(dataset("ml", image_source("web", upstream, "web:1"), verify="2s").labelled({"tier": "hot"}))
    lifecycle = wait(obj)["status"]["lifecycle"]
    assert lifecycle.items() >= {"policy": "hot", "refresh": "1s", "verify": "2s", "ttl": "never"}.items()
    for policy, governed in zip(policies, (1, 0), strict=True):
        wanted = {"observedGeneration": 1, "state": "Active", "matched": 1, "governed": governed}
        api.wait(policy, lambda found, wanted=wanted: found.get("status") == wanted, "its counts")

    images.push(upstream, "web:1", TWO)
    wait(obj, condition=lambda found: source_status(found, "web")["digest"] == TWO.digest)
    upstream.stop()
    stored = wait(obj, "Degraded", lambda found: source_status(found, "web")["failures"] >= 2)
    assert objects.is_ready(stored) and source_status(stored, "web")["state"] == "Stale"
    assert "Cannot reach" in problem(stored) and "Cannot reach" in lowtide("status").expect(0).stdout
    images.assert_pulls(registry, WEB, fast=True)
    page = urllib3.request("GET", controller.metrics_url, timeout=10).data.decode()
    assert "lowtide_datasets_failing 1.0" in page and 'lowtide_datasets{phase="Degraded"} 1.0' in page
    run(tool("promtool"), "check", "metrics", input=page)
    documented, rules = (
        (PROJECT / name).read_text() for name in ("docs/monitoring.md", "manifests/monitoring/rules.yaml")
    )
    assert [name for name in re.findall(r"# TYPE (lowtide_\w+)", page) if name not in documented] == []
    assert [name for name in re.findall(r"lowtide_datasets\w*", rules) if name not in page] == []

    api.delete(policies[0])
    shutil.rmtree(images.blob_path(registry.root, TWO.layers[0]).parent)
    assert not objects.is_ready(wait(obj, "Failed"))
    upstream.start()
    wait(obj)
    images.assert_pulls(registry, WEB, fast=True)
    wait_for(lambda: {"Failing", "Repaired"} <= reasons(api), "the Events")


def test_a_config_map_that_only_has_the_records_name_keeps_what_it_names(
    api, registry, upstream, lowtide, start_controller, wait
):
    images.push(upstream, "web:1", ONE)
    start_controller()
    wait(api.create(dataset("ml", image_source("web", upstream, "web:1"))))
    meta = {"name": "lowtide-datasets", "namespace": "default"}
    api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {"image": f"registry.test/{WEB}"}})
    api.delete("Dataset", "ml", "lowtide")
    wait_for(lambda: not api.find("Dataset", "ml", "lowtide"), "the Dataset is gone")
    clean(lowtide)
    images.assert_pulls(registry, WEB, fast=True)
    api.delete("ConfigMap", "lowtide-datasets", "default")
    clean(lowtide)
    images.assert_gone(registry, WEB)


def test_a_ttl_ends_in_purge_or_retain_and_raising_it_undoes_the_run(
    api, registry, upstream, lowtide, start_controller, wait
):
    lowtide.config["gc"]["undoWindow"] = "1h"
    start_controller()
    found = {}
    for action in "Purge", "Retain":
        # As a name from Docker Hub would, this one also fits its own copy.
        images.push(upstream, f"{action.lower()}:1", images.image(action))
        source = image_source(action.lower(), upstream, f"{action.lower()}:1")
        found[action] = wait(api.create(dataset(action.lower(), source, expireAction=action)))
        api.patch(found[action], {"spec": {"lifecycle": {"ttl": "1s"}}})
        assert objects.is_ready(wait(found[action], "Expired")) == (action == "Retain")
    assert len(clean(lowtide)["removed"]) == 1
    images.assert_gone(registry, "datasets/purge/purge:1")

    upstream.stop()
    wait(api.patch(found["Purge"], {"spec": {"lifecycle": {"ttl": "1d"}}}), "Failed")
    clean(lowtide)
    wait(found["Purge"], "Degraded", lambda obj: source_status(obj, "purge")["state"] == "Stale")
    images.assert_pulls(registry, "datasets/purge/purge:1", "datasets/retain/retain:1", fast=True)


@pytest.mark.parametrize("upstream", [{"auth": True}], indirect=True)
def test_only_a_secret_with_the_label_is_used_and_its_password_shows_nowhere(
    api, upstream, jobs, start_controller, wait
):
    images.push(upstream, "web:1", ONE)
    login = api.create(secret("pull", allowed=False, username="tester", password="wrong-password"))
    controller = start_controller()
    obj = api.create(dataset("ml", image_source("web", upstream, "web:1", "pull")))
    assert "label secret pull lowtide.dev/dataset-source=true" in problem(wait(obj, "Failed")) and not jobs.jobs

    api.patch(login, {"metadata": secret("pull")["metadata"]})
    failed = wait(obj, "Failed", lambda found: "answered 401" in problem(found))
    api.patch(login, {"data": secret("pull", password=PASSWORD)["data"]})
    shown = json.dumps([failed, wait(obj), api.list("Event")]) + jobs.output + controller.output
    assert "wrong-password" not in shown and PASSWORD not in shown


@pytest.mark.parametrize("with_webhook", [True, False], ids=["webhook", "no-webhook"])
def test_a_run_waits_for_a_copy_and_postpones_the_next(
    request, cluster, api, upstream, lowtide, config, jobs, start_controller, wait, tmp_path, with_webhook
):
    images.push(upstream, "web:1", ONE)
    images.push_blob(request.getfixturevalue("registry"), "garbage", images.layer("garbage"))
    if with_webhook:
        request.addfinalizer(Webhook(cluster, tmp_path / "webhook", **config).__enter__().kill)
        path = api.collection("DataLifecyclePolicy", "lowtide") + "?dryRun=All"
        assert "older ones do now" in api.request("POST", path, data_policy("all", {}, ttl="1h")).headers["Warning"]
    start_controller()
    jobs.held = {"copy"}
    early = wait(api.create(dataset("early", source := image_source("web", upstream, "web:1"))), "Provisioning")
    wait_for(lambda: api.list("Pod"), "its Pod")
    cleaner = lowtide.start("gc", "auto-cleanup")
    cleaner.wait_until(lambda: "Waiting for Pod lowtide/lowtide-copy-early" in cleaner.output, "the run waits")

    late = wait(api.create(dataset("late", source)), "Pending", objects.is_postponed)
    assert objects.is_annotated(late) == with_webhook and len(api.list("Job")) == 1
    assert "Dataset" in lowtide("status").expect(0).stdout.partition("POSTPONED")[2]
    jobs.held = set()
    cleaner.result().expect(0)
    for obj in early, late:
        wait(obj, condition=lambda found: objects.is_ready(found) and not objects.is_annotated(found))
