"""Requests to an S3 bucket. Keys are relative to the registry's root directory, and failures are OSErrors."""

import base64
import errno
import hashlib
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NamedTuple

import boto3
import botocore.session
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from lowtide.config import S3Config
from lowtide.connections import proxy_for
from lowtide.errors import ConfigError
from lowtide_cleaner.model import layout
from lowtide_cleaner.runtime.parallel import WORKERS, in_parallel
from lowtide_cleaner.storage.s3.direct import Direct

BATCH = 1000
# The most that one CopyObject takes.
COPY_LIMIT = 5 * 10**9
_COPY_PART = 512 << 20
_TRIES = 8
_AMAZON = "https://s3.amazonaws.com"
_MISSING = ("NoSuchKey", "NoSuchUpload", "404")
# The other classes bill an object for weeks or months, however soon it goes.
_NO_MINIMUM_STAY = (None, "REDUCED_REDUNDANCY", "OUTPOSTS", "EXPRESS_ONEZONE")
_PASSING = ("SlowDown", "InternalError", "ServiceUnavailable", "OperationAborted")
# Asked before each try of a delete, the client's own retries too: backing off can outlast the lock.
_GUARD: ContextVar[Callable[[], None]] = ContextVar("guard", default=lambda: None)


class Entry(NamedTuple):
    key: str
    size: int
    mtime: int
    etag: str


class Deleted(NamedTuple):
    # Why, by key.
    failed: dict[str, str]
    # Keys whose data a versioned bucket keeps.
    marked: set[str]


def nanoseconds(timestamp: str) -> int:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1000) * 1_000_000


