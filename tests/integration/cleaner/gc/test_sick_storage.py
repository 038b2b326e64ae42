"""`gc run` on a real small filesystem: full, out of inodes, read-only, or partly closed to it."""

import json
import os

import pytest

from testbed.builders import images
from testbed.faults.disk import small_disk
from testbed.servers.processes import free_port
from testbed.servers.registry import Registry
from testbed.servers.tools import LOWTIDE

KEPT, GARBAGE = images.multi_arch("kept"), images.image("garbage", size=3 << 20)
LACKING = pytest.mark.parametrize("lacking", ["bytes", "inodes"])


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        images.write(disk.root, "app:v1", KEPT)
        yield disk
        assert images.stored_blobs(disk.root).items() >= KEPT.closure.items()
        assert images.tag_link(disk.root, "app", "v1").read_text() == KEPT.digest


@pytest.fixture
def undo(tmp_path):
    """Flags for a run that can't do without its journal."""
    (tmp_path / "config.yaml").write_text("gc: {undoWindow: 1ms}")
    return "--offline", "--config", tmp_path / "config.yaml"


@LACKING
def test_a_first_offline_run_frees_a_full_disk_after_asking(disk, lacking):
    images.write(disk.root, "web", GARBAGE)
    disk.fill(lacking)
    assert disk.collect(answer="n\n").expect(3).json["reason"] == "NotConfirmed"
    result = disk.collect().expect(0).json
    assert (result["freedBytes"], len(result["removed"])) == (sum(GARBAGE.closure.values()), 1)
    assert images.stored_blobs(disk.root) == KEPT.closure
    assert not images.repository_path(disk.root, "web").exists()


def test_a_full_disk_gets_an_expired_quarantines_room_even_from_a_refused_run(disk, tmp_path):
    (tmp_path / "config.yaml").write_text("gc: {undoWindow: 1h}")
    images.write(disk.root, "web", GARBAGE)
    images.age(disk.root, 7200)
    held = disk.collect("--offline", "--config", tmp_path / "config.yaml").expect(0).json["heldBytes"]
    [commit] = disk.root.glob("lowtide/runs/*/commit.json")
    commit.write_text(json.dumps(json.loads(commit.read_text()) | {"time": 1, "keepUntil": 2}))
    registry_is_down = "--registry-url", f"http://127.0.0.1:{free_port()}"

    assert disk.collect(*registry_is_down).expect(3).json["heldBytes"] == held
    disk.fill("bytes")
    assert disk.collect(*registry_is_down).expect(3).json["freedBytes"] == held > 3 << 20


def test_auto_frees_the_oldest_first_while_the_volume_is_over_three_quarters_full(disk, tmp_path):
    (tmp_path / "config.yaml").write_text("gc: {undoWindow: auto}")

    def mebibytes_freed_and_held(name, size):
        images.write(disk.root, name, images.image(name, size=size << 20))
        images.age(disk.root / "docker", 7200)
        done = disk.collect("--offline", "--config", tmp_path / "config.yaml").expect(0)
        assert ("over 75% full" in done.stderr) == bool(done.json["freedBytes"])
        return done.json["freedBytes"] >> 20, done.json["heldBytes"] >> 20

    # Three quarters are 18 MiB, of which the reserve takes one.
    assert mebibytes_freed_and_held("first", 7) == (0, 7)
    assert mebibytes_freed_and_held("second", 6) == (0, 13)
    assert mebibytes_freed_and_held("third", 5) == (7, 11)
    (disk.root / "filler").write_bytes(bytes(9 << 20))
    assert mebibytes_freed_and_held("fourth", 1) == (6, 6)
    (disk.root / "filler").write_bytes(bytes(14 << 20))
    assert mebibytes_freed_and_held("fifth", 1) == (5, 2)
    (disk.root / "filler").write_bytes(bytes(18 << 20))
    assert mebibytes_freed_and_held("sixth", 1) == (3, 0)


def test_without_a_journal_a_link_that_cannot_go_keeps_its_data(disk):
    images.write(disk.root, "web", GARBAGE)
    disk.fill("bytes")
    images.revision_link(disk.root, "web", GARBAGE).parent.chmod(0o555)
    result = disk.collect().expect(4).json
    assert (result["freedBytes"], result["removed"]) == (0, [])
    assert all(images.layer_link(disk.root, "web", blob).exists() for blob in GARBAGE.blobs)


