"""What garage does not have: versions, storage classes, and MinIO's way with multipart uploads."""

import re

import pytest

from lowtide.config import S3Config
from lowtide_cleaner.model import layout
from lowtide_cleaner.storage.s3 import bucket as requests
from testbed.builders import images
from testbed.faults.s3_proxy import S3Proxy, error

KEPT, GARBAGE = images.image("kept"), images.image("garbage")


@pytest.fixture
def bucket(minio):
    return minio.bucket()


@pytest.fixture
def s3_proxy(minio):
    with S3Proxy(minio) as proxy:
        yield proxy


@pytest.mark.parametrize("restarted", [False, True])
def test_a_live_upload_is_spared_and_an_abandoned_one_goes(minio, bucket, registry, collect, monkeypatch, restarted):
    collect.write({"app:kept": KEPT, "app:old": GARBAGE})
    urls = [images.start_upload(registry, "app", b"12345") for _ in range(2)]
    ids = [re.search("uploads/([^?]+)", url)[1] for url in urls]
    live, abandoned = (bucket.prefix + layout.file_of(layout.UPLOAD, "app", each) for each in ids)
    if restarted:
        minio.restart()

    def uploads(key):
        return bucket.client.list_multipart_uploads(Bucket=bucket.name, Prefix=key).get("Uploads", [])

    def go_on_after_the_plan(this, keys, *rest, delete=requests.Bucket.delete):
        if any("/tags/old/current" in key for key in keys):
            place = {"Bucket": bucket.name, "Key": live, "UploadId": uploads(live)[0]["UploadId"]}
            bucket.client.upload_part(**place, PartNumber=2, Body=b"6")
        return delete(this, keys, *rest)

    monkeypatch.setattr(requests.Bucket, "delete", go_on_after_the_plan)
    assert collect("app:kept").freed == sum(GARBAGE.closure.values()) + 5
    assert (len(uploads(live)), uploads(abandoned)) == (1, [])
    assert {key.split("/")[6] for key in bucket.entries() if "_uploads" in key} == {ids[0]}


def test_a_copy_that_died_is_aborted_and_another_programs_upload_is_not(bucket, collect):
    collect.write({"app:kept": KEPT})
    for key in (bucket.prefix + layout.blob_file(GARBAGE.digest), "theirs"):
        bucket.client.create_multipart_upload(Bucket=bucket.name, Key=key)
    collect("app:kept")
    assert [upload["Key"] for upload in bucket.multipart_uploads()] == ["theirs"]


@pytest.mark.parametrize("state", ["Enabled", "Suspended"])
def test_a_versioned_bucket_frees_nothing_restores_all_and_keeps_no_copy(bucket, registry, collect, caplog, state):
    def versions(prefix):
        found = bucket.client.list_object_versions(Bucket=bucket.name, Prefix=bucket.prefix + prefix)
        return [*found.get("Versions", ()), *found.get("DeleteMarkers", ())]

    bucket.client.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    collect.write({"app:kept": KEPT, "app:old": GARBAGE})
    bucket.client.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": state})
    collect("app:kept", undo_window=3600)
    images.assert_gone(registry, "app:old")
    with collect.quarantines() as quarantines:
        quarantines.restore(["app:old"])
    images.assert_pulls(registry, "app:old", fast=True)

    outcome = collect("app:kept", undo_window=0)
    assert (outcome.freed, len(outcome.removed), bucket.stored_blobs()) == (0, 1, KEPT.closure)
    assert "bucket is versioned" in caplog.text and versions(layout.blob_file(GARBAGE.digest))
    assert not [entry["Key"] for entry in versions("lowtide/") if "/quarantine/" in entry["Key"]]
    images.assert_pulls(registry, "app:kept", fast=True)


def test_only_the_registrys_own_keys_get_a_class_that_is_billed_for_months(bucket, s3_proxy, collect):
    collect.write({"app:kept": KEPT, "app:old": GARBAGE})
    collect.config |= {"storageclass": "standard_ia"}
    collect("app:kept", undo_window=3600)
    # MinIO has no such class.
    with pytest.raises(OSError, match="InvalidStorageClass"), collect.quarantines() as quarantines:
        quarantines.restore(["app:old"])
    puts = [request for request in s3_proxy.requests if request.line.startswith("PUT")]
    classes = {("/lowtide/" in request.line, request.headers["x-amz-storage-class"]) for request in puts}
    assert classes == {(True, "STANDARD"), (False, "STANDARD_IA")}


def test_a_server_that_refuses_path_style_is_asked_by_virtual_host(s3_proxy, collect, monkeypatch):
    def connect(config, real=requests._connect):
        styles.append(config.forcepathstyle)
        return real(S3Config(**collect.config))

    styles = []
    s3_proxy.on("^GET", lambda *_: len(styles) == 1 and error(403, "SecondLevelDomainForbidden"))
    monkeypatch.setattr(requests, "_connect", connect)
    collect.config |= {"forcepathstyle": None}
    collect.storage()
    assert styles == [None, False]
