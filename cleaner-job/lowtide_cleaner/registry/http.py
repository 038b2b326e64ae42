"""Requests to one server, and to wherever it redirects. No error quotes a URL's path or query, which may be signed."""

import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import urllib3
from urllib3 import BaseHTTPResponse as Response

from lowtide.connections import pool_for, tls_context
from lowtide.errors import ConfigError, LowtideError, Reason, Refused
from lowtide_cleaner.runtime.parallel import WORKERS

Headers = Mapping[str, str]
Body = bytes | Iterable[bytes] | None

# From 128 KiB on, the C library takes each buffer from the kernel anew, which doubles the time spent there.
CHUNK = 120 << 10
# Between the tries of a transfer that was cut.
RETRY_PAUSES = (0.2, 1.0, 4.0, 10.0)
_TIMEOUT = urllib3.Timeout(connect=5, read=15)
# A page of the catalog makes the registry walk its storage.
_KEPT_TIMEOUT = urllib3.Timeout(connect=5, read=120)
_PASSING = urllib3.Retry(
    3,
    redirect=False,
    backoff_factor=0.2,
    status_forcelist=(429, 502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,
)
_MOST_REDIRECTS = 10


class Down(Refused):
    """No server is there, as opposed to one that can't be talked to."""


class CutForGood(Refused):
    """A download can't go on where it was cut, and must start again."""


class Answer(NamedTuple):
    status: int
    headers: urllib3.HTTPHeaderDict
    data: bytes

    @classmethod
    def of(cls, response: Response, limit: int) -> "Answer":
        """With at most `limit` bytes of the body."""
        return cls(response.status, response.headers, response.read(limit + 1)[:limit])

    @property
    def next_query(self) -> str:
        """Of the next page's link. Only the query is taken, so that no credentials go to another host."""
        return urlsplit(self.headers.get("Link", "").partition(">")[0].removeprefix("<")).query


class Advice(NamedTuple):
    """What errors tell the user to do."""

    if_untrusted: str
    if_denied: str = ""
    if_unreachable: str = "Check the URL and its scheme, and that it is running"


class Server:
    """Each request has a fresh connection, so that a load balancer picks a replica anew.

    `noun` and `advice` are for errors. `address` is one replica's `host:port`, to connect to in place of the URL's.
    """

    def __init__(self, url: str, tls: ssl.SSLContext, noun: str, advice: Advice, address: str = "") -> None:
        self.url, self._tls, self._noun, self._advice, self._address = url, tls, noun, advice, address

    def __str__(self) -> str:
        return f"{self._noun} at {self.url}"

    @contextmanager
    def open(self, method: str, url: str, headers: Headers, body: Body = None, **options: Any) -> Iterator[Response]:
        """One request, whose body is the caller's to read."""
        parts, is_own = urlsplit(url), _origin(url) == _origin(self.url)
        asked, connections = url, self._connections(url)
        if self._address and is_own:
            url, headers = parts._replace(netloc=self._address).geturl(), {**headers, "Host": parts.netloc}
        try:
            with connections as pool:
                response = pool.urlopen(
                    method, url, headers=headers, body=body, redirect=False, preload_content=False, **options
                )
                try:
                    response.url = asked
                    yield response
                finally:
                    # A connection can be used again only once its answer is read to the end.
                    if response.length_remaining is not None and response.length_remaining <= 4096:
                        response.drain_conn()
                    else:
                        response.close()
                    response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(error, "" if is_own else parts.hostname or "") from None

    @contextmanager
    def follow(self, method: str, url: str, headers: Headers, login: Headers) -> Iterator[Response]:
        """To the end of its redirects. `login` goes along only until one leaves this server."""
        for _ in range(_MOST_REDIRECTS):
            login = login if _origin(url) == _origin(self.url) else {}
            with self.open(method, url, {**headers, **login}) as response:
                if not (location := response.get_redirect_location()):
                    yield response
                    return
            try:
                url = urljoin(url, location)
                _origin(url)
            except ValueError:
                raise LowtideError(f"A redirect from {self} leads to no valid URL.") from None
        raise LowtideError(f"There is no end to the redirects from {self}.")

    def is_own(self, response: Response) -> bool:
        return _origin(response.url or "") == _origin(self.url)

    def _connections(self, url: str) -> AbstractContextManager[urllib3.PoolManager]:
        host = urlsplit(url).hostname
        return urllib3.PoolManager(ssl_context=self._tls, server_hostname=host, timeout=_TIMEOUT, retries=False)

    def _unreachable(self, error: Exception, other_host: str) -> Refused:
        cause = error.reason if isinstance(error, urllib3.exceptions.MaxRetryError) and error.reason else error
        told = cause.__cause__ or cause
        if isinstance(cause, urllib3.exceptions.ProtocolError | urllib3.exceptions.LocationValueError):
            # These quote what the server sent.
            told = Exception("its answer was cut short, or is not HTTP")
        untrusted = "CERTIFICATE_VERIFY_FAILED" in str(cause)
        fix = self._advice.if_untrusted if untrusted else self._advice.if_unreachable
        where = f"{self} (replica {self._address})" if self._address else str(self)
        where += f", which leads on to {other_host}" if other_host else ""
        # This covers a refused connection and an unknown name too, but no failure of TLS.
        kind = Down if isinstance(cause, urllib3.exceptions.ConnectTimeoutError) else Refused
        return kind(Reason.REGISTRY_UNREACHABLE, f"Cannot reach {where}: {told}. {fix}.")


class KeptServer(Server):
    """For many requests: it keeps its connections, goes by the proxy, and tries again what has no streamed body.

    If it is `direct`, only its redirects go by the proxy.
    """

    def __init__(self, url: str, tls: ssl.SSLContext, noun: str, advice: Advice, direct: bool = False) -> None:
        super().__init__(url, tls, noun, advice)
        options: dict[str, Any] = {"maxsize": WORKERS, "timeout": _KEPT_TIMEOUT, "retries": _PASSING}

        @cache
        def pool(origin: str) -> urllib3.PoolManager:
            is_direct = direct and _origin(origin) == _origin(url)
            return urllib3.PoolManager(ssl_context=tls, **options) if is_direct else pool_for(origin, tls, **options)

        self._pool = pool

    def _connections(self, url: str) -> AbstractContextManager[urllib3.PoolManager]:
        return nullcontext(self._pool(urljoin(url, "/")))


@cache
def trusting(ca_file: Path | None, system_too: bool = False) -> ssl.SSLContext:
    """The system's CAs serve for the places that a server redirects to, such as a bucket."""
    try:
        context = tls_context(ca_file)
    except OSError as error:
        raise ConfigError(f"Cannot load the CA file {ca_file}: {error.strerror}. Give a PEM file.") from None
    if ca_file and system_too:
        context.load_default_certs()
    return context


def basic(login: tuple[str, str] | None) -> dict[str, str]:
    return urllib3.make_headers(basic_auth=":".join(login), basic_auth_encoding="utf-8") if login else {}


def bearer(token: object, source: str) -> dict[str, str]:
    """Checked here, as the library's complaint about a header would quote it."""
    if not (isinstance(token, str) and token.isascii() and token.isprintable()):
        raise ConfigError(f"The token of {source} is not one line of plain text.")
    return {"authorization": f"Bearer {token}"}


def resumed(get: Callable[[Headers], AbstractContextManager[Response]]) -> Iterator[bytes]:
    """A body in chunks. Where it is cut, `get` is asked for the rest, for as long as each try brings more."""
    done, pauses = 0, iter(RETRY_PAUSES)
    while True:
        try:
            with get({"Range": f"bytes={done}-"} if done else {}) as response:
                # A server that knows no ranges starts again.
                position = done if response.status == 206 else 0
                if position and not response.headers.get("Content-Range", "").startswith(f"bytes {done}-"):
                    raise LowtideError("A download was cut, and the server sent another part than was asked for.")
                while chunk := response.read(CHUNK, decode_content=False):
                    position += len(chunk)
                    if position > done:
                        chunk, done, pauses = chunk[done - position :], position, iter(RETRY_PAUSES)
                        yield chunk
            return
        except CutForGood:
            raise
        except Refused as refusal:
            if refusal.reason != Reason.REGISTRY_UNREACHABLE or (pause := next(pauses, None)) is None:
                # No longer a refusal, or the upload that this feeds would take it for its own and start again.
                raise LowtideError(str(refusal)) from None
            time.sleep(pause)


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def failure(message: str, status: int) -> LowtideError:
    """The error for an answer's status: a `Refused`, which uploads try again, if the cause may pass."""
    may_pass = status >= 500 or status in (408, 429)
    return Refused(Reason.REGISTRY_UNREACHABLE, message) if may_pass else LowtideError(message)