@pytest.mark.parametrize(("lacking", "needed"), [("bytes", "Free 256"), ("inodes", "Free 40 inodes")])
def test_with_no_reserve_it_says_how_much_room_it_needs(disk, undo, lacking, needed):
    images.write(disk.root, "web", GARBAGE)
    disk.fill(lacking)
    before = images.snapshot(disk.root / "docker")
    result = disk.collect(*undo).expect(3).json
    assert result["reason"] == "StorageFull"
    assert needed in result["message"]
    assert images.snapshot(disk.root / "docker") == before
    volume = os.statvfs(disk.root)
    more = f"size={volume.f_blocks * volume.f_frsize + (256 << 10)}" if lacking == "bytes" else None
    disk.remount(more or f"nr_inodes={volume.f_files + 40}")
    assert len(disk.collect(*undo).expect(0).json["removed"]) == 1


@LACKING
def test_beside_a_running_registry_the_reserve_pays_for_canary_and_journal(disk, lacking):
    with Registry(disk.root) as registry:
        online = "--registry-url", registry.url, "--settle", "100ms"
        disk.collect(*online).expect(0)
        images.push(registry, "web", GARBAGE)
        disk.fill(lacking)
        assert disk.collect(*online).expect(0).json["freedBytes"] == sum(GARBAGE.closure.values())
        images.assert_pulls(registry, "app:v1", images.push(registry, "app:v2", images.image("next")))


@LACKING
def test_with_no_reserve_abandoned_uploads_make_the_room(disk, undo, lacking):
    images.write(disk.root, "web", GARBAGE)
    uploads = [images.write_upload(disk.root, "app", bytes(1 << 15)) for _ in range(8)]
    disk.fill(lacking)
    assert disk.collect(*undo, answer="n\n").expect(3).json["reason"] == "NotConfirmed"
    assert all(upload.exists() for upload in uploads)
    assert len(disk.collect(*undo).expect(0).json["removed"]) == 1
    assert not any(upload.exists() for upload in uploads)


def test_a_plan_too_large_for_the_journal_is_done_in_parts_largest_first(disk):
    base = [images.layer("base")]
    for number in range(200):
        images.write(disk.root, f"web{number % 3}", images.image(number, base=base))
    images.write(disk.root, "web0", GARBAGE)
    (spare := disk.root / "docker/spare").write_bytes(bytes(140 << 10))
    disk.fill("bytes")
    spare.unlink()
    first = disk.collect().expect(0).json
    assert "Run again for the rest" in first["message"]
    assert GARBAGE.digest in [image["digest"] for image in first["removed"]]
    assert base[0].digest in images.stored_blobs(disk.root)
    second = disk.collect().expect(0).json
    assert len(first["removed"]) + len(second["removed"]) == 201
    assert images.stored_blobs(disk.root) == KEPT.closure


def test_a_read_only_mount_is_refused_and_can_be_previewed(disk):
    images.write(disk.root, "web", GARBAGE)
    images.age(disk.root, 7200)
    disk.remount("bind,ro")
    assert disk.collect().expect(3).json["reason"] == "StorageNotWritable"
    assert disk.collect("--dry-run").expect(0).json["reclaimableBytes"] == sum(GARBAGE.closure.values())


@pytest.mark.parametrize(
    ("closed", "mode"),
    [
        (lambda root: images.repository_path(root, "app"), 0),
        (lambda root: images.tag_link(root, "app", "v1").parents[1], 0),
        (lambda root: images.blob_path(root, KEPT).parents[1], 0),
        (lambda root: images.revision_link(root, "web", GARBAGE).parents[1], 0o555),
        (lambda root: images.blob_path(root, GARBAGE.layers[0]).parent, 0o555),
    ],
    ids=["repository", "tag", "blobs", "garbage's links", "garbage's data"],
)
def test_a_closed_subtree_is_damage_and_is_cleaned_once_open(disk, closed, mode):
    images.write(disk.root, "web", GARBAGE)
    images.age(disk.root, 7200)
    closed(disk.root).chmod(mode)
    result = disk.collect()
    closed(disk.root).chmod(0o755)
    assert "Permission denied" in result.expect(4).json["damage"][0]["problem"]
    if images.revision_link(disk.root, "web", GARBAGE).exists():
        assert images.stored_blobs(disk.root).items() >= GARBAGE.closure.items()
    disk.collect().expect(0)
    assert images.stored_blobs(disk.root) == KEPT.closure


