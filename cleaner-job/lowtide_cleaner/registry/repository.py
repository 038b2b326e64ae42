"""One repository of a registry: its manifests and blobs, to read and to write."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import urllib3
from urllib3 import BaseHTTPResponse as Response

from lowtide.errors import LowtideError, Reason, Refused
from lowtide.image_names import is_digest
from lowtide_cleaner.model.manifests import ACCEPT, MAX_MANIFEST_BYTES, OCI_INDEX
from lowtide_cleaner.registry.client import Client
from lowtide_cleaner.registry.http import RETRY_PAUSES, Answer, Headers, failure, resumed

_BYTES = {"Content-Type": "application/octet-stream"}
# On S3, the registry copies the whole blob before it answers.
_COMMIT_TIMEOUT = urllib3.Timeout(connect=5, read=3600)
# What registries without the referrers API answer to it.
_NO_REFERRERS = (400, 401, 403, 404, 405, 406, 501)
_MOST_PAGES = 100
_ERROR_CODE = re.compile(rb'"code":\s*"([A-Z_]{1,40})"').search


class Document(NamedTuple):
    """A manifest as it is stored."""

    digest: str
    media_type: str
    data: bytes

    @classmethod
    def of(cls, manifest: dict[str, Any]) -> "Document":
        data = json.dumps({"schemaVersion": 2, **manifest}, separators=(",", ":")).encode()
        return cls(sha256(data), manifest["mediaType"], data)


class Repository:
    def __init__(self, client: Client, name: str) -> None:
        self.client, self.name = client, name
        self._pushing = f"repository:{name}:pull,push"

    def __str__(self) -> str:
        return f"{urlsplit(self.client.url).netloc}/{self.name}"

    def resolve(self, tag: str) -> str | None:
        """By a HEAD, which registries don't count as a pull."""
        answer = self.client.read(self.name, f"manifests/{tag}", 0, ACCEPT, "HEAD")
        if answer.status == 404:
            return None
        if answer.status == 200 and is_digest(digest := answer.headers.get("Docker-Content-Digest", "")):
            return str(digest)
        return found.digest if (found := self.manifest(tag)) else None

    def manifest(self, version: str) -> Document | None:
        """Whether the data fits a digest that was asked for is the caller's to check."""
        answer = self.client.read(self.name, f"manifests/{version}", MAX_MANIFEST_BYTES + 1, ACCEPT)
        if answer.status == 404:
            return None
        self._expect(answer, 200)
        media_type = answer.headers.get("Content-Type", "").partition(";")[0]
        return Document(version if is_digest(version) else sha256(answer.data), media_type, answer.data)

    def referrers(self, digest: str) -> list[bytes]:
        """The pages of the referrers API, each an index. There are none where the registry has no such API."""
        pages: list[bytes] = []
        path = f"referrers/{digest}"
        while len(pages) < _MOST_PAGES:
            answer = self.client.read(self.name, path, MAX_MANIFEST_BYTES, OCI_INDEX)
            is_index = answer.headers.get("Content-Type", "").startswith(OCI_INDEX)
            if not pages and (answer.status in _NO_REFERRERS or (answer.status == 200 and not is_index)):
                return []
            pages.append(self._expect(answer, 200).data)
            if not answer.next_query:
                return pages
            path = f"referrers/{digest}?{answer.next_query}"
        raise LowtideError(f"{self}@{digest} has more than {_MOST_PAGES} pages of referrers.")

    def has(self, digest: str) -> bool:
        """Where the registry redirects to a bucket that can't be reached from here, its word counts."""
        try:
            return self.size_of(digest) is not None
        except Refused:
            return self.client.has_blob(self.name, digest)

    def size_of(self, digest: str) -> int | None:
        """None unless the blob's last byte is served: a cache goes on stating a size when the data is gone."""
        head = self.client.read(self.name, f"blobs/{digest}", 0, method="HEAD")
        if head.status == 404:
            return None
        if not (size := int(self._expect(head, 200).headers.get("Content-Length", 0))):
            return 0
        with self.client.fetch(self.name, f"blobs/{digest}", {"Range": f"bytes={size - 1}-"}) as response:
            with suppress(urllib3.exceptions.ProtocolError):
                if response.status in (200, 206) and response.read(1, decode_content=False):
                    return size
            if response.status not in (200, 206, 404, 416, 500):
                raise self._failure(Answer.of(response, 0))
        return None

    def blob(self, digest: str) -> Iterator[bytes]:
        @contextmanager
        def get(headers: Headers) -> Iterator[Response]:
            with self.client.fetch(self.name, f"blobs/{digest}", headers) as response:
                if response.status == 404:
                    raise LowtideError(f"{self} has no blob {digest}.")
                if response.status not in (200, 206):
                    raise self._failure(Answer.of(response, 0))
                yield response

        return resumed(get)

    def put_manifest(self, document: Document, tag: str = "") -> None:
        path, headers = f"{self.name}/manifests/{tag or document.digest}", {"Content-Type": document.media_type}
        self._expect(self.client.write("PUT", self._pushing, path, headers, document.data), 201)

    def mount(self, digest: str, other: str) -> None:
        """Where the registry won't, nothing happens."""
        path = f"{self.name}/blobs/uploads/?{urlencode({'mount': digest, 'from': other})}"
        answer = self.client.write("POST", f"{self._pushing} repository:{other}:pull", path, {})
        if answer.status == 202:
            self._cancel(_upload_path(answer))

    def upload(self, chunks: Callable[[], Iterable[bytes]], digest: Callable[[], str]) -> None:
        """`digest` is asked once all is sent, and may raise. The registry checks it. Each try calls `chunks` anew."""
        for pause in RETRY_PAUSES:
            try:
                return self._upload(chunks(), digest)
            except Refused as refusal:
                if refusal.reason != Reason.REGISTRY_UNREACHABLE:
                    raise
            time.sleep(pause)
        return self._upload(chunks(), digest)

    def _upload(self, chunks: Iterable[bytes], digest: Callable[[], str]) -> None:
        write, scope, failures = self.client.write, self._pushing, []

        def body() -> Iterator[bytes]:
            # It ends in good order whatever happens, as distribution 2.8 can't cancel an upload that was cut.
            try:
                yield from chunks
            except LowtideError as error:
                failures.append(error)

        path = _upload_path(self._expect(write("POST", scope, f"{self.name}/blobs/uploads/", {}), 202))
        try:
            path = _upload_path(self._expect(write("PATCH", scope, path, _BYTES, body()), 202))
            if failures:
                raise failures[0]
            end = f"{path}{'&' if '?' in path else '?'}{urlencode({'digest': digest()})}"
            self._expect(write("PUT", scope, end, _BYTES, timeout=_COMMIT_TIMEOUT), 201)
        except LowtideError:
            self._cancel(path)
            raise

    def _cancel(self, path: str) -> None:
        """Where this fails, a run removes the upload once it is old."""
        with suppress(LowtideError):
            # It takes only the address that it gave last, which a request that failed never got.
            status = self.client.write("GET", self._pushing, path, {})
            self.client.write("DELETE", self._pushing, _upload_path(status) if status.status == 204 else path, {})

    def _expect(self, answer: Answer, status: int) -> Answer:
        if answer.status != status:
            raise self._failure(answer)
        return answer

    def _failure(self, answer: Answer) -> LowtideError:
        """Of the answer it quotes only the error's code, as a server may echo what it was sent."""
        if answer.status in (401, 403):
            return self.client.denied(answer.status)
        code = f" {match[1].decode()}" if (match := _ERROR_CODE(answer.data)) else ""
        hints = {405: "It may be read-only.", 429: "Its rate limit is reached.", 500: "Its storage may be full."}
        message = f"{self} answered {answer.status}{code}. {hints.get(answer.status, 'See its log.')}"
        is_upload_lost = "BLOB_UPLOAD_" in code
        return Refused(Reason.REGISTRY_UNREACHABLE, message) if is_upload_lost else failure(message, answer.status)


def sha256(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _upload_path(answer: Answer) -> str:
    """Below /v2/. The host is dropped, as a registry may name the one that it has outside the cluster."""
    parts = urlsplit(answer.headers.get("Location", ""))
    return f"{parts.path.partition('/v2/')[2]}?{parts.query}".rstrip("?")
