"""Copying an image from one real registry to another."""

import base64
import json
import shutil

import pytest

from testbed.builders import images
from testbed.builders.datasets import image_source
from testbed.servers.clients import Clients
from testbed.servers.files import FileServer, Front
from testbed.servers.registry import BACK_ENDS, PASSWORD

MIB = 1 << 20
COPY = "datasets/a/web:1"


def docker_config(host, password=PASSWORD):
    auth = base64.b64encode(f"tester:{password}".encode()).decode()
    return {".dockerconfigjson": json.dumps({"auths": {host: {"auth": auth}}})}


@pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)
def test_a_signed_release_arrives_whole_and_verifies(registry, upstream, copy, tmp_path):
    clients = Clients(upstream, tmp_path / "clients")
    pinned, artifact = clients.release(clients.build_multi_arch(COPY))

    result = copy(source := image_source("web", upstream, COPY))

    assert result["served"]["digest"] == images.split(pinned)[1] and result["served"]["runnable"]
    upstream.stop()
    clients.registry = registry
    clients.assert_whole(pinned, artifact)
    assert copy(source, result, follow=False)["served"] == result["served"]


def test_a_refresh_only_looks_and_then_follows_the_tag_and_a_late_signature(registry, upstream, copy):
    images.push(upstream, "web:1", first := images.multi_arch("one", docker=True))
    with Front(upstream) as front:
        source = image_source("web", front, "web:1")
        result, stored = copy(source), images.snapshot(registry.root, times=True)
        front.requests.clear()
        assert copy(source, result)["served"] == result["served"]
        assert [path for method, path, _ in front.requests if method != "HEAD" and "/referrers/" not in path] == []
        assert images.snapshot(registry.root, times=True) == stored

    source = image_source("web", upstream, "web:1")
    images.push(upstream, f"web:{images.referrer_tag(first, '.sig')}", images.image("signature"))
    assert copy(source, result)["served"]["attachments"] == 1
    images.push(upstream, "web:1", second := images.image("two"))
    assert copy(source, result, follow=False)["served"]["digest"] == first.digest
    assert copy(source, result)["served"]["digest"] == second.digest
    images.assert_pulls(registry, COPY, f"datasets/a/web@{first.digest}")


def test_a_signature_made_here_outlasts_refreshes_and_upstreams_join_it(registry, upstream, copy, tmp_path):
    vendor, auditor = (Clients(upstream, tmp_path / name) for name in ("vendor", "auditor"))
    mine = Clients(registry, tmp_path / "mine")
    vendor.sign(pinned := vendor.build(COPY))
    result = copy(source := image_source("web", upstream, COPY))
    mine.sign(pinned)
    copy(source, result, follow=False)
    copy(source, result)
    mine.assert_signed(pinned)

    auditor.sign(pinned)
    result, stored = copy(source, result), images.snapshot(registry.root, times=True)

    for signer in mine, vendor, auditor:
        signer.registry = registry
        signer.assert_signed(pinned)
    assert copy(source, result)["served"] == result["served"] and images.snapshot(registry.root, times=True) == stored
    (later := Clients(registry, tmp_path / "later")).sign(pinned)
    later.assert_signed(pinned)


def test_a_signature_from_here_that_cannot_be_read_is_not_replaced(registry, upstream, copy):
    images.push(upstream, "web:1", image := images.image("web"))
    images.push(upstream, f"web:{(tag := images.referrer_tag(image, '.sig'))}", images.image("theirs"))
    images.push(registry, f"datasets/a/web:{tag}", mine := images.image("mine"))
    with Front(registry) as target:
        target.intercept = lambda request: (500, {}, b"") if f"/manifests/{mine.digest}" in request.path else None
        result = copy(image_source("web", upstream, "web:1"), registry={"url": target.url})
    assert images.tag_link(registry.root, "datasets/a/web", tag).read_text() == mine.digest
    assert "answered 500" in result["error"]


