"""What a bucket may hold, and what a server may answer. Tests of faults that people have reported name the report."""

import re

import pytest

from lowtide.errors import Refused
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, TAG
from lowtide_cleaner.storage.s3 import bucket as requests
from testbed.builders import images
from testbed.faults.s3_proxy import Answer, error
from testbed.servers.processes import free_port
from testbed.servers.s3 import ACCESS_KEY, SECRET_KEY

KEPT, GARBAGE = images.image("kept"), images.image("garbage")
GARBAGE_BYTES = sum(GARBAGE.closure.values())
DELETE = r"^POST .*\?delete"
both_ways = pytest.mark.parametrize("online", [True, False], ids=["online", "offline"])


@pytest.fixture(autouse=True)
def filled(collect):
    collect.write({"app:kept": KEPT, "app:old": GARBAGE})


def keys_in(request):
    return re.findall("<Key>(.*?)</Key>", request.body.decode())


def fail_keys(bucket, code, fails):
    """A rule that deletes a batch, except the keys for which `fails` is true."""

    def rule(request, _):
        failed = {key: fails(key) for key in keys_in(request)}
        bucket.delete(key.removeprefix(bucket.prefix) for key in failed if not failed[key])
        parts = [
            f"<Error><Key>{key}</Key><Code>{code}</Code></Error>"
            if failed[key]
            else f"<Deleted><Key>{key}</Key></Deleted>"
            for key in failed
        ]
        return Answer(200, f"<DeleteResult>{''.join(parts)}</DeleteResult>".encode())

    return rule


def test_folder_markers_are_ignored(bucket, collect):
    """distribution 2387 and 3200"""
    markers = {key[: slash.end()] for key in bucket.entries() for slash in re.finditer("/", key)}
    for marker in markers:
        bucket.put(marker, b"")
    outcome = collect("app:kept")
    assert (outcome.freed, outcome.unknown, outcome.damage) == (GARBAGE_BYTES, [], [])
    assert bucket.stored_blobs() == KEPT.closure


