"""`lowtide restore` and `lowtide purge`, beside a real registry."""

import errno
import os
import shutil
import time

import pytest

from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.planning.rules import manage_nothing
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.quarantine.quarantines import Quarantines
from lowtide_cleaner.storage import Capacity
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from lowtide_cleaner.storage.filesystem.quarantine import RenameQuarantine
from testbed.builders import images
from testbed.builders.objects import pod
from testbed.faults.crashes import end_undo_window
from testbed.servers.processes import wait_for
from testbed.servers.registry import BACK_ENDS
from testbed.stand_ins import ports

APP, OTHER = "cvi/app:v1", "cvi/other:v1"
ABSENT = {"apiVersion": "example.com/v1", "kind": "Absent", "plural": "absents"}
BASE = images.layer("base")
INDEX = images.multi_arch("app", base=[BASE])
SIGNATURE, ATTACHED = images.image("signature"), images.referrer(INDEX)
SIGNED = f"cvi/app:{images.referrer_tag(INDEX, '.sig')}"
WITH_REFERRERS = APP, SIGNED, f"cvi/app@{ATTACHED.digest}"


@pytest.fixture
def collect(cluster, registry, lowtide):
    def collect(min_age="0s"):
        flags = "--max-delete-percent", "100", "--allow-no-repositories", "-o", "json"
        return lowtide("gc", "auto-cleanup", *flags, gc={"undoWindow": "1h", "minAge": min_age}).expect(0).json

    images.push(registry, "kept:v1", images.image("kept"))
    return collect


@pytest.fixture
def local(registry, lowtide):
    return lambda *args, code=0: lowtide(*args, "--root", registry.root, "-o", "json", config=None).expect(code).json


@pytest.fixture
def runs(cluster, registry, collect):
    """The first holds APP with its referrers. The second holds OTHER, and the layer that the two share."""
    for name, manifest in {APP: INDEX, SIGNED: SIGNATURE, "cvi/app": ATTACHED}.items():
        images.push(registry, name, manifest)
    images.push(registry, OTHER, images.image("other", base=[BASE]))
    images.age(registry.root, 7200)
    cluster.api.create(pod("user", f"{registry.host}/{OTHER}"))
    first = collect()
    cluster.api.delete("Pod", "user")
    second = collect()
    assert (second["freedBytes"], registry.catalog()) == (0, ["kept"])
    return first["run"], second["run"]


def test_an_image_comes_back_whole_from_two_runs_and_counts_as_used(registry, lowtide, local, collect, runs):
    listed = local("restore", "--list")["images"]
    assert [(each["run"], each["repository"], each["whole"]) for each in listed] == [
        (runs[1], "cvi/other", True),
        (runs[0], "cvi/app", True),
    ]
    assert APP in lowtide("restore", "--list").expect(0).stdout
    assert "a policy removes them again" in lowtide("restore", runs[0]).expect(0).stdout
    images.assert_gone(registry, OTHER)
    assert collect(min_age="1h")["removed"] == []
    held = local("restore", "--list")["heldBytes"]
    assert local("purge", "--yes")["freedBytes"] == held > 0
    assert not list(registry.root.glob("lowtide/runs/*"))
    images.assert_pulls(registry, *WITH_REFERRERS)


def test_a_newer_tag_stays_and_the_old_image_returns_by_digest(registry, local, runs):
    newer = images.image("newer")
    images.push(registry, APP, newer)
    [image] = local("restore", APP)["restored"]
    assert (image["digest"], image["superseded"]) == (INDEX.digest, True)
    assert images.tag_link(registry.root, "cvi/app", "v1").read_text() == newer.digest
    images.assert_pulls(registry, APP, f"cvi/app@{INDEX.digest}")


def test_a_signature_whose_tag_is_taken_is_named_with_its_digest(registry, lowtide, runs):
    images.push(registry, APP, INDEX)
    images.push(registry, SIGNED, newer := images.image("signed anew"))
    shown = lowtide("restore", APP).expect(0).stdout
    assert f"{SIGNED} has been written anew" in shown and f"back as cvi/app@{SIGNATURE.digest}" in shown
    assert "Restored 1 image " in shown
    assert images.tag_link(registry.root, *SIGNED.split(":")).read_text() == newer.digest
    images.assert_pulls(registry, f"cvi/app@{SIGNATURE.digest}")


def test_a_restore_of_nothing_says_why(registry, lowtide, collect):
    images.push_blob(registry, "garbage", images.layer("garbage"))
    for name in collect()["run"], "kept:v1":
        assert "Restored 0 images (0 B). No held image matches" in lowtide("restore", name).expect(0).stdout


