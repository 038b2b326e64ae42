"""Holding, bringing back, restoring and purging, on a folder."""

from contextlib import contextmanager

import pytest

from lowtide.errors import Reason, Refused
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.quarantine.contents import QuarantineContents
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.quarantine.quarantines import Ledger, Quarantines
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images
from testbed.stand_ins import ports

BASE = images.layer("base")
APP, WEB, KEPT = images.image("app", base=[BASE]), images.image("web", base=[BASE]), images.image("kept")
SIGNATURE, SIGNED = images.image("signature"), images.referrer_tag(APP, ".sig")


@pytest.fixture
def root(tmp_path):
    for reference, manifest in {"app:v1": APP, f"app:{SIGNED}": SIGNATURE, "web:v1": WEB, "other/x:v1": KEPT}.items():
        images.write(tmp_path, reference, manifest)
    images.age(tmp_path, 7200)
    return tmp_path


def collect(root, *used, hold=3600, by="rules"):
    return ports.collect(FilesystemStorage(root), Options(undo_window=hold, by=by), used)


@contextmanager
def opened(root):
    with (storage := FilesystemStorage(root)).lock("test") as guard:
        yield Quarantines(storage, Ledger(), guard)


def held(root):
    storage = FilesystemStorage(root)
    return [image.name for image in QuarantineContents(storage, Journal.find_all(storage)).images()]


def test_a_restored_run_leaves_the_store_as_it_was(root):
    stored = images.snapshot(root / "docker")
    outcome = collect(root)
    assert (outcome.freed, outcome.held) == (0, sum((APP.closure | WEB.closure | SIGNATURE.closure).values()))
    assert held(root) == ["app:v1", "web:v1"]
    with opened(root) as quarantines:
        assert quarantines.restore([outcome.run]).restored == outcome.held
    assert images.snapshot(root / "docker") == stored


def test_an_image_comes_back_from_two_runs_with_its_signature(root):
    collect(root, "web:v1")
    collect(root)
    with opened(root) as quarantines:
        quarantines.restore(["registry.example/app:v1"])
    assert images.stored_blobs(root) == APP.closure | SIGNATURE.closure | KEPT.closure
    assert images.tag_link(root, "app", SIGNED).read_text() == SIGNATURE.digest
    assert held(root) == ["web:v1"]


def test_a_restore_never_moves_a_tag_that_was_pushed_since(root):
    collect(root)
    images.write(root, "app:v1", newer := images.image("newer"))
    with opened(root) as quarantines:
        assert [image.name for image in quarantines.restore(["app:v1"]).superseded] == ["app:v1"]
    assert images.tag_link(root, "app", "v1").read_text() == newer.digest
    assert images.revision_link(root, "app", APP).exists()


@pytest.mark.parametrize(
    ("by", "restored", "stays"), [("rules", True, False), ("name", False, True), ("force", False, False)]
)
def test_what_a_pod_names_comes_back_unless_it_was_deleted_by_name(root, by, restored, stays):
    collect(root, "web:v1", by=by)
    outcome = collect(root, "web:v1", f"app@{APP.digest}", hold=0)
    assert [image.name for image in outcome.restored] == (["app:v1"] if restored else [])
    assert held(root) == (["app:v1"] if stays else [])
    assert (APP.digest in images.stored_blobs(root)) == restored


def test_a_broken_image_gets_the_layer_that_it_lacks(root):
    collect(root)
    images.write(root, "other/late:v1", late := images.image("late", base=[BASE]))
    images.blob_path(root, BASE).unlink()
    assert [image.name for image in collect(root, hold=0).restored] == ["other/late:v1"]
    assert images.stored_blobs(root) == KEPT.closure | late.closure


def test_a_purge_is_refused_while_an_earlier_runs_image_needs_its_layer(root):
    collect(root, "web:v1")
    later = collect(root).run
    with opened(root) as quarantines:
        with pytest.raises(Refused, match="app:v1 is held by the run"):
            quarantines.refuse_if_needed(quarantines.committed([later]), lambda _: Usage(), lambda _: None)
        quarantines.refuse_if_needed(quarantines.committed([]), lambda _: Usage(), lambda _: None)
        quarantines.purge(quarantines.committed([]))
    assert (images.stored_blobs(root), list(root.glob("lowtide/runs/*"))) == (KEPT.closure, [])


def test_nothing_is_freed_where_use_is_in_doubt(root, monkeypatch):
    collect(root)
    monkeypatch.setattr(ports.Pods, "doubt", lambda *_: Refused(Reason.CLUSTER_UNREADABLE, "Cannot tell."))
    assert (collect(root, hold=0).freed, held(root)) == (0, ["app:v1", "web:v1"])


def test_a_run_that_died_before_its_commit_is_rolled_back_and_never_purged(root):
    stored, run = images.snapshot(root / "docker"), collect(root).run
    (root / "lowtide/runs" / run / "commit.json").unlink()
    with opened(root) as quarantines:
        with pytest.raises(Refused, match="was interrupted"):
            quarantines.committed([run])
        assert list(quarantines.recover()) == [run]
    assert images.snapshot(root / "docker") == stored
