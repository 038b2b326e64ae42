"""Faults that people have reported of other collectors. Each test names its report."""

import shutil
import sys

import pytest

from lowtide_cleaner.runtime import parallel
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images, objects
from testbed.stand_ins import ports

KEPT, GARBAGE = images.image("kept"), images.image("garbage")


@pytest.fixture
def collect(registry, lowtide):
    """`gc run --delete-untagged` beside the running registry, on a store that is two hours old."""

    def collect(*flags, code=0):
        images.age(registry.root, 7200)
        place = "--root", registry.root, "--registry-url", registry.url, "--settle", "0s"
        return lowtide("gc", "run", *place, "--delete-untagged", "--yes", *flags, config=None).expect(code)

    return collect


def clean_up(registry, lowtide):
    images.age(registry.root, 7200)
    return lowtide("gc", "auto-cleanup", "-o", "json").expect(0).json


@pytest.mark.parametrize("docker", [False, True], ids=["OCI", "Docker"])
def test_the_untagged_children_of_a_tagged_index_stay(registry, collect, docker):
    """distribution 4461"""
    top = images.index(images.multi_arch("inner", docker=docker), KEPT, docker=docker)
    images.push(registry, "app:v1", top)
    images.push(registry, "app", GARBAGE)
    collect()
    assert images.stored_blobs(registry.root) == top.closure
    images.assert_pulls(registry, "app:v1")


def test_the_children_of_a_deleted_index_go(registry, collect):
    """Joxit/docker-registry-ui 405"""
    top = images.multi_arch("deleted")
    images.push(registry, "app:v1", KEPT)
    images.push(registry, "app:v2", top)
    assert registry.request("DELETE", f"/v2/app/manifests/{top.digest}").status == 202
    collect()
    assert images.stored_blobs(registry.root) == KEPT.closure
    assert not images.revision_link(registry.root, "app", top).parent.exists()
    images.assert_gone(registry, *(f"app@{child.digest}" for child in top.children))
    images.assert_pulls(registry, "app:v1")


def test_of_two_tags_of_one_digest_only_the_unused_one_goes(cluster, registry, lowtide):
    """distribution 1566"""
    images.push(registry, "cvi/app:used", KEPT)
    images.push(registry, "cvi/app:unused", KEPT)
    cluster.api.create(objects.pod("user", f"{registry.host}/cvi/app:used"))
    assert clean_up(registry, lowtide)["freedBytes"] == 0
    assert registry.tags("cvi/app") == ["used"]
    images.assert_pulls(registry, "cvi/app:used")


def test_an_image_that_is_pushed_again_after_a_collection_pulls(registry, collect):
    """distribution 1803 and 3254"""
    images.assert_pulls(registry, images.push(registry, "app", GARBAGE))
    collect()
    assert images.stored_blobs(registry.root) == {}
    images.push(registry, "app:again", GARBAGE)
    images.assert_pulls(registry, "app:again")


@pytest.mark.parametrize("registry", [{"cache": True}], indirect=True)
def test_a_caching_registry_which_would_break_that_push_is_refused(registry, collect):
    """distribution 1803 and 3254"""
    untagged = images.push(registry, "app", GARBAGE)
    before = images.snapshot(registry.root / "docker")
    assert "blobdescriptor" in collect(code=3).stderr
    assert images.snapshot(registry.root / "docker") == before
    images.assert_pulls(registry, untagged)


@pytest.mark.parametrize("damaged", ["tag link", "manifest link", "layer link", "manifest"])
def test_damage_is_named_and_protected_and_the_rest_is_cleaned(registry, collect, damaged):
    """harbor 15970 and 14655"""
    root, victim = registry.root, images.image("victim")
    for reference, manifest in {"hurt:v1": victim, "app:v1": KEPT, "app": GARBAGE}.items():
        images.push(registry, reference, manifest)
    path, content = {
        "tag link": (images.tag_link(root, "hurt", "v1"), b""),
        "manifest link": (images.revision_link(root, "hurt", victim), b""),
        "layer link": (images.layer_link(root, "hurt", victim.layers[0]), b""),
        "manifest": (images.blob_path(root, victim), victim.data + b"trailing"),
    }[damaged]
    whole = path.read_bytes()
    path.write_bytes(content)

    result = collect("-o", "json", code=4).json

    assert [root / damage["path"] for damage in result["damage"]] == [path]
    assert path.read_bytes() == content
    path.write_bytes(whole)
    assert images.stored_blobs(root) == KEPT.closure | victim.closure
    images.assert_pulls(registry, "app:v1", "hurt:v1")


def test_a_repository_that_lacks_one_of_its_folders_is_ordinary(registry, collect):
    """distribution 1640, kube-image-keeper 128"""
    images.push(registry, "app:v1", KEPT)
    parts = ["_manifests", "_manifests/tags", "_manifests/revisions", "_layers", "_uploads"]
    for number, part in enumerate(parts):
        images.push(registry, f"partial{number}", images.image(part))
        shutil.rmtree(images.repository_path(registry.root, f"partial{number}") / part, ignore_errors=True)
    assert collect("-o", "json").json["damage"] == []
    assert (images.stored_blobs(registry.root), registry.catalog()) == (KEPT.closure, ["app"])
    images.assert_pulls(registry, "app:v1")