def test_refusals_change_nothing(registry, local, runs):
    before = images.snapshot(registry.root / "docker"), images.snapshot(registry.root / "lowtide/runs")
    assert local("purge", runs[1], "--yes", code=3)["reason"] == "QuarantineNeeded"
    assert local("purge", code=3)["reason"] == "NotConfirmed"
    for args in ("restore", "cvi/absent"), ("restore", "host:5000/cvi/App"), ("purge", "../..", "--yes"):
        local(*args, code=2)
    with FilesystemStorage(registry.root).lock("another"):
        assert local("restore", APP, code=3)["reason"] == "StorageLocked"
    assert (images.snapshot(registry.root / "docker"), images.snapshot(registry.root / "lowtide/runs")) == before

    shutil.rmtree(registry.root / "lowtide/runs" / runs[1])
    assert BASE.digest in local("restore", "cvi/app", code=3)["message"]
    assert images.snapshot(registry.root / "docker") == before[0]


def test_an_uncommitted_run_is_never_purged(registry, local, runs):
    (registry.root / "lowtide/runs" / runs[1] / "commit.json").unlink()
    assert local("purge", runs[1], "--yes", code=3)["reason"] == "RunUnfinished"
    assert local("purge", "--yes").items() >= {"runs": [runs[0]], "interrupted": [runs[1]]}.items()
    assert local("restore", runs[1])["rolledBack"] == [runs[1]]
    images.assert_pulls(registry, OTHER)


def test_a_restore_that_is_cut_off_anywhere_shows_no_broken_tag_and_can_be_repeated(registry, runs, monkeypatch):
    move_out, left = RenameQuarantine.move_out, 0

    def move_one(self, items, guard, as_new):
        nonlocal left
        for number, item in items.items():
            if not left:
                raise KeyboardInterrupt
            left -= 1
            move_out(self, {number: item}, guard, as_new)

    monkeypatch.setattr(RenameQuarantine, "move_out", move_one)
    storage = FilesystemStorage(registry.root)
    cuts = 0
    while True:
        left = 1
        try:
            with storage.lock("test") as guard:
                Quarantines(storage, Outcome(), guard).restore([APP])
            break
        except KeyboardInterrupt:
            cuts += 1
            tags = [name for name in (APP, SIGNED) if images.tag_link(registry.root, *images.split(name)).exists()]
            images.assert_pulls(registry, *tags, fast=True)
    assert cuts > len(INDEX.closure)
    assert not next(journal for journal in Journal.find_all(storage) if journal.run == runs[0]).held()
    images.assert_pulls(registry, *WITH_REFERRERS)


def test_verify_points_to_the_quarantine(cluster, registry, lowtide, runs):
    cluster.api.create(pod("late", f"dvcr.invalid/{APP}"))
    shown = lowtide("verify").expect(4).stdout
    assert "Pod default/late" in shown
    assert f"lowtide restore {APP}" in shown
    lowtide("restore", f"cvi/app@{INDEX.digest}").expect(0)
    lowtide("verify", "--deep").expect(0)


def test_a_broken_image_keeps_and_regains_its_held_layer(registry, local, runs):
    images.write(registry.root, "late:v1", images.image("late", base=[BASE]))
    shutil.rmtree(images.blob_path(registry.root, BASE).parent)
    assert local("verify", code=4)["broken"][0]["restorable"]
    assert "lowtide restore late:v1" in local("purge", "--yes", code=3)["message"]
    assert [len(local("restore", "late:v1")["restored"]) for _ in range(2)] == [1, 0]
    local("purge", "--yes")
    images.assert_pulls(registry, "late:v1")


def test_purge_spares_what_an_earlier_runs_signature_needs(registry, local, collect):
    images.push(registry, APP, INDEX)
    images.push(registry, SIGNED, SIGNATURE)
    images.age(registry.root, 7200)
    images.push(registry, OTHER, SIGNATURE)
    first, second = collect(min_age="1h")["run"], collect()["run"]
    assert first in local("purge", second, "--yes", code=3)["message"]


@pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)
def test_a_refused_run_leaves_what_is_held_past_its_window(registry, lowtide, collect):
    images.push(registry, APP, INDEX)
    held = wait_for(lambda: collect()["heldBytes"], "a run to find the image old enough")
    end_undo_window(registry)

    refused = lowtide("gc", "auto-cleanup", "-o", "json", references={"extraKinds": [ABSENT]}).expect(3).json

    assert (refused["reason"], refused["freedBytes"], refused["heldBytes"]) == ("UnknownKind", 0, held)
    assert APP in lowtide("restore", "--list").expect(0).stdout
    assert collect(min_age="1h").items() >= {"freedBytes": held, "heldBytes": 0}.items()