class Bucket:
    def __init__(self, config: S3Config) -> None:
        root = config.rootdirectory.strip("/")
        self.name, self._root = config.bucket, f"{root}/" if root else ""
        self.location = f"s3://{self.name}/{root}".rstrip("/")
        self._client, self._direct = _connect(config)
        # What the registry gives its own objects, as a bucket's policy may demand it.
        self._attributes: dict[str, str] = {}
        if config.encrypt:
            self._attributes["ServerSideEncryption"] = "aws:kms" if config.keyid else "AES256"
            self._attributes |= {"SSEKMSKeyId": config.keyid} if config.keyid else {}
        if config.storageclass.upper() not in ("NONE", "STANDARD"):
            self._attributes["StorageClass"] = config.storageclass.upper()
        if config.objectacl != "private":
            self._attributes["ACL"] = config.objectacl

    def page(self, prefix: str, after: str = "", token: str = "", limit: int = BATCH) -> tuple[list[Entry], str]:
        """Some keys in order, and the token for more."""
        start = {"ContinuationToken": token} if token else {"StartAfter": self._root + after} if after else {}
        answer = self._direct.page(self._root + prefix, limit, start) or self._call(
            "list_objects_v2", prefix, Prefix=self._root + prefix, MaxKeys=limit, **start
        )
        token = answer.get("NextContinuationToken", "") if answer.get("IsTruncated") else ""
        if "IsTruncated" not in answer or (answer["IsTruncated"] and not token):
            raise OSError(errno.EIO, "The listing is incomplete", f"{self.location}/{prefix}")
        cut = len(self._root)
        return [
            Entry(
                entry["Key"][cut:], entry["Size"], nanoseconds(entry["LastModified"]), entry.get("ETag", "").strip('"')
            )
            for entry in answer.get("Contents", ())
        ], token

    def entries(self, prefix: str) -> list[Entry]:
        found, token = self.page(prefix)
        while token:
            more, token = self.page(prefix, token=token)
            found += more
        return found

    def folders(self, prefix: str) -> list[str]:
        pages = self._pages("list_objects_v2", prefix, Delimiter="/")
        return [entry["Prefix"].split("/")[-2] for page in pages for entry in page.get("CommonPrefixes", ())]

    def get(self, key: str, limit: int | None = None, small: bool = False) -> bytes:
        if small and (whole := self._direct.get(self._root + key)) is not None:
            return whole[:limit]
        with self._translated(key), self._call("get_object", key, Key=self._root + key)["Body"] as body:
            data = bytearray()
            # Reading to the end is what checks the length.
            while (limit is None or len(data) < limit) and (chunk := body.read(1 << 20)):
                data += chunk
            return bytes(data[:limit])

    def stream(self, key: str) -> Iterator[bytes]:
        with self._translated(key):
            yield from self._call("get_object", key, Key=self._root + key)["Body"].iter_chunks(1 << 20)

    def size(self, key: str) -> int | None:
        """None if there is no such key."""
        try:
            return int(self._call("head_object", key, Key=self._root + key)["ContentLength"])
        except FileNotFoundError:
            return None

    def put(self, key: str, data: bytes) -> None:
        self._call("put_object", key, Key=self._root + key, Body=data, **self._attributes_of(key))

    def copy(self, source: str, target: str, size: int) -> None:
        origin, key = {"Bucket": self.name, "Key": self._root + source}, self._root + target
        if size <= COPY_LIMIT:
            self._call("copy_object", source, Key=key, CopySource=origin, **self._attributes_of(target))
            return
        parts = TransferConfig(multipart_threshold=COPY_LIMIT, multipart_chunksize=min(_COPY_PART, COPY_LIMIT))
        with self._translated(source):
            self._client.copy(origin, self.name, key, ExtraArgs=self._attributes_of(target), Config=parts)

    def delete(self, keys: Sequence[str], guard: Callable[[], None] = lambda: None) -> Deleted:
        """Exact keys, in batches. Each key's result is checked: a batch is answered 200 whatever became of them."""

        def delete_batch(start: int) -> Deleted:
            _GUARD.set(guard)
            return self._delete_batch([{"Key": self._root + key} for key in keys[start : start + size]])

        size, result = min(BATCH, max(len(keys) // 4, 100)), Deleted({}, set())
        for failed, marked in in_parallel(delete_batch, range(0, len(keys), size)):
            result.failed.update(failed)
            result.marked.update(marked)
        return result

    def remove(self, *keys: str) -> None:
        for key, problem in self.delete(keys).failed.items():
            raise OSError(errno.EIO, f"It cannot be deleted: {problem}", f"{self.location}/{key}")

    def is_versioned(self) -> bool:
        try:
            return self._call("get_bucket_versioning", "").get("Status") in ("Enabled", "Suspended")
        except OSError:
            # Not every server or policy allows the question. The answers to deletes tell as well.
            return False

    def remove_versions(self, prefix: str) -> None:
        for page in self._pages("list_object_versions", prefix):
            found = [*page.get("Versions", ()), *page.get("DeleteMarkers", ())]
            self._delete_batch([{"Key": entry["Key"], "VersionId": entry["VersionId"]} for entry in found])

    def multipart_uploads(self, *prefixes: str, keys: Iterable[str] = ()) -> list[Entry]:
        """Those under `prefixes` and those of `keys`, with their parts' size and time, and ids in place of ETags.

        MinIO takes a prefix for a whole key. Without one, it lists only what began on that server since its start.
        """

        def listed(key: str) -> list[dict[str, Any]]:
            pages = self._pages("list_multipart_uploads", key, Prefix=key and self._root + key)
            return [upload for page in pages for upload in page.get("Uploads", ())]

        def describe(upload: dict[str, Any]) -> Entry | None:
            key, number = upload["Key"][len(self._root) :], upload["UploadId"]
            try:
                with self._translated(key):
                    pages = self._client.get_paginator("list_parts").paginate(
                        Bucket=self.name, Key=upload["Key"], UploadId=number
                    )
                    parts = [part for page in pages for part in page.get("Parts", ())]
            except FileNotFoundError:
                return None
            times = [upload["Initiated"], *(part["LastModified"] for part in parts)]
            return Entry(key, sum(part["Size"] for part in parts), max(map(nanoseconds, times)), number)

        below = tuple(self._root + prefix for prefix in prefixes)
        uploads = [upload for upload in listed("") if upload["Key"].startswith(below)] if below else []
        seen = {upload["Key"] for upload in uploads}
        unseen = [key for key in keys if self._root + key not in seen]
        uploads += [upload for found in in_parallel(listed, unseen) for upload in found]
        return [entry for entry in in_parallel(describe, uploads) if entry]

    def abort(self, upload: Entry) -> None:
        with suppress(FileNotFoundError):
            self._call("abort_multipart_upload", upload.key, Key=self._root + upload.key, UploadId=upload.etag)

    def _attributes_of(self, key: str) -> dict[str, str]:
        """Lowtide's own files, the quarantine among them, stay for days at most."""
        is_costly = key.startswith(f"{layout.OWN}/") and self._attributes.get("StorageClass") not in _NO_MINIMUM_STAY
        return self._attributes | ({"StorageClass": "STANDARD"} if is_costly else {})

    def _delete_batch(self, objects: list[dict[str, str]]) -> Deleted:
        result, cut = Deleted({}, set()), len(self._root)
        for attempt in range(_TRIES):
            if not objects:
                break
            time.sleep(random.uniform(0, 0.05 * (2**attempt - 1)))
            answer = self._call("delete_objects", objects[0]["Key"][cut:], Delete={"Objects": objects})
            done = {entry["Key"]: entry.get("DeleteMarker") for entry in answer.get("Deleted", ())}
            codes = {entry["Key"]: entry.get("Code", "") for entry in answer.get("Errors", ())}
            result.marked.update(key[cut:] for key, marked in done.items() if marked)
            for key in (entry["Key"] for entry in objects):
                if key in done or codes.get(key) in _MISSING:
                    result.failed.pop(key[cut:], None)
                else:
                    result.failed[key[cut:]] = codes.get(key) or "the answer does not mention it"
            objects = [entry for entry in objects if codes.get(entry["Key"]) in _PASSING]
        return result

    def _pages(self, operation: str, prefix: str, **arguments: Any) -> Iterator[dict[str, Any]]:
        with self._translated(prefix):
            paginator = self._client.get_paginator(operation)
            yield from paginator.paginate(**{"Bucket": self.name, "Prefix": self._root + prefix} | arguments)

    def _call(self, operation: str, key: str, **arguments: Any) -> Any:
        with self._translated(key):
            return getattr(self._client, operation)(Bucket=self.name, **arguments)

    @contextmanager
    def _translated(self, key: str) -> Iterator[None]:
        """Only an error's code is passed on, as some servers quote the access key in its text."""
        where = f"{self.location}/{key}"
        try:
            yield
        except ClientError as error:
            code = error.response["Error"].get("Code", "")
            status = error.response["ResponseMetadata"].get("HTTPStatusCode")
            number = errno.ENOENT if code in _MISSING else errno.EACCES if status in (401, 403) else errno.EIO
            raise OSError(number, f"S3 answered {status} {code}", where) from None
        except (BotoCoreError, Boto3Error) as error:
            raise OSError(errno.EIO, str(error), where) from None


def _connect(config: S3Config) -> tuple[Any, Direct]:
    session = botocore.session.get_session()
    # Its own parser of times takes most of a listing's processor time.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    endpoint = config.regionendpoint
    if endpoint and "://" not in endpoint:
        endpoint = f"{'https' if config.secure else 'http'}://{endpoint}"
    path_style = bool(endpoint) if config.forcepathstyle is None else config.forcepathstyle
    options = Config(
        connect_timeout=5,
        read_timeout=60,
        # Standard mode backs off on throttling.
        retries={"mode": "standard", "max_attempts": _TRIES},
        max_pool_connections=2 * WORKERS,
        parameter_validation=False,
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        use_dualstack_endpoint=config.usedualstack,
        use_fips_endpoint=config.usefipsendpoint,
        signature_version="s3v4",
        # "auto" would be path style at an endpoint, and would sign for Amazon's global host in place of the region's.
        s3={"addressing_style": "path" if path_style else "virtual"},
    )
    secrets = (config.accesskey, config.secretkey, config.sessiontoken)
    key, secret, token = (value.get_secret_value() or None if value else None for value in secrets)
    try:
        proxy = proxy_for(endpoint or _AMAZON)
        client = boto3.Session(key, secret, token, config.region, session).client(
            "s3",
            endpoint_url=endpoint or None,
            use_ssl=config.secure,
            verify=False if config.skipverify else None,
            config=options.merge(Config(proxies=dict.fromkeys(("http", "https"), proxy) if proxy else {})),
        )
        direct = Direct(client, session, config.bucket, not config.skipverify)
    except (BotoCoreError, ClientError, ValueError) as error:
        raise ConfigError(
            f"Cannot set up S3: {str(error).rstrip('.')}. Check registry.storage.s3 and the credentials."
        ) from None
    client.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
    client.meta.events.register("before-sign.s3.DeleteObjects", lambda **_: _GUARD.get()())
    return client, direct


def _add_md5(request: Any, **_: Any) -> None:
    """Many servers other than Amazon's know no other checksum."""
    del request.headers["Content-MD5"]
    request.headers["Content-MD5"] = base64.b64encode(
        hashlib.md5(request.body, usedforsecurity=False).digest()
    ).decode()
