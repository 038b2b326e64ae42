"""The engine on stores that a registry would not have left, and on pushes that race the move."""

import os
import shutil

import pytest

from lowtide.errors import ConfigError, Refused
from lowtide_cleaner.planning.rules import delete_untagged
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images
from testbed.stand_ins import ports

KEPT, GARBAGE = images.image("kept"), images.image("garbage")


@pytest.fixture
def root(tmp_path):
    images.write(tmp_path / "store", "app:v1", KEPT)
    images.write(tmp_path / "store", "web", GARBAGE)
    return tmp_path / "store"


def collect(root, push=lambda: None):
    images.age(root, 7200)
    return ports.collect(FilesystemStorage(root), judge=delete_untagged, running=True, after_move=push)


@pytest.mark.parametrize("part", ["", "_manifests", "_manifests/tags/v1", "_manifests/revisions/sha256", "_layers"])
def test_a_symbolic_link_is_damage_and_no_blob_goes(root, part):
    folder = images.repository_path(root, "app") / part
    folder.symlink_to(folder.rename(root.parent / "outside"))
    before = images.stored_blobs(root), images.snapshot(root.parent / "outside")
    assert [root / damage.path for damage in collect(root).damage] == [folder]
    assert (images.stored_blobs(root), images.snapshot(root.parent / "outside")) == before


def test_a_pipe_in_place_of_a_link_is_damage_and_no_hang(root):
    link = images.tag_link(root, "app", "v1")
    link.unlink()
    os.mkfifo(link)
    assert [root / damage.path for damage in collect(root).damage] == [link]
    assert images.stored_blobs(root) == KEPT.closure


@pytest.mark.parametrize("content", [b"", b"\0" * 71], ids=["empty", "zeros"])
def test_a_tag_link_that_a_crash_left_is_damage_and_keeps_its_image(root, content):
    link = images.tag_link(root, "app", "v1")
    link.write_bytes(content)
    assert [root / damage.path for damage in collect(root).damage] == [link]
    assert images.stored_blobs(root) == KEPT.closure


def test_unknown_files_survive_in_folders_that_go(root):
    beside = [images.blob_path(root, GARBAGE), images.revision_link(root, "web", GARBAGE)]
    notes = [path.with_name("notes.txt") for path in beside] + [images.repository_path(root, "web") / "notes.txt"]
    for path in notes:
        path.write_text("mine")
    assert collect(root).freed == sum(GARBAGE.closure.values())
    assert [path.read_text() for path in notes] == ["mine"] * 3
    assert collect(root).freed == 0


def test_a_repository_that_was_renamed_by_hand_keeps_its_images(root):
    images.repository_path(root, "web").rename(images.repository_path(root, "web (old)"))
    assert collect(root).freed == 0
    assert images.stored_blobs(root) == KEPT.closure | GARBAGE.closure


def test_a_removed_manifest_leaves_its_tags_history(root):
    newer = images.image("newer")
    images.write(root, "app:v1", newer)
    collect(root)
    history = images.tag_link(root, "app", "v1").parents[1] / "index/sha256"
    assert [f"sha256:{path.name}" for path in history.iterdir()] == [newer.digest]


def test_an_image_that_is_tagged_after_the_move_comes_back_whole(root):
    expected = root.parent / "expected"
    shutil.copytree(root, expected)
    images.write(expected, "web:v1", GARBAGE)

    def finish_push():
        folder = images.tag_link(root, "web", "v1").parents[1]
        shutil.copytree(images.tag_link(expected, "web", "v1").parents[1], folder)
        images.write_blob(root, GARBAGE.config, "web")

    outcome = collect(root, finish_push)
    assert (outcome.freed, outcome.removed, len(outcome.spared)) == (0, [], 1)
    assert images.snapshot(root / "docker") == images.snapshot(expected / "docker")


def test_a_second_collector_is_refused_and_told_the_holder(root):
    with FilesystemStorage(root).lock("the-first"), pytest.raises(Refused, match="the-first"):
        collect(root)
    assert collect(root).freed


def test_a_root_that_is_too_deep_names_the_right_one(root):
    with pytest.raises(ConfigError, match=f"Did you mean {root}"):
        FilesystemStorage(root / "docker/registry/v2")
