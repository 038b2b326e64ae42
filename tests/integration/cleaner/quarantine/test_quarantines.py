"""What runs do with quarantines by default: hold, bring back what is needed, and free what is due."""

import shutil

import pytest

from testbed.builders import images
from testbed.builders.custom_kinds import install_crd
from testbed.builders.objects import build, pod
from testbed.faults.crashes import end_undo_window
from testbed.servers.processes import wait_for
from testbed.servers.registry import BACK_ENDS

on_each_back_end = pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)
BASE = images.layer("base")
OLD, NEW = images.multi_arch("old", base=[BASE]), images.image("new")
SIGNED = f"ci/app:{images.referrer_tag(OLD, '.sig')}"


@pytest.fixture
def collect(cluster, registry, lowtide):
    """`ci/app:old` has expired, and is signed."""
    lowtide.use_defaults()
    lowtide.config["policies"] = [{"name": "last", "repositories": ["ci/*"], "keepLast": 1}]
    images.push(registry, "ci/app:old", OLD)
    images.push(registry, SIGNED, images.image("signature"))
    images.push(registry, "ci/app:new", NEW)
    return lambda code=0, **options: lowtide("gc", "auto-cleanup", "-o", "json", **options).expect(code).json


@on_each_back_end
def test_preview_result_and_record_tell_held_from_freed(api, registry, lowtide, collect):
    images.start_upload(registry, "ci/app", b"12345")
    plan = lowtide("gc", "check", "-o", "json").expect(0).json
    assert "for undo for 3d. `lowtide purge` frees that sooner." in lowtide("gc", "check").expect(0).stdout

    found = collect()

    assert (found["freedBytes"], found["heldBytes"]) == (plan["freedBytes"], plan["heldBytes"])
    assert found["freedBytes"] <= 5 < found["heldBytes"]
    assert f"held for undo until {found['heldUntil']}; `lowtide purge` frees it now." in found["message"]
    [record] = api.list("CleanupRun")
    assert record["status"].items() >= {key: found[key] for key in ("heldBytes", "heldUntil", "message")}.items()
    assert collect()["heldBytes"] == found["heldBytes"]
    assert collect(gc={"undoWindow": "1ms"}).items() >= {"freedBytes": found["heldBytes"], "heldBytes": 0}.items()


@on_each_back_end
@pytest.mark.parametrize("name", ["mirror.invalid/cache/ci/app:old", f"other.invalid/ci/app@{OLD.digest}"])
def test_a_run_restores_what_the_cluster_needs_even_past_the_window(api, registry, lowtide, collect, name):
    held = collect()["heldBytes"]
    end_undo_window(registry)
    api.create(pod("waiting", name))

    [missing] = lowtide("verify", "-o", "json").expect(4).json["missing"]
    assert (missing["users"][0]["name"], missing["restorable"]) == ("waiting", True)
    assert "ci/app:old is in use" in lowtide("purge", "--yes").expect(3).stderr
    found = collect()

    assert [image["tag"] for image in found["restored"]] == ["old"]
    assert "Restored from quarantine, as needed: ci/app:old." in found["message"]
    assert (found["removed"], found["freedBytes"], found["heldBytes"]) == ([], 0, 0) and held
    images.assert_pulls(registry, "ci/app:old", SIGNED)


def test_a_split_name_is_restored_even_by_a_run_that_is_then_refused(api, registry, lowtide, collect):
    collect()
    api.create(build("v1", "ConfigMap", "values", "default", data={"repository": "ci/app", "tag": "old"}))
    assert "would restore from quarantine:\n  ci/app:old" in lowtide("gc", "check").expect(0).stdout
    api.create(build("lowtide.dev/v1alpha1", "ImageLifecyclePolicy", "a", "lowtide", spec={"repositories": ["a/"]}))
    assert "ci/app:old" in collect(3)["message"]
    images.assert_pulls(registry, "ci/app:old")


@on_each_back_end
def test_what_was_deleted_by_name_comes_back_only_by_restore(api, registry, lowtide, collect):
    api.create(pod("user", "registry.invalid/ci/app:old"))
    lowtide("delete", "--yes", "--force", "ci/app:old").expect(0)
    assert collect()["restored"] == []
    images.assert_gone(registry, "ci/app:old")
    lowtide("restore", f"docker://{registry.host}/ci/app:old").expect(0)
    images.assert_pulls(registry, "ci/app:old", SIGNED)


