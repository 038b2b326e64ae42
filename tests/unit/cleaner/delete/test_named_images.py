"""`lowtide delete` as a source of rules, on a folder."""

import pytest

from lowtide.errors import Reason, Refused
from lowtide_cleaner.delete.deletion import Deletion
from lowtide_cleaner.delete.rules import NamedImages
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.gc.preview import preview
from lowtide_cleaner.gc.run import Run
from lowtide_cleaner.storage import Isolation
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images
from testbed.stand_ins import ports

APP, WEB = images.multi_arch("app"), images.image("web")
KEPT, LOOSE = images.image("kept", labels={"lowtide.dev/keep": "true"}), images.layer("loose", 5000)
EVERYTHING = APP.closure | WEB.closure | KEPT.closure | {LOOSE.digest: LOOSE.size}
UNREAD = Refused(Reason.CLUSTER_UNREADABLE, "Cannot read widgets.")


@pytest.fixture
def root(tmp_path):
    for reference, manifest in {"app:v1": APP, "web:v1": WEB, "web:kept": KEPT}.items():
        images.write(tmp_path, reference, manifest)
    images.write_blob(tmp_path, LOOSE)
    images.age(tmp_path, 7200)
    return tmp_path


def delete(root, deletion, usage=None, after_move=lambda: None):
    storage, usage, outcome = FilesystemStorage(root), usage or ports.Pods(), Outcome()
    rules, barrier = NamedImages(deletion, storage, usage, []), ports.Writers(True, after_move=after_move)
    with outcome.catching():
        Run(storage, usage, rules, barrier, Options(settle=0), outcome).execute()
    return outcome


def test_only_what_was_named_goes(root):
    assert delete(root, Deletion(["app:v1"])).freed == sum(APP.closure.values())
    assert images.stored_blobs(root).keys() == EVERYTHING.keys() - APP.closure.keys()


def test_a_preview_holds_no_more_than_goes(root):
    storage, usage = FilesystemStorage(root), ports.Pods()
    rules = NamedImages(Deletion(["web:v1"]), storage, usage, [])
    found = preview(storage, usage, rules, Isolation.ONLINE, Options(undo_window=3600))
    assert found.forecast.holds == found.plan.bytes == sum(WEB.closure.values())


@pytest.mark.parametrize(
    ("name", "reason", "by_force"),
    [
        ("web:v1", "ImageInUse", True),
        ("web:kept", "ImageKept", True),
        (f"app@{APP.children[0].digest}", "ImageNeeded", False),
        ("web:v2", "ImageNotFound", False),
    ],
)
def test_one_obstacle_refuses_all_and_force_passes_only_use_and_labels(root, name, reason, by_force):
    usage = ports.Pods(["web:v1"])
    assert delete(root, Deletion([name]), usage).reason == reason
    assert delete(root, Deletion([name], skip=True), usage).removed == []
    assert images.stored_blobs(root) == EVERYTHING
    assert [image.name for image in delete(root, Deletion([name], force=True), usage).removed] == [name][:by_force]


@pytest.mark.parametrize("force", [False, True])
def test_an_image_that_comes_into_use_meanwhile_stays_unless_forced(root, force):
    usage = ports.Pods([])
    outcome = delete(root, Deletion(["web:v1"], force), usage, lambda: usage.references.append("web:v1"))
    assert (len(outcome.removed), len(outcome.spared)) == ((1, 0) if force else (0, 1))


@pytest.mark.parametrize("force", [False, True])
def test_a_kind_that_turns_unreadable_meanwhile_refuses_unless_forced(root, force):
    usage = ports.Pods()
    outcome = delete(root, Deletion(["web:v1"], force), usage, lambda: setattr(usage, "unread", lambda: UNREAD))
    assert outcome.reason == ("" if force else "ClusterUnreadable")
    assert (images.stored_blobs(root) == EVERYTHING) != force


def test_no_more_goes_than_was_shown(root):
    assert delete(root, Deletion(["web:v1"], shown=set())).reason == "ImageChanged"
    assert images.stored_blobs(root) == EVERYTHING