def test_odd_names_are_reported_harmlessly_and_left_alone(disk):
    names = [os.fsdecode(b"caf\xe9"), "two\nlines", "\x1b[2J", "...", "x" * 255]
    app = images.repository_path(disk.root, "app")
    files = [folder / name for name in names for folder in (app, images.blob_path(disk.root, KEPT).parents[1])]
    for file in files:
        file.write_text("mine")
    (app / "_manifests/tags" / names[0]).symlink_to("..")
    images.age(disk.root, 7200)
    assert set(disk.collect().expect(4).json["unknown"]) == {str(file.relative_to(disk.root)) for file in files}
    text = disk.collect("--offline", "-o", "text").expect(4)
    assert "two\\nlines" in text.stdout
    assert (text.stdout + text.stderr).replace("\n", "").isprintable()
    assert all(file.read_text() == "mine" for file in files)


def test_an_odd_name_reaches_the_runs_record(registry, cluster, lowtide):
    name = os.fsdecode(b"caf\xe9\n")
    images.write(registry.root, f"{name}:v1", KEPT)
    images.blob_path(registry.root, KEPT).write_text("torn")
    images.tag_link(registry.root, name, "v1").write_text("")
    lowtide("gc", "auto-cleanup").expect(4)
    [record] = cluster.api.get("/apis/lowtide.dev/v1alpha1/cleanupruns")["items"]
    assert (record["status"]["reason"], record["status"]["damageCount"]) == ("DamageFound", 2)


@pytest.mark.parametrize("place", ["docker", "docker/registry/v2"])
def test_a_volume_below_the_root_is_cleaned_and_undone(tmp_path, place):
    with small_disk(tmp_path / "disk") as disk:
        # From the same filesystem, so that only the kernel's table shows it.
        (disk.root / "volume").mkdir()
        (disk.root / "root" / place).mkdir(parents=True)
        disk.inside("mount", "--bind", disk.mount_point / "volume", disk.mount_point / "root" / place).expect()
        disk.root, disk.mount_point = disk.root / "root", disk.mount_point / "root"
        images.write(disk.root, "app:v1", KEPT)
        images.write(disk.root, "web", GARBAGE)
        images.age(disk.root, 7200)
        (config := tmp_path / "config.yaml").write_text("gc: {undoWindow: 1h}")

        (disk.root / "lowtide").mkdir()
        refused = disk.collect().expect(3).json
        assert refused["reason"] == "StorageSplit"
        disk.inside(*refused["message"].split("`")[1].split()).expect()
        done = disk.collect("--offline", "--config", config).expect(0).json
        assert (done["damage"], done["unknown"], images.stored_blobs(disk.root)) == ([], [], KEPT.closure)

        disk.inside(LOWTIDE, "restore", "--root", disk.mount_point, done["run"]).expect()
        assert images.stored_blobs(disk.root) == KEPT.closure | GARBAGE.closure
        disk.inside(LOWTIDE, "uninstall", "--local", "--root", disk.mount_point).expect()
        assert not list(disk.root.rglob("lowtide"))
        disk.collect().expect(0)
        assert list(disk.root.rglob("lowtide")) == [disk.root / place / "lowtide"]


@pytest.mark.parametrize("folder", ["blobs", "repositories/web"])
def test_files_on_two_volumes_are_refused_and_stay_whole(disk, folder):
    images.write(disk.root, "web", GARBAGE)
    images.age(disk.root, 7200)
    disk.inside("mount", "--bind", *[disk.mount_point / "docker/registry/v2" / folder] * 2).expect()
    before = images.snapshot(disk.root / "docker")
    assert disk.collect().expect(3).json["reason"] == "StorageSplit"
    assert images.snapshot(disk.root / "docker") == before
