"""The registry's HTTP API: asking about a blob, whether it takes writes, and reading from it."""

import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode, urljoin, urlsplit

import urllib3

from lowtide.config import RegistryConfig
from lowtide.connections import pool_for, tls_context
from lowtide.errors import ConfigError, Reason, Refused
from lowtide_cleaner.registry import credentials
from lowtide_cleaner.registry.cache import DescriptorCache
from lowtide_cleaner.runtime.parallel import WORKERS

_TIMEOUT = urllib3.Timeout(connect=5, read=15)
# A page of the catalog makes the registry walk its storage.
_READER_TIMEOUT = urllib3.Timeout(connect=5, read=120)
_PASSING = urllib3.Retry(3, redirect=False, backoff_factor=0.2, status_forcelist=(429, 502, 503, 504))
_MOST_REDIRECTS = 5
_SMALL = 1 << 20


class Down(Refused):
    """No registry is there, as opposed to one that can't be talked to."""


class Answer(NamedTuple):
    status: int
    headers: urllib3.HTTPHeaderDict
    data: bytes


@dataclass
class Registry:
    """Each request has a fresh connection, so that a load balancer picks a replica anew."""

    url: str
    ca_file: Path | None = None
    credentials: tuple[str, str] | None = field(default=None, repr=False)
    cache: DescriptorCache | None = None
    # One replica's `host:port`, to connect to in place of the URL's host.
    address: str = ""

    _ca_fix = "Set registry.caFile to its CA"
    _login_fix = (
        "Set registry.username and registry.passwordFile to an account that may pull (and push, in ReadOnly mode)"
    )

    def __post_init__(self) -> None:
        try:
            self._tls = tls_context(self.ca_file)
        except OSError as error:
            raise ConfigError(f"Cannot load the CA file {self.ca_file}: {error.strerror}. Give a PEM file.") from None
        self._basic = {}
        if self.credentials:
            self._basic = urllib3.make_headers(basic_auth=":".join(self.credentials), basic_auth_encoding="utf-8")
        # By scope.
        self._tokens: dict[str, dict[str, str]] = {}

    def at(self, address: str) -> "Registry":
        return replace(self, address=address)

    def has_blob(self, repository: str, digest: str) -> bool:
        """A redirect counts as yes and is not followed: with S3, a stale cache redirects to data that is gone."""
        status = self._ask("HEAD", repository, f"blobs/{digest}", "pull")
        if status != 404 and not 200 <= status < 400:
            raise self._odd_answer(status)
        return status != 404

    def takes_writes(self, repository: str) -> bool:
        """By a PUT of an empty manifest, which no registry stores. A read-only one refuses the method itself."""
        status = self._ask("PUT", repository, "manifests/probe", "pull,push")
        if status >= 500:
            raise self._odd_answer(status)
        return status != 405

    def _ask(self, method: str, repository: str, path: str, actions: str) -> int:
        answer = self._authorized(method, f"{repository}/{path}", f"repository:{repository}:{actions}", {}, 0)
        if answer.status in (401, 403):
            raise self.denied(answer.status)
        return answer.status

    def _authorized(self, method: str, path: str, scope: str, headers: dict[str, str], limit: int) -> Answer:
        def send() -> Answer:
            login = self._tokens.get(scope, self._basic)
            return self._send(method, f"{self.url}/v2/{path}", headers | login, limit, self.address)

        answer = send()
        challenge = answer.headers.get("WWW-Authenticate", "")
        if answer.status == 401 and challenge.lower().startswith("bearer "):
            self._tokens[scope] = self._token(challenge, scope)
            return send()
        return answer

    def _odd_answer(self, status: int) -> Refused:
        return (Down if status in (502, 503, 504) else Refused)(
            Reason.REGISTRY_UNREACHABLE,
            f"The registry at {self.url} answered {status}. Check the URL's scheme and port, and its log.",
        )

    def _token(self, challenge: str, scope: str) -> dict[str, str]:
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.get("realm", "")
        # Credentials meant for TLS don't go out in the clear.
        if urlsplit(realm).scheme not in ("https", urlsplit(self.url).scheme):
            raise self.denied(401)
        query = urlencode({"service": fields.get("service", ""), "scope": scope})
        response = self._send("GET", f"{realm}{'&' if '?' in realm else '?'}{query}", self._basic, _SMALL)
        try:
            body = json.loads(response.data)
            token = body.get("token") or body["access_token"]
        except (ValueError, KeyError, AttributeError):
            raise self.denied(response.status) from None
        return {"authorization": f"Bearer {token}"}

    def _send(self, method: str, url: str, headers: dict[str, str], limit: int, address: str = "") -> Answer:
        """At most `limit` bytes of the body."""
        parts = urlsplit(url)
        connections = self._connections(url)
        if address:
            url, headers = parts._replace(netloc=address).geturl(), headers | {"Host": parts.netloc}
        try:
            with connections as pool:
                response = pool.request(method, url, headers=headers, redirect=False, preload_content=False)
                data = response.read(limit + 1)
                if len(data) > limit:
                    response.close()
                response.release_conn()
                return Answer(response.status, response.headers, data[:limit])
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", None) or error
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(cause)
            fix = self._ca_fix if untrusted else "Check the URL and its scheme, and that the registry is running"
            where = f"{self.url} (replica {address})" if address else self.url
            if parts.netloc != urlsplit(self.url).netloc:
                where += f", which leads on to {parts.hostname}"
            # This covers a refused connection and an unknown name too, but no failure of TLS.
            raise (Down if isinstance(cause, urllib3.exceptions.ConnectTimeoutError) else Refused)(
                Reason.REGISTRY_UNREACHABLE, f"Cannot reach the registry at {where}: {cause.__cause__ or cause}. {fix}."
            ) from None

    def _connections(self, url: str) -> AbstractContextManager[urllib3.PoolManager]:
        host = urlsplit(url).hostname
        return urllib3.PoolManager(ssl_context=self._tls, server_hostname=host, timeout=_TIMEOUT, retries=False)

    def denied(self, status: int) -> Refused:
        return Refused(
            Reason.REGISTRY_DENIED,
            f"The registry at {self.url} answered {status} to {'our' if self.credentials else 'a request without'} "
            f"credentials. {self._login_fix}.",
        )