@pytest.fixture
def expired(registry, collect):
    """The bytes of a quarantine that holds APP, and so BASE, past its window."""
    images.push(registry, APP, images.image("app", base=[BASE], size=2_000_000))
    held = wait_for(lambda: collect()["heldBytes"], "a run to find the image old enough")
    end_undo_window(registry)
    return held


@pytest.mark.parametrize("case", ["tagged", "used by digest", "folder without data"])
def test_a_run_mends_an_image_before_it_frees_the_quarantine(cluster, registry, collect, expired, case):
    late, blob = images.image("late", base=[BASE]), images.blob_path(registry.root, BASE)
    name = f"late@{late.digest}" if case == "used by digest" else "late:v1"
    images.write(registry.root, "late" if "@" in name else name, late)
    cluster.api.create(pod("late", f"{registry.host}/{name}"))
    blob.unlink() if case == "folder without data" else shutil.rmtree(blob.parent)

    found = collect()

    assert (found["freedBytes"], found["heldBytes"]) == (expired - BASE.size, 0)
    assert name in found["message"]
    images.assert_pulls(registry, name)


def test_delete_leaves_an_expired_quarantine(registry, lowtide, expired):
    lowtide("delete", "--yes", images.push(registry, "misc:v1", images.image("misc"))).expect(0)
    lowtide("restore", APP).expect(0)
    images.assert_pulls(registry, APP)


@pytest.mark.parametrize("registry", ["s3"], indirect=True)
def test_a_bucket_near_its_quota_gets_an_expired_quarantines_room(garage, bucket, registry, collect, expired):
    images.push(registry, OTHER, images.image("other", size=500_000))
    pushed = max(entry["LastModified"].timestamp() for entry in bucket.entries().values())
    wait_for(lambda: time.time() > pushed + 2, "the image to be old enough")
    garage.set_quota(bucket, sum(entry["Size"] for entry in bucket.entries().values()) + 50_000)

    found = collect()

    assert (found["freedBytes"], len(found["removed"])) == (expired, 1)


def test_past_a_hidden_quota_auto_gives_up_what_it_holds(registry, monkeypatch):
    def collect(garbage):
        images.push(registry, garbage, images.image(garbage))
        shutil.rmtree(images.repository_path(registry.root, images.split(garbage)[0]))
        images.age(registry.root / "docker", 7200)
        return ports.collect(FilesystemStorage(registry.root), Options(0, undo_window="auto"), judge=manage_nothing)

    def write_within_quota(journal):
        if run.exists():
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        write(journal)

    images.push(registry, "kept:v1", images.image("kept"))
    monkeypatch.setattr(FilesystemStorage, "capacity", lambda _: Capacity(100 << 30, 1 << 30, 99 << 30))
    held = collect(APP).held
    [run], write = (registry.root / "lowtide/runs").iterdir(), Journal.write
    monkeypatch.setattr(Journal, "write", write_within_quota)

    outcome = collect(OTHER)

    assert outcome.freed > held > outcome.held == 0


def test_a_run_stays_held_while_an_earlier_runs_image_needs_its_layer(cluster, registry, lowtide, collect):
    for name in APP, OTHER:
        images.push(registry, name, images.image(name, base=[BASE]))
    cluster.api.create(pod("user", f"{registry.host}/{OTHER}"))
    collect()
    cluster.api.delete("Pod", "user")

    # It leaves earlier runs alone, and holds nothing of its own accord.
    assert lowtide("delete", "--yes", OTHER, "-o", "json").expect(0).json["freedBytes"] == 0
    images.push(registry, "misc:v1", misc := images.image("misc"))
    assert lowtide("delete", "--yes", "misc:v1", "-o", "json").expect(0).json["freedBytes"] == sum(
        misc.closure.values()
    )

    lowtide("restore", APP).expect(0)
    images.assert_pulls(registry, APP)


def test_a_run_that_outlasts_its_own_undo_window_leaves_the_purge_to_the_next(registry, monkeypatch):
    for name in "kept:v1", OTHER:
        images.push(registry, name, images.image(name))
    shutil.rmtree(images.repository_path(registry.root, "cvi/other"))
    storage, tidy = FilesystemStorage(str(registry.root)), Journal.tidy

    def tidy_for_an_hour(journal, guard):
        tidy(journal, guard)
        monkeypatch.setattr(storage, "now", lambda: time.time_ns() + 3600 * 10**9)

    monkeypatch.setattr(Journal, "tidy", tidy_for_an_hour)
    images.age(registry.root, 7200)
    outcome = ports.collect(storage, Options(0, undo_window=60), judge=manage_nothing)

    assert outcome.held > outcome.freed == 0