def test_stale_layer_links_go(registry, collect):
    """distribution 3851, with a tenth of its 30,000 links"""
    tagged = {f"app:v{number}": images.image(number) for number in range(55)}
    for reference, manifest in tagged.items():
        images.write(registry.root, reference, manifest)
    links = images.repository_path(registry.root, "app") / "_layers"
    needed = images.snapshot(links)
    for number in range(3000):
        digest = images.digest_of(b"swept long ago %d" % number)
        images.write_link(images.layer_link(registry.root, "app", digest), digest)
    collect()
    assert images.snapshot(links) == needed
    assert len(list((links / "sha256").iterdir())) == len(needed)
    images.assert_pulls(registry, *tagged, fast=True)
    images.assert_pulls(registry, "app:v0", "app:v54")


def steps_to_collect(root, repository, count):
    """The calls and lines of its own that a run executes, on a repository in which every other tag is unused."""
    for number in range(count):
        images.write(root, f"{repository}:v{number}", images.image(f"{repository}/{number}", 0))
    images.age(root, 7200)
    steps = 0
    used = [f"{repository}:v{number}" for number in range(0, count, 2)]

    def count_step(frame, *_):
        nonlocal steps
        if not frame.f_globals.get("__name__", "").startswith("lowtide"):
            return None
        steps += 1
        return count_step

    tracer = sys.gettrace()
    sys.settrace(count_step)
    try:
        outcome = ports.collect(FilesystemStorage(root), used=used)
    finally:
        sys.settrace(tracer)
    assert len(outcome.removed) == count // 2
    return steps


def test_work_grows_linearly_with_the_tags_of_a_repository(registry, tmp_path, monkeypatch):
    """harbor 15807, which has 20,000. A loop over pairs of tags would break this bound."""
    # Work that a thread takes over would not be counted.
    monkeypatch.setattr(parallel, "in_parallel", map)
    few, many = steps_to_collect(tmp_path / "small", "app", 100), steps_to_collect(registry.root, "app", 1000)
    assert many < few * 10.5
    assert len(registry.tags("app")) == 500
    images.assert_pulls(registry, "app:v0", "app:v998")


def test_signatures_go_with_their_image_and_stay_with_it(registry, collect):
    """harbor 20184"""

    def push_signed(reference, subject):
        attached = images.referrer(subject)
        parts = {
            reference: subject,
            f"app@{attached.digest}": attached,
            f"app:{images.referrer_tag(subject)}": images.index(attached),
            f"app:{images.referrer_tag(subject, '.sig')}": images.image(f"cosign {subject.digest}"),
        }
        for name, manifest in parts.items():
            images.push(registry, name, manifest)
        return parts

    kept = push_signed("app:v1", KEPT)
    needed = images.stored_blobs(registry.root)
    gone = push_signed(f"app@{GARBAGE.digest}", GARBAGE)
    collect()
    assert images.stored_blobs(registry.root) == needed
    images.assert_gone(registry, *gone)
    images.assert_pulls(registry, *kept)


def test_a_dry_run_and_a_check_change_no_byte(cluster, registry, lowtide):
    """distribution 4425"""
    images.push(registry, "app:v1", KEPT)
    untagged = images.push(registry, "cvi/gone", GARBAGE)
    images.start_upload(registry, "app", b"12345")
    images.age(registry.root, 7200)
    before = images.snapshot(registry.root, times=True)
    dry_run = "run", "--root", registry.root, "--registry-url", registry.url, "--delete-untagged", "--dry-run"
    for command in (dry_run, ["check"]):
        plan = lowtide("gc", *command, "-o", "json").expect(0).json
        assert plan["reclaimableBytes"] == sum(GARBAGE.closure.values()) + 5
        assert images.snapshot(registry.root, times=True) == before
    images.assert_pulls(registry, "app:v1", untagged)


def test_an_image_that_only_a_cron_job_names_stays(cluster, registry, lowtide):
    """openshift/oc 671"""
    images.push(registry, "cvi/nightly:v1", KEPT)
    images.push(registry, "cvi/nightly:v0", GARBAGE)
    cluster.api.create(objects.cron_job("nightly", "registry.invalid:5000/cvi/nightly:v1"))
    assert clean_up(registry, lowtide)["freedBytes"] == sum(GARBAGE.closure.values())
    images.assert_gone(registry, "cvi/nightly:v0")
    images.assert_pulls(registry, "cvi/nightly:v1")


def test_blobs_without_any_repository_are_refused(registry, collect):
    """distribution 3200 and 4932, on a filesystem"""
    images.push(registry, "app:v1", KEPT)
    repositories = images.repository_path(registry.root, "")
    unmounted = repositories.rename(registry.folder / "repositories")
    assert "no repository" in collect(code=3).stderr
    unmounted.replace(repositories)
    images.assert_pulls(registry, "app:v1")
