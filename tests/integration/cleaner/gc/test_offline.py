"""`lowtide gc run`, which needs no cluster."""

import pytest

from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images
from testbed.servers.registry import PASSWORD, Registry

KEPT, UNTAGGED, ORPHAN = images.multi_arch("kept"), images.image("untagged"), images.layer("orphan")
GARBAGE_BYTES = sum(UNTAGGED.closure.values()) + ORPHAN.size
SECURED = pytest.mark.parametrize("registry", [{"tls": True, "auth": True}], indirect=True)


@pytest.fixture
def root(registry):
    """A tagged index, an untagged image and a layer of no image, all two hours old."""
    images.push(registry, "app:v1", KEPT)
    images.push(registry, "app", UNTAGGED)
    images.push_blob(registry, "app", ORPHAN)
    images.age(registry.root, 7200)
    return registry.root


@pytest.fixture
def untouched(root):
    before = images.snapshot(root / "docker")
    yield
    assert images.snapshot(root / "docker") == before


@pytest.fixture
def gc_run(lowtide):
    return lambda *flags, config=None, **options: lowtide("gc", "run", *flags, config=config, **options)


@pytest.fixture
def offline(registry, gc_run):
    """Stops the registry, collects, and starts it again. Returns the result."""

    def offline(*flags):
        registry.stop()
        result = gc_run("--root", registry.root, "--offline", "--yes", "-o", "json", *flags).expect(0).json
        registry.start()
        return result

    return offline


def beside(registry):
    return "--root", registry.root, "--registry-url", registry.url, "--settle", "100ms", "--delete-untagged"


def test_by_default_every_manifest_stays(registry, root, offline):
    result = offline()
    assert (result["result"], result["freedBytes"], result["damage"]) == ("Succeeded", ORPHAN.size, [])
    images.assert_pulls(registry, "app:v1", f"app@{UNTAGGED.digest}")


def test_delete_untagged_frees_what_a_dry_run_said(registry, root, offline):
    plan = offline("--delete-untagged", "--dry-run")
    [candidate] = plan["candidates"]
    expected = {"repository": "app", "tag": None, "digest": UNTAGGED.digest, "reason": "untagged"}
    assert candidate.items() >= (expected | {"bytes": GARBAGE_BYTES - ORPHAN.size}).items()
    assert plan["reclaimableBytes"] == offline("--delete-untagged")["freedBytes"] == GARBAGE_BYTES
    assert offline("--delete-untagged")["freedBytes"] == 0
    images.assert_gone(registry, f"app@{UNTAGGED.digest}")
    images.assert_pulls(registry, "app:v1")


def test_min_age_is_an_hour_unless_given(registry, root, offline):
    recent = images.push(registry, "app", images.image("recent"))
    images.age(root, 1800)
    assert offline("--delete-untagged", "--min-age", "3h")["freedBytes"] == 0
    assert offline("--delete-untagged")["freedBytes"] == GARBAGE_BYTES
    images.assert_pulls(registry, recent)
    offline("--delete-untagged", "--min-age", "20m")
    assert images.stored_blobs(root) == KEPT.closure


def test_beside_a_running_registry_it_leaves_no_canary(registry, root, gc_run):
    assert "Removed 1 image" in gc_run(*beside(registry), "--yes").expect(0).stdout
    assert (images.stored_blobs(root), registry.catalog()) == (KEPT.closure, ["app"])
    images.assert_pulls(registry, "app:v1")


def test_the_registrys_config_may_replace_the_root(registry, root, gc_run):
    registry.stop()
    result = gc_run("--registry-config", registry.config_file, "--offline", "--yes", "-o", "json").expect(0)
    assert result.json["freedBytes"] == ORPHAN.size


@pytest.mark.parametrize("online", [False, True])
def test_an_empty_store_is_no_error(registry, gc_run, online):
    flags = beside(registry) if online else ("--root", registry.root, "--offline")
    assert gc_run(*flags, "--yes", "-o", "json").expect(0).json["freedBytes"] == 0
    assert registry.catalog() == []


def test_emptied_repositories_leave_the_catalog_and_nested_ones_stay(registry, offline):
    for reference, manifest in {"team": UNTAGGED, "team/app:v1": KEPT, "a/b/c": UNTAGGED}.items():
        images.push(registry, reference, manifest)
    images.age(registry.root, 7200)
    offline("--delete-untagged")
    assert registry.catalog() == ["team/app"]
    assert not images.repository_path(registry.root, "a").exists()
    images.assert_pulls(registry, "team/app:v1")


def test_an_abandoned_upload_goes_and_a_live_one_completes(registry, root, gc_run):
    abandoned = images.start_upload(registry, "app", b"12345")
    images.age(root, 7200)
    live = images.start_upload(registry, "app", b"live")
    assert gc_run(*beside(registry), "--yes", "-o", "json").expect(0).json["freedBytes"] == GARBAGE_BYTES + 5
    assert registry.request("GET", abandoned).status == 404
    assert registry.request("PUT", f"{live}&digest={images.digest_of(b'live')}").status == 201


@SECURED
def test_tls_and_basic_auth(registry, root, gc_run):
    result = gc_run(*beside(registry), "--yes", config=...).expect(0)
    assert PASSWORD not in result.stdout + result.stderr
    assert images.stored_blobs(root) == KEPT.closure
    images.assert_pulls(registry, "app:v1")


@pytest.mark.usefixtures("untouched")
class TestNothingIsDeleted:
    @SECURED
    @pytest.mark.parametrize(
        ("missing", "fix"), [(["caFile"], "caFile"), (["username", "passwordFile"], "passwordFile")]
    )
    def test_without_the_ca_or_credentials(self, registry, lowtide, gc_run, missing, fix):
        for key in missing:
            del lowtide.config["registry"][key]
        assert fix in gc_run(*beside(registry), "--yes", config=...).expect(3).stderr

    def test_when_the_registry_is_unreachable(self, registry, gc_run):
        registry.stop()
        result = gc_run(*beside(registry), "--yes", "-o", "json").expect(3)
        assert result.json["result"] == "Refused"
        assert f"Cannot reach the registry at {registry.url}" in result.stderr

    def test_when_the_url_is_another_registrys(self, root, gc_run, tmp_path):
        with Registry(tmp_path / "another") as another:
            assert "same registry" in gc_run("--root", root, "--registry-url", another.url, "--yes").expect(3).stderr

    def test_beside_another_collector(self, root, gc_run):
        with FilesystemStorage(root).lock("the-first"):
            assert "the-first" in gc_run("--root", root, "--offline", "--yes").expect(3).stderr

    @pytest.mark.parametrize(
        ("flags", "named"),
        [
            ("--root {root}", "--offline"),
            ("--root {root} --offline --registry-url {url}", "--offline"),
            ("--offline", "--root"),
            ("--root {root}/absent --offline", "absent"),
            ("--root {root}/docker/registry --offline", "Did you mean"),
            ("--root {root} --offline --min-age 60", "not a duration"),
            ("--root {root} --registry-url {host}", "must be a URL"),
            ("--registry-config {root}/absent.yaml --offline", "absent.yaml"),
        ],
    )
    def test_after_bad_usage(self, registry, root, gc_run, flags, named):
        flags = [flag.format(root=root, url=registry.url, host=registry.host) for flag in flags.split()]
        assert named in gc_run(*flags, "--yes").expect(2).stderr
