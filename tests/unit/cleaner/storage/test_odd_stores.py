"""Reads that fail, files that vanish, and symbolic links wherever a run writes."""

import errno
import os
import shutil
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from lowtide_cleaner.gc import preflight
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.model.manifests import MAX_MANIFEST_BYTES
from lowtide_cleaner.planning.rules import delete_untagged
from lowtide_cleaner.quarantine.journal import Commit, Journal
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images
from testbed.stand_ins import ports

KEPT, GARBAGE = images.index(images.image("kept")), images.image("garbage")
QUARANTINE = "lowtide/runs/dead/quarantine"


@pytest.fixture
def root(tmp_path):
    for reference, manifest in {"app:v1": KEPT, "web": GARBAGE}.items():
        images.write(tmp_path / "store", reference, manifest)
    images.age(tmp_path / "store", 7200)
    return tmp_path / "store"


def collect(root):
    outcome = Outcome()
    with outcome.catching():
        ports.collect(FilesystemStorage(root), judge=delete_untagged, outcome=outcome)
    return outcome


def plan_of(root):
    return ports.check(FilesystemStorage(root), judge=delete_untagged).plan


def interrupt(root, committed=False):
    """Leaves what a run leaves that dies after the move."""
    plan = plan_of(root)
    storage = FilesystemStorage(root)
    journal = Journal(storage, "dead", storage.quarantine(QUARANTINE), plan.items, plan.emptied, "rules")
    journal.write()
    journal.quarantine.move_in(dict(enumerate(plan.items)), lambda: None, lambda _: None)
    if committed:
        journal.write_commit(Commit(0, 0))


def link_out(root, folder):
    """Moves a folder out of the storage, behind a symbolic link. Returns whether it is still as it was."""
    folder.symlink_to(outside := folder.rename(root.parent / "outside"))
    before = images.snapshot(outside, times=True), outside.stat().st_mtime_ns
    return lambda: (images.snapshot(outside, times=True), outside.stat().st_mtime_ns) == before


def before_call(patch, name, number, act):
    """Returns a list that is empty until that call of `os.<name>` has come."""
    real, calls, came = getattr(os, name), count(), []

    def call(*args, **options):
        if next(calls) == number:
            came.append(args)
            act(args[0])
        return real(*args, **options)

    patch.setattr(os, name, call)
    return came


def fail(path):
    raise OSError(errno.EIO, os.strerror(errno.EIO))


@pytest.mark.parametrize("name", ["scandir", "listdir", "lstat", "open", "fstat", "read"])
def test_an_io_error_at_any_read_loses_nothing(root, monkeypatch, name):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(FilesystemStorage, "housekeep", lambda *_: None)
    kept = images.snapshot(images.repository_path(root, "app"))
    for number in count():
        copy = shutil.copytree(root, root.parent / "copy")
        with monkeypatch.context() as patch:
            came = before_call(patch, name, number, fail)
            collect(copy)
        assert collect(copy).exit_code == 0, came
        assert images.stored_blobs(copy) == KEPT.closure, came
        assert images.snapshot(images.repository_path(copy, "app")) == kept, came
        shutil.rmtree(copy)
        if not came:
            break
    assert number


def test_a_repository_that_vanishes_at_any_point_of_the_walk_harms_no_other(root, monkeypatch):
    for number in count():
        images.write(root, "web", GARBAGE)
        images.write_upload(root, "web")
        images.age(root, 7200)
        with monkeypatch.context() as patch:
            came = before_call(patch, "scandir", number, lambda _: shutil.rmtree(images.repository_path(root, "web")))
            plan = plan_of(root)
        assert plan.damage == []
        assert {item.name for item in plan.items}.isdisjoint({*KEPT.closure, "v1"})
        if not came:
            break
    assert number


@pytest.mark.parametrize("committed", [False, True], ids=["roll-back", "purge"])
@pytest.mark.parametrize(
    "path",
    [QUARANTINE, f"{QUARANTINE}/0", f"{QUARANTINE}/4", "lowtide/runs/dead", "docker/registry/v2/repositories/web"],
)
def test_a_recovery_follows_no_symbolic_link(root, path, committed):
    interrupt(root, committed)
    untouched = link_out(root, root / path)
    collect(root)
    assert untouched()
    assert images.stored_blobs(root).items() >= KEPT.closure.items()


def test_the_move_follows_no_link_that_was_made_after_the_plan(root):
    items = dict(enumerate(item for item in plan_of(root).items if item.repository))
    untouched = link_out(root, images.repository_path(root, "web"))
    moved, damage = FilesystemStorage(root).quarantine(QUARANTINE).move_in(items, lambda: None, lambda _: None)
    assert (moved, len(damage), untouched()) == (set(), len(items), True)


def test_the_canary_follows_no_symbolic_link(root):
    images.write_link(images.layer_link(root, preflight.REPOSITORY, images.digest_of(b"")), images.digest_of(b""))
    untouched = link_out(root, images.repository_path(root, preflight.REPOSITORY))
    preflight.remove_canaries(FilesystemStorage(root))
    with pytest.raises(OSError, match="symbolic link"):
        preflight.check_registry(FilesystemStorage(root), SimpleNamespace(has_blob=lambda *_: False))
    assert untouched()


def test_the_reserve_follows_no_symbolic_link(root):
    (root / "lowtide/reserve").mkdir(parents=True)
    untouched = link_out(root, root / "lowtide/reserve")
    assert (collect(root).exit_code, untouched()) == (0, True)


@pytest.mark.parametrize("committed", [False, True], ids=["roll-back", "purge"])
def test_an_unknown_file_in_a_quarantine_stays_and_stops_no_run(root, committed):
    interrupt(root, committed)
    for name in (".DS_Store", "007"):
        (root / QUARANTINE / name).write_text("mine")
    assert [collect(root).exit_code for _ in range(2)] == [0, 0]
    assert images.stored_blobs(root) == KEPT.closure
    assert len(os.listdir(root / QUARANTINE)) == 2


def test_deep_nesting_in_an_emptied_repository_stops_no_run(root):
    interrupt(root, committed=True)
    folder = images.repository_path(root, "web") / "_layers"
    for _ in range(600):
        (folder := folder / "a").mkdir()
    assert collect(root).freed == sum(GARBAGE.closure.values())
    assert folder.exists()


def test_a_manifest_past_the_size_limit_is_damage_and_keeps_layers_named_past_it(root):
    image = images.image("large")
    large = images.Manifest(b" " * (MAX_MANIFEST_BYTES + 1) + image.data, config=image.config, layers=image.layers)
    images.write(root, "large", large)
    images.age(root, 7200)
    assert "8 MiB" in collect(root).damage[0].problem
    assert images.stored_blobs(root) == KEPT.closure | large.closure


def test_an_image_that_comes_into_use_between_plan_and_move_stays(root):
    used = []
    late = partial(used.append, f"web@{GARBAGE.digest}")
    assert ports.collect(FilesystemStorage(root), used=used, judge=delete_untagged, before_move=late).spared
    assert images.stored_blobs(root) == KEPT.closure | GARBAGE.closure