@pytest.mark.parametrize("follow", [True, False], ids=["refresh", "verify"])
def test_a_signature_made_while_a_job_runs_is_not_replaced(registry, upstream, copy, follow):
    images.push(upstream, "web:1", image := images.image("web"))
    images.push(upstream, f"web:{(tag := images.referrer_tag(image, '.sig'))}", images.image("theirs"))
    result, mine = copy(source := image_source("web", upstream, "web:1")), images.image("mine")

    def sign_meanwhile(request):
        if image.layers[0].digest in request.path:
            images.push(registry, f"datasets/a/web:{tag}", mine)

    with Front(registry) as target:
        target.intercept = sign_meanwhile
        cut_short = copy(source, result, follow=follow, registry={"url": target.url})
    assert images.tag_link(registry.root, "datasets/a/web", tag).read_text() == mine.digest
    assert "changed while the Job ran" in cut_short["error"] and "damaged" not in cut_short
    assert "error" not in copy(source, result, follow=follow)


def test_a_new_signature_is_no_repair_and_a_damaged_one_from_here_is_named(registry, upstream, copy):
    images.push(upstream, "web:1", image := images.image("web"))
    tag, source = images.referrer_tag(image, ".att"), image_source("web", upstream, "web:1")
    images.push(upstream, f"web:{tag}", images.referrer(image, "one"))
    result = copy(source)
    images.push(upstream, f"web:{tag}", images.referrer(image, "two"))
    assert copy(source, result).keys() == {"served", "followed", "log"}

    images.push(registry, f"datasets/a/web:{tag}", mine := images.image("mine"))
    shutil.rmtree(images.blob_path(registry.root, mine.layers[0]).parent)
    assert f"The attachment datasets/a/web:{tag} lacks the blob" in copy(source, result, follow=False)["error"]


def test_an_sbom_attached_here_stays_and_one_that_was_copied_is_replaced(registry, upstream, copy):
    images.push(upstream, "web:1", image := images.image("web"))
    tag, source = images.referrer_tag(image, ".sbom"), image_source("web", upstream, "web:1")
    mine = images.image("mine")
    images.push(registry, f"datasets/mine/web:{tag}", mine)
    for theirs in images.image("first"), images.image("second"):
        images.push(upstream, f"web:{tag}", theirs)
        for to, wanted in ("datasets/mine", mine), ("datasets/a", theirs):
            assert "error" not in copy(source, to=to)
            assert images.tag_link(registry.root, f"{to}/web", tag).read_text() == wanted.digest


def test_referrers_come_from_the_api_too_and_join_those_attached_here(registry, upstream, copy):
    images.push(upstream, "web:1", image := images.image("web"))
    theirs, more, ours = (images.referrer(image, seed) for seed in ("theirs", "more", "ours"))
    for referrer in theirs, more:
        images.push(upstream, "web", referrer)
    images.push(registry, f"datasets/a/web:{images.referrer_tag(image)}", images.index(ours))

    def referrers_api(request):
        if f"/referrers/{image.digest}" in request.path:
            page, link = (
                (more, {}) if "?" in request.path else (theirs, {"Link": '<http://a.invalid/?p=2>; rel="next"'})
            )
            return 200, {"Content-Type": images.OCI_INDEX, **link}, images.index(page).data
        return None

    with Front(upstream) as front:
        front.intercept = referrers_api
        assert copy(image_source("web", front, "web:1"))["served"]["attachments"] == 3
    listed = json.loads(
        registry.crane("manifest", f"{registry.host}/datasets/a/web:{images.referrer_tag(image)}").stdout
    )
    assert {entry["digest"] for entry in listed["manifests"]} == {theirs.digest, more.digest, ours.digest}


def test_what_the_registry_has_under_any_name_is_not_sent_again(registry, upstream, copy):
    base = [images.layer("base", 2 * MIB)]
    images.push(registry, "team/other:1", images.image("other", base=base))
    images.push(upstream, "web:1", images.image("web", base=base))
    with Front(upstream) as source, Front(registry) as target:
        assert "error" not in copy(image_source("web", source, "web:1"), registry={"url": target.url})
        assert source.sent < 10_000 and 0 < target.received < 10_000
    images.assert_pulls(registry, COPY)