class Reader(Registry):
    """For many reads from a workstation: it keeps its connections, goes by the user's proxy, and tries again."""

    _ca_fix = "Name its CA's file in SSL_CERT_FILE"
    _login_fix = "Run `docker login` for that host, with an account that may list the catalog and pull"

    def __post_init__(self) -> None:
        super().__post_init__()
        options: dict[str, Any] = {"maxsize": WORKERS, "timeout": _READER_TIMEOUT}
        options["retries"] = _PASSING.new(raise_on_status=False, respect_retry_after_header=False)
        self._pool_for: Callable[[str], urllib3.PoolManager] = cache(lambda url: pool_for(url, self._tls, **options))

    def read(self, repository: str, path: str, limit: int, accept: str = "*/*", method: str = "GET") -> Answer:
        """It follows redirects, as to a bucket, and takes no credentials along."""
        scope = f"repository:{repository}:pull" if repository else "registry:catalog:*"
        path, headers = f"{repository}/{path}".lstrip("/"), {"Accept": accept}
        answer, url = self._authorized(method, path, scope, headers, limit), f"{self.url}/v2/{path}"
        for _ in range(_MOST_REDIRECTS):
            if not (300 <= answer.status < 400 and "Location" in answer.headers):
                break
            answer = self._send(method, url := urljoin(url, answer.headers["Location"]), headers, limit)
        return answer

    def wants_login(self) -> bool:
        return self._send("GET", f"{self.url}/v2/", {}, _SMALL).status == 401

    def _connections(self, url: str) -> AbstractContextManager[urllib3.PoolManager]:
        return nullcontext(self._pool_for(urljoin(url, "/")))


def open_registry(config: RegistryConfig, url: str | None = None) -> Registry:
    if not (url := url or config.url):
        raise ConfigError("registry.url is not set. Add the registry's address, such as http://registry:5000.")
    return Registry(url, config.ca_file, credentials.configured(config, url), open_cache(config))


def open_reader(config: RegistryConfig, url: str) -> Reader:
    """With the config's account if that is for this registry, or else with the user's own."""
    is_configured = url == (config.url or url)
    reader = Reader(url, config.ca_file, credentials.configured(config, url) if is_configured else None)
    if not reader.credentials and reader.wants_login():
        return replace(reader, credentials=credentials.of_user(url))
    return reader


def open_cache(config: RegistryConfig) -> DescriptorCache | None:
    if not (redis := config.redis):
        return None
    file = redis.password_file
    return DescriptorCache(redis, credentials.first_line(file, "registry.redis.passwordFile") if file else None)
