"""Streaming a file into the registry, as an artifact that oras pulls."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urljoin, urlsplit

from urllib3 import BaseHTTPResponse as Response

from lowtide.datasets.sources import Source
from lowtide.datasets.status import Served
from lowtide.errors import LowtideError, Reason, Refused
from lowtide.units import format_bytes
from lowtide_cleaner.model.manifests import OCI_MANIFEST
from lowtide_cleaner.registry.http import Advice, CutForGood, Headers, KeptServer, failure, resumed, trusting
from lowtide_cleaner.registry.repository import Document, sha256
from lowtide_cleaner.transfer.secrets import CA_ADVICE, Secret
from lowtide_cleaner.transfer.target import Target

log = logging.getLogger(__name__)

ARTIFACT_TYPE = "application/vnd.lowtide.file.v1"
_EMPTY = b"{}"
_LONGEST_VALIDATOR = 200
# Nothing tells a file's size before its download, and most are large.
_LIKELY_BYTES = 100 << 20


class Mismatch(LowtideError):
    pass


class _Download:
    """Each call of `chunks` starts anew. Once they have all been read, the attributes describe the file."""

    def __init__(self, source: Source, secret: Secret) -> None:
        self._source, self._login = source, secret.headers(source.url)
        tls = trusting(secret.ca_file, system_too=True)
        self._server = KeptServer(urljoin(source.url, "/").rstrip("/"), tls, "the server", Advice(CA_ADVICE))
        self.size, self.validator, self._hash, self._stated_size = 0, "", hashlib.sha256(), 0

    def __str__(self) -> str:
        return self._server.url + urlsplit(self._source.url).path

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def is_unchanged(self, served: Served) -> bool:
        """Where the server states neither an ETag nor a time, only the content can tell."""
        if not served.validator:
            for _ in self.chunks():
                pass
            return self.sha256 == served.sha256
        condition = "If-None-Match" if served.validator.endswith('"') else "If-Modified-Since"
        with self._get({condition: served.validator}) as response:
            return response.status == 304 or _validator(response) == served.validator

    def chunks(self, check_size: Callable[[int], None] = lambda size: None) -> Iterator[bytes]:
        self.size, self._hash = 0, hashlib.sha256()
        for chunk in resumed(self._get_part):
            self._hash.update(chunk)
            self.size += len(chunk)
            check_size(max(self.size, self._stated_size))
            yield chunk

    @contextmanager
    def _get_part(self, headers: Headers) -> Iterator[Response]:
        with self._get(headers) as response:
            if not self.size:
                self.validator, self._stated_size = _validator(response), response.length_remaining or 0
            elif not self._source.sha256 and (not self.validator or self.validator != _validator(response)):
                raise CutForGood(
                    Reason.REGISTRY_UNREACHABLE, f"The download of {self} was cut, and the file may have changed since."
                )
            yield response

    @contextmanager
    def _get(self, headers: Headers) -> Iterator[Response]:
        url = self._source.url
        with self._server.follow("GET", url, headers, self._login) as response:
            status = response.status
            if status not in (200, 206, 304):
                fix = "Check the source's secretRef" if status in (401, 403) else "Check the URL"
                who = (
                    self
                    if response.url == url
                    else f"{self} redirects to {urlsplit(response.url or '').netloc.rpartition('@')[2]}, which"
                )
                raise failure(f"{who} answered {status}. {fix}.", status)
            if urlsplit(url).scheme == "https" != urlsplit(response.url or "").scheme and not self._source.sha256:
                raise LowtideError(f"{self} redirects to plain HTTP. Give the source a sha256.")
            yield response


def copy_file(source: Source, secret: Secret, target: Target, served: Served | None, follow: bool) -> Served:
    download = _Download(source, secret)
    wanted, validator = source.sha256, served.validator if served else ""
    if served and not wanted and (not follow or download.is_unchanged(served)):
        wanted = served.sha256

    def checked() -> str:
        if wanted and download.sha256 != wanted:
            fix = "Correct the URL or the sha256" if source.sha256 else "It has changed, so refresh the Dataset"
            raise Mismatch(f"{download} has the sha256 {download.sha256}, not {wanted}. {fix}.")
        return f"sha256:{download.sha256}"

    size = None
    if wanted and target.find(f"sha256:{wanted}", _LIKELY_BYTES):
        with suppress(Refused):
            size = served.bytes if served and served.sha256 == wanted else target.size_of(f"sha256:{wanted}")
    if size is None:
        target.upload(lambda: download.chunks(target.check_room), checked)
        target.confirm(checked())
        wanted, size, validator = download.sha256, download.size, download.validator
        log.info("Copied %s (%s)", download, format_bytes(size))
    if not target.has(sha256(_EMPTY)):
        target.add(sha256(_EMPTY), len(_EMPTY), lambda: [_EMPTY])
    manifest = _artifact(source.file_name, wanted, size)
    target.claim([manifest], source.tag)
    target.point(source.tag, manifest)
    return Served(digest=manifest.digest, bytes=size, sha256=wanted, validator=validator)


def stored_file(document: Document) -> Served | None:
    """If it is one that `copy_file` made."""
    manifest = json.loads(document.data)
    if manifest.get("artifactType") != ARTIFACT_TYPE:
        return None
    [layer] = manifest["layers"]
    return Served(digest=document.digest, bytes=layer["size"], sha256=layer["digest"].partition(":")[2])


def _artifact(name: str, content: str, size: int) -> Document:
    """It states no time and no URL, so the same file has the same digest, and a signed URL is not published."""
    config = {"mediaType": "application/vnd.oci.empty.v1+json", "digest": sha256(_EMPTY), "size": len(_EMPTY)}
    layer = {"mediaType": "application/octet-stream", "digest": f"sha256:{content}", "size": size}
    layer["annotations"] = {"org.opencontainers.image.title": name}
    return Document.of({"mediaType": OCI_MANIFEST, "artifactType": ARTIFACT_TYPE, "config": config, "layers": [layer]})


def _validator(response: Response) -> str:
    etag = response.headers.get("ETag", "")
    text = etag if etag.endswith('"') else response.headers.get("Last-Modified", "")
    return text if len(text) <= _LONGEST_VALIDATOR and text.isascii() and text.isprintable() else ""
