"""What `lowtide verify` finds, on a folder."""

import pytest

from lowtide.errors import ConfigError
from lowtide.image_names import ImageRef
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from lowtide_cleaner.verify import check
from testbed.builders import images
from testbed.builders.inventories import usage_of
from testbed.stand_ins import ports

APP = images.multi_arch("app")
LAYER = APP.children[0].layers[0]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "_SECOND_LOOK_SECONDS", 0)
    images.write(tmp_path, "app:v1", APP)
    images.write(tmp_path, "other/app:v1", images.image("other"))
    images.age(tmp_path, 7200)
    return tmp_path


def verify(root, *used, only=(), deep=False):
    def read_cluster(inventory, held):
        return usage_of(inventory, *used), {ImageRef.parse(name): [] for name in used}

    return check.Verification(FilesystemStorage(root), read_cluster, only, deep).execute()


def problems(found):
    return {str(image): [part.problem for part in finding.missing] for image, finding in found.broken.items()}


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        (lambda root: images.blob_path(root, LAYER), "the layer's data is missing"),
        (lambda root: images.layer_link(root, "app", LAYER), "the layer's link is missing or damaged"),
        (lambda root: images.blob_path(root, APP.children[1]), "the manifest's data is missing"),
        (lambda root: images.revision_link(root, "app", APP), "the manifest's link is missing or damaged"),
    ],
)
def test_each_missing_part_is_named_for_its_image_alone(root, path, problem):
    assert not verify(root).is_damaged
    path(root).unlink()
    assert problems(verify(root)) == {"app:v1": [problem]}
    assert not verify(root, only=["other/app"]).is_damaged


def test_only_a_deep_check_sees_changed_bytes(root):
    images.blob_path(root, LAYER).write_bytes(LAYER.data[::-1])
    assert not verify(root).is_damaged
    assert problems(verify(root, deep=True)) == {"app:v1": ["the layer's data does not match its digest"]}


def test_a_missing_image_is_restorable_only_if_it_is_held(root):
    ports.collect(FilesystemStorage(root), Options(undo_window=3600))
    missing = verify(root, "app:v1", "app:never").missing
    assert {str(image): finding.restorable for image, finding in missing.items()} == {
        "app:never": False,
        "app:v1": True,
    }


def test_an_unknown_repository_is_an_error(root):
    with pytest.raises(ConfigError, match="no repository 'typo'"):
        verify(root, only=["typo"])