@on_each_back_end
def test_a_deleted_image_that_comes_into_use_stays_held(api, registry, lowtide, collect):
    held = lowtide("delete", "--yes", "ci/app:old", "-o", "json").expect(0).json["heldBytes"]
    end_undo_window(registry)
    api.create(pod("waiting", "registry.invalid/ci/app:old"))

    done = lowtide("gc", "auto-cleanup", "-o", "json").expect(0)

    assert (done.json["restored"], done.json["heldBytes"]) == ([], held)
    assert "`lowtide restore ci/app:old`" in done.stderr
    assert "ci/app:old was deleted by name, but is in use" in lowtide("purge", "--yes").expect(3).stderr
    assert "it is held until a run frees it: `lowtide restore " in lowtide("why", "ci/app:old").expect(0).stdout


def test_a_listed_group_that_is_not_found_is_not_an_empty_one(registry, collect, proxy):
    proxy.fail(r"/apis/networking\.k8s\.io/v1$", status=404, times=None)
    assert collect(3, kubeconfig=proxy.kubeconfig)["reason"] == "ClusterUnreadable"
    images.assert_pulls(registry, "ci/app:old")


def test_nothing_is_purged_where_there_is_no_telling(api, cluster, registry, lowtide, collect):
    held = collect()["heldBytes"]
    end_undo_window(registry)

    offline = lowtide("gc", "run", "--root", registry.root, "--offline", "--yes", "-o", "json", config=None).expect(0)
    assert offline.json["heldBytes"] == held and "A cluster uses this store" in offline.stderr

    (link := images.repository_path(registry.root, "hidden")).symlink_to("/nowhere")
    assert collect(4)["heldBytes"] == held
    link.unlink()

    install_crd(cluster, "example.com/v1", "Widget")
    assert collect()["heldBytes"] == held
    assert "widgets.example.com" in lowtide("purge", "--yes").expect(3).stderr
    assert lowtide("purge", "--yes", "--force", "-o", "json").expect(0).json["freedBytes"] == held


def test_a_needed_image_that_cannot_be_made_whole_keeps_its_quarantine(api, registry, collect):
    images.push(registry, "ci/other:v1", images.image("other", base=[BASE]))
    held = collect()["heldBytes"]
    end_undo_window(registry)
    shutil.rmtree(images.blob_path(registry.root, BASE).parent)
    api.create(pod("waiting", "registry.invalid/ci/app:old"))

    found = collect(4)

    assert found["heldBytes"] == held and "ci/app:old is in use and could not be restored" in str(found["damage"])


@on_each_back_end
def test_an_image_that_comes_into_use_is_back_while_the_run_still_settles(api, cluster, registry, lowtide, collect):
    run = lowtide.start("gc", "auto-cleanup", gc={"settle": "10m"})
    lowtide.wait_for_phase(run, "Settling")
    run.wait_until(lambda: "Waiting 10m" in run.output, "the run to settle")
    images.assert_gone(registry, "ci/app:old")

    api.create(build("v1", "ConfigMap", "values", "default", data={"image": "ci/app:old"}))

    wait_for(lambda: "Restored" in run.output, "the image to come back")
    images.assert_pulls(registry, "ci/app:old", SIGNED)
    assert run.running


@on_each_back_end
def test_uninstall_mends_an_image_before_it_purges(registry, lowtide, collect):
    collect()
    assert "lowtide purge" in lowtide("uninstall", "--local").expect(0).stdout
    end_undo_window(registry)
    with registry.writing() as root:
        images.write(root, "late:v1", images.image("late", base=[BASE]))
        shutil.rmtree(images.blob_path(root, BASE).parent)

    shown = lowtide("uninstall", "--local").expect(0).stdout

    assert "Mended late:v1" in shown and "Removed" in shown
    images.assert_pulls(registry, "late:v1")


@on_each_back_end
def test_a_tag_without_its_manifest_freezes_nothing_and_can_be_deleted(registry, lowtide, collect):
    lost = images.image("lost")
    with registry.writing() as root:
        images.write(root, "ci/app:lost", lost)
        shutil.rmtree(images.blob_path(root, lost).parent)

    assert "old" in [image["tag"] for image in collect(4)["removed"]]
    assert lost.layers[0].digest in registry.stored_blobs()

    lowtide("delete", "--yes", "ci/app:lost").expect(0)
    collect()
    assert registry.tags("ci/app") == ["new"]
    assert registry.stored_blobs().keys() == NEW.closure.keys()


@on_each_back_end
def test_a_signature_whose_subject_is_nowhere_goes(registry, lowtide, collect):
    orphan = f"ci/app:team-{images.referrer_tag(images.image('elsewhere'), '.sig')}"
    images.push(registry, orphan, images.image("orphan"))
    images.push(registry, "ci/app:new", NEW)
    lowtide.config["policies"] = [{"name": "untagged", "repositories": ["ci/*"], "deleteUntagged": True}]
    assert [image["reason"] for image in collect()["removed"]] == ["policy untagged: its subject is gone"]
    images.assert_gone(registry, orphan)
    images.assert_pulls(registry, SIGNED)