def test_cut_downloads_go_on_and_cut_uploads_start_again(registry, upstream, copy):
    images.push(upstream, "web:1", images.image("web", size=5 * MIB))
    with Front(upstream) as source, Front(registry) as target:
        source.cuts = [MIB + 7] * 4
        assert "error" not in copy(image_source("web", source, "web:1"))
        assert not source.cuts and source.sent < 6 * MIB
        images.push(upstream, "web:1", images.image("next", size=MIB))
        target.upload_cuts = 2
        assert "error" not in copy(image_source("web", source, "web:1"), registry={"url": target.url})
    images.assert_pulls(registry, COPY)
    assert not list(registry.root.glob("**/_uploads/*/data"))


@pytest.mark.parametrize("registry", [{}, {"cache": True}], indirect=True, ids=["plain", "cached"])
def test_verifying_puts_back_a_layer_a_tag_and_a_signature_of_the_version_that_is_served(registry, upstream, copy):
    images.push(upstream, "web:1", image := images.multi_arch("web"))
    images.push(upstream, f"web:{(signature := images.referrer_tag(image, '.sig'))}", images.image("signature"))
    result = copy(source := image_source("web", upstream, "web:1"))
    images.push(upstream, "web:1", images.image("moved on"))
    shutil.rmtree(images.blob_path(registry.root, image.children[1].layers[0]).parent)
    for tag in "1", signature:
        shutil.rmtree(images.tag_link(registry.root, "datasets/a/web", tag).parents[1])

    repaired = copy(source, result, follow=False)

    assert (repaired["served"], repaired["repaired"]) == (result["served"], 3)
    images.assert_pulls(registry, COPY, f"datasets/a/web:{signature}")


def test_a_failed_refresh_leaves_the_last_version_and_tells_whether_that_is_whole(registry, upstream, copy):
    images.push(upstream, "web:1", good := images.image("good"))
    result = copy(source := image_source("web", upstream, "web:1"))
    images.push(upstream, "web:1", bad := images.image("bad"))
    images.blob_path(upstream.root, bad.layers[0]).write_bytes(b"x" * bad.layers[0].size)

    failed = copy(source, result)
    assert "DIGEST_INVALID" in failed["error"] and failed["served"] == result["served"]
    assert registry.crane("digest", f"{registry.host}/{COPY}").stdout.strip() == good.digest

    for root in registry.root, upstream.root:
        shutil.rmtree(images.blob_path(root, good.layers[0]).parent)
    failed = copy(source, result)
    assert failed["damaged"] and "served" not in failed and good.layers[0].digest in failed["error"]


@pytest.mark.parametrize("registry", [{"auth": "pusher", "tls": True}], indirect=True)
@pytest.mark.parametrize("upstream", [{"auth": True, "tls": True}], indirect=True)
def test_both_registries_may_want_a_password_and_tls(registry, upstream, copy):
    images.push(upstream, "web:1", images.image("web"))
    source, ca = image_source("web", upstream, "web:1", "pull"), {"ca.crt": upstream.ca_file.read_text()}

    assert "under ca.crt" in copy(source, secret=docker_config(upstream.host))["error"]
    assert "has no account for" in copy(source, secret=ca | docker_config("other.invalid"))["error"]
    wrong = copy(source, secret=ca | docker_config(upstream.host, "wrong-password"))
    assert "answered 401" in wrong["error"] and "wrong-password" not in str(wrong)
    assert "error" not in copy(source, secret=ca | docker_config(upstream.host))
    assert "error" not in copy(source, secret=ca | {"username": "tester\n", "password": f"{PASSWORD}\r\n"})
    images.assert_pulls(registry, COPY)


@pytest.mark.parametrize("registry", [{"auth": "pusher"}], indirect=True)
def test_credentials_go_to_the_token_service_and_follow_no_redirect(registry, upstream, copy):
    images.push(upstream, "web:1", image := images.image("web"))
    with Front(upstream) as front, FileServer() as bucket, FileServer() as tokens:
        service = tokens.serve("/token", b'{"token": "a-token"}')
        realm = {"WWW-Authenticate": f'Bearer realm="{service}"'}
        layer = bucket.serve("/layer", image.layers[0].data) + "?signature=signed-link"

        def guarded(request):
            if request.headers.get("Authorization") != "Bearer a-token":
                return 401, realm, b""
            return (307, {"Location": layer}, b"") if image.layers[0].digest in request.path else None

        front.intercept = guarded
        source, secret = image_source("web", front, "web:1", "pull"), docker_config(front.host)
        # Nor may the place that it redirects to ask for them.
        bucket.intercept = lambda request: (401, {"WWW-Authenticate": f'Bearer realm="{bucket.url}/steal"'}, b"")
        refused = copy(source, secret=secret)
        assert "answered 401" in refused["error"] and "signed-link" not in str(refused)
        bucket.intercept = lambda request: None
        assert "error" not in copy(source, secret=secret)

    assert {headers.get("Authorization") for _, _, headers in bucket.requests} == {None}
    theirs = "Basic " + base64.b64encode(f"tester:{PASSWORD}".encode()).decode()
    assert {headers["Authorization"] for _, _, headers in front.requests + tokens.requests} == {
        theirs,
        "Bearer a-token",
    }