@pytest.mark.parametrize("uploading", [False, True])
def test_a_wrongly_empty_listing_is_refused(bucket, s3_proxy, collect, uploading):
    """distribution 4932"""
    if uploading:
        key = bucket.prefix + layout.file_of(layout.UPLOAD, "app", "live")
        bucket.client.create_multipart_upload(Bucket=bucket.name, Key=key)
    before = bucket.snapshot()
    empty = Answer(200, b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>")
    s3_proxy.on("^GET (?=.*list-type=2).*prefix=[^&]*/repositories/", lambda *_: empty)
    with pytest.raises(Refused, match="no repository"):
        collect("app:kept")
    assert bucket.snapshot() == before


@pytest.mark.parametrize(
    "body", [b"", b"<html>Welcome</html>", b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"]
)
def test_a_listing_that_is_cut_short_deletes_nothing(bucket, s3_proxy, collect, body):
    before = bucket.snapshot()
    s3_proxy.on("^GET (?=.*list-type=2).*prefix=[^&]*/repositories/(&|$)", lambda *_: Answer(200, body))
    with pytest.raises(OSError, match="listing"):
        collect("app:kept")
    assert bucket.snapshot() == before


@both_ways
@pytest.mark.parametrize("tells", [True, False], ids=["says so", "only marks"])
def test_what_a_versioned_bucket_keeps_is_not_counted_as_freed(bucket, s3_proxy, collect, caplog, online, tells):
    """harbor 21157. garage has no versions, so the proxy answers as a server does that has them."""

    def mark(_, forward):
        return Answer(200, forward().body.replace(b"</Deleted>", b"<DeleteMarker>true</DeleteMarker></Deleted>"))

    enabled = Answer(200, b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>")
    s3_proxy.on(r"\?versioning", lambda *_: enabled if tells else error(403, "AccessDenied"))
    s3_proxy.on(DELETE, mark)
    outcome = collect("app:kept", online=online)
    assert (outcome.freed, len(outcome.removed), bucket.stored_blobs()) == (0, 1, KEPT.closure)
    assert ("bucket is versioned" in caplog.text) == tells


def test_abandoned_multipart_uploads_are_aborted_and_a_live_one_is_spared(bucket, registry, collect, monkeypatch):
    """harbor 17651"""
    live, abandoned = (images.start_upload(registry, "app", b"12345") for _ in range(2))
    for key in (bucket.prefix + layout.blob_file(GARBAGE.digest), "another program's"):
        bucket.client.create_multipart_upload(Bucket=bucket.name, Key=key)
    delete, ids = requests.Bucket.delete, {url: re.search("uploads/([^?]+)", url)[1] for url in (live, abandoned)}

    def go_on_after_the_plan(this, keys, *rest):
        if any("/tags/old/current" in key for key in keys):
            [upload] = [upload for upload in bucket.multipart_uploads() if ids[live] in upload["Key"]]
            place = {"Bucket": bucket.name, "Key": upload["Key"], "UploadId": upload["UploadId"]}
            bucket.client.upload_part(**place, PartNumber=2, Body=b"6")
        return delete(this, keys, *rest)

    collect("app:kept", min_age=3600)
    assert len(bucket.multipart_uploads()) == 4
    monkeypatch.setattr(requests.Bucket, "delete", go_on_after_the_plan)
    assert collect("app:kept").freed == GARBAGE_BYTES + 5
    left = ["another program's", bucket.prefix + layout.file_of(layout.UPLOAD, "app", ids[live])]
    assert sorted(upload["Key"] for upload in bucket.multipart_uploads()) == left
    assert {key.split("/")[6] for key in bucket.entries() if "_uploads" in key} == {ids[live]}


@pytest.mark.parametrize("damaged", [TAG, MANIFEST, LAYER, BLOB])
def test_damage_is_named_and_protected_and_the_rest_is_cleaned(bucket, collect, damaged):
    victim = images.image("victim")
    collect.write({"hurt:v1": victim})
    key = layout.file_of(damaged, "hurt", {TAG: "v1", LAYER: victim.layers[0].digest}.get(damaged, victim.digest))
    bucket.put(key, victim.data + b"trailing" if damaged == BLOB else b"")
    assert [damage.path for damage in collect("app:kept", "hurt:v1").damage] == [key]
    assert bucket.stored_blobs().keys() == {*KEPT.closure, *victim.closure}


@both_ways
def test_unknown_keys_and_other_roots_are_left_alone(bucket, collect, online):
    folders = (layout.folder_of(BLOB, "", GARBAGE.digest), layout.folder_of(TAG, "app", "old"))
    unknown = [f"{folder}/{name}" for folder in folders for name in ("data.bak", "a b+c%2F&<é")]
    for key in unknown:
        bucket.put(key, b"mine")
    neighbour = {"Bucket": bucket.name, "Key": f"{bucket.prefix[:-1]}2/{layout.blob_file(GARBAGE.digest)}"}
    bucket.client.put_object(**neighbour, Body=b"theirs")
    outcome = collect("app:kept", online=online)
    assert (outcome.freed, outcome.unknown) == (GARBAGE_BYTES, sorted(unknown))
    assert {bucket.get(key) for key in unknown} == {b"mine"}
    assert bucket.client.get_object(**neighbour)["Body"].read() == b"theirs"


def test_throttling_only_slows_a_run_down(bucket, s3_proxy, collect):
    seen = set()

    def is_first(what):
        return what not in seen and not seen.add(what)

    def throttle(request, _):
        kind = (request.line.split()[0], "list-type" in request.line, "x-amz-copy-source" in request.headers)
        return is_first(kind) and error(503, "SlowDown")

    s3_proxy.on("", throttle)
    s3_proxy.on(DELETE, fail_keys(bucket, "SlowDown", is_first))
    outcome = collect("app:kept")
    assert (outcome.freed, outcome.damage, bucket.stored_blobs()) == (GARBAGE_BYTES, [], KEPT.closure)
    assert {("PUT", False, True), ("GET", True, False), ("POST", False, False)} <= seen


@both_ways
@pytest.mark.parametrize("stuck", ["/tags/old/current/", "/revisions/", "/_layers/", "/blobs/"])
def test_a_key_that_cannot_be_deleted_is_named_and_breaks_nothing(bucket, s3_proxy, collect, online, stuck):
    s3_proxy.on(DELETE, fail_keys(bucket, "AccessDenied", lambda key: stuck in key))
    outcome = collect("app:kept", online=online)
    assert outcome.damage and all(
        stuck in damage.path and "AccessDenied" in damage.problem for damage in outcome.damage
    )
    assert outcome.freed == GARBAGE_BYTES + sum(KEPT.closure.values()) - sum(bucket.stored_blobs().values())
    if layout.file_of(MANIFEST, "app", GARBAGE.digest) in bucket.entries():
        assert bucket.stored_blobs() == KEPT.closure | GARBAGE.closure
        assert len(bucket.entries(f"{layout.REPOSITORIES}/app/_layers/")) == 4
    s3_proxy.lift_all()
    assert collect("app:kept", online=online).damage == []
    assert (bucket.stored_blobs(), bucket.leftovers()) == (KEPT.closure, [])


@pytest.mark.parametrize(
    "answer",
    [error(403, "AccessDenied"), Answer(200, b"<CopyObjectResult></CopyObjectResult>")],
    ids=["refused", "lost"],
)
def test_a_blob_without_a_copy_is_not_deleted(bucket, s3_proxy, collect, answer):
    layer = GARBAGE.layers[0]
    s3_proxy.on("^PUT", lambda request, _: layer.digest[7:] in request.headers.get("x-amz-copy-source", "") and answer)
    assert [damage.path for damage in collect("app:kept").damage] == [layout.blob_file(layer.digest)]
    assert bucket.stored_blobs() == KEPT.closure | {layer.digest: layer.size}


def test_a_large_blob_is_copied_in_parts_both_ways(bucket, s3_proxy, collect, monkeypatch):
    large = images.image("large", size=6 << 20)
    collect.write({"app:large": large})
    monkeypatch.setattr(requests, "COPY_LIMIT", 5 << 20)
    collect("app:kept", undo_window=3600)
    assert bucket.stored_blobs() == KEPT.closure
    with collect.quarantines() as quarantines:
        quarantines.restore(["app:large"])
    assert bucket.get(layout.blob_file(large.layers[0].digest)) == large.layers[0].data
    assert sum("partNumber=" in request.line for request in s3_proxy.requests) == 4


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        ({"bucket": "absent"}, "NoSuchBucket"),
        ({"accesskey": "GK" + "1" * 24}, "403"),
        ({"secretkey": "cd" * 32}, "403"),
        ({"regionendpoint": "http://127.0.0.1:port"}, "Cannot set up S3"),
        ({"regionendpoint": "closed"}, "Cannot list"),
        ({"accesskey": None, "secretkey": None}, "credentials"),
        ({"secretkey": None}, "credentials"),
        ({"rootdirectory": "/"}, "no docker/ prefix"),
    ],
    ids=["bucket", "key", "secret", "bad endpoint", "closed endpoint", "no keys", "half the keys", "root"],
)
def test_bad_config_gives_one_message_and_no_secret(bucket, lowtide, wrong, says):
    if wrong.get("regionendpoint") == "closed":
        wrong = {"regionendpoint": f"http://127.0.0.1:{free_port()}"}
    config = {"registry": {"storage": {"s3": bucket.config | wrong}}}
    result = lowtide("gc", "run", "--offline", "--yes", config=config).expect(2)
    [message] = result.stderr.splitlines()
    assert says in message
    for secret in filter(None, (ACCESS_KEY, SECRET_KEY, wrong.get("accesskey"), wrong.get("secretkey"))):
        assert secret not in result.stdout + message