def test_what_cannot_be_copied_is_named_and_publishes_nothing(registry, upstream, copy):
    images.push(upstream, "old:1", images.schema1("old", "old", "1"))
    images.push(upstream, "web:1", image := images.multi_arch("web"))
    shutil.rmtree(images.revision_link(upstream.root, "web", image.children[0]).parent)
    problems = {"none:1": "has no tag 1", "old:1": "schema 1", "web:1": f"no manifest {image.children[0].digest}"}
    for reference, problem in problems.items():
        assert problem in copy(image_source("web", upstream, reference))["error"]
    assert registry.tags("datasets/a/web") == []


def test_a_chart_is_copied_by_its_digest_and_is_nothing_for_nodes(registry, upstream, copy):
    pinned = images.push(upstream, "charts/shop", images.chart("shop", "1.0.0"))
    assert "runnable" not in copy(image_source("shop", upstream, pinned))["served"]
    images.assert_pulls(registry, "datasets/a/shop:latest", fast=True)


def test_a_copy_that_does_not_fit_or_whose_upstream_fails_leaves_no_data(registry, upstream, copy):
    base = [images.layer("base", 2 * MIB)]
    images.push(registry, "team/other:1", images.image("other", base=base))
    images.push(upstream, "web:1", image := images.image("web", base=base, size=MIB))
    source, before = image_source("web", upstream, "web:1"), registry.stored_blobs()
    assert "It needs 1.0 MiB" in copy(source, room=MIB // 2)["error"] and registry.stored_blobs() == before

    images.blob_path(upstream.root, image.layers[1]).write_bytes(image.layers[1].data[:-9])
    assert "does not have the size" in copy(source, room=2 * MIB)["error"]
    assert not list(registry.root.glob("**/_uploads/*/data"))


def test_without_upstream_a_new_dataset_serves_the_whole_copy_that_is_there(registry, upstream, copy):
    images.push(upstream, "web:1", image := images.multi_arch("web"))
    result = copy(source := image_source("web", upstream, "web:1"))
    failed = copy(source | {"plainHTTP": False})
    assert "set plainHTTP" in failed["error"] and failed["served"] == result["served"]
    assert "served" not in copy(image_source("web", upstream, f"web:1@{images.image('another').digest}"))
    shutil.rmtree(images.blob_path(registry.root, image.children[0].layers[0]).parent)
    assert copy(source | {"plainHTTP": False}).keys() == {"error", "log"}


def test_without_upstream_a_users_image_under_the_same_tag_is_not_taken_for_a_copy(registry, upstream, copy):
    images.push(registry, COPY, images.image("mine"))
    stored = images.snapshot(registry.root)
    assert copy(image_source("web", upstream, "web:1")).keys() == {"error", "log"}
    assert images.snapshot(registry.root) == stored


@pytest.mark.parametrize("lost", ["link", "data"])
def test_verifying_writes_lost_receipts_again(registry, upstream, copy, lost):
    images.push(upstream, "web:1", images.multi_arch("web"))
    result, stored = copy(source := image_source("web", upstream, "web:1")), images.snapshot(registry.root)
    receipts = [path.parent.name for path in registry.root.glob("**/data") if b"lowtide.receipt" in path.read_bytes()]
    assert len(receipts) == 3
    for receipt in receipts:
        shutil.rmtree(next(registry.root.glob(f"**/{receipt}/{lost}")).parent)
    assert "repaired" not in copy(source, result, follow=False) and images.snapshot(registry.root) == stored
