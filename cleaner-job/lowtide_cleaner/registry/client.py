"""The registry's HTTP API: logging in, a run's two probes, and requests for all else."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from urllib3 import BaseHTTPResponse as Response

from lowtide.config import RegistryConfig
from lowtide.errors import ConfigError, Reason, Refused
from lowtide_cleaner.registry import credentials
from lowtide_cleaner.registry.cache import DescriptorCache
from lowtide_cleaner.registry.http import (
    Advice,
    Answer,
    Body,
    Down,
    Headers,
    KeptServer,
    Server,
    basic,
    bearer,
    trusting,
)

_SMALL = 1 << 20
_IN_CONFIG = Advice(
    "Set registry.caFile to its CA",
    "Set registry.username and registry.passwordFile to an account that may pull (and push, in ReadOnly mode)",
)
_ON_WORKSTATION = Advice(
    "Name its CA's file in SSL_CERT_FILE",
    "Run `docker login` for that host, with an account that may list the catalog and pull",
)
_TO_PUSH = _IN_CONFIG._replace(if_denied="Give `lowtide init` a --credentials-secret with an account that may push")


@dataclass
class Registry:
    url: str
    ca_file: Path | None = None
    credentials: tuple[str, str] | None = field(default=None, repr=False)
    cache: DescriptorCache | None = None
    # One replica's `host:port`, to connect to in place of the URL's host.
    address: str = ""
    advice: Advice = _IN_CONFIG

    def __post_init__(self) -> None:
        self._server, self._basic = self._connect(), basic(self.credentials)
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

    def _odd_answer(self, status: int) -> Refused:
        return (Down if status in (502, 503, 504) else Refused)(
            Reason.REGISTRY_UNREACHABLE,
            f"The registry at {self.url} answered {status}. Check the URL's scheme and port, and its log.",
        )

    def denied(self, status: int) -> Refused:
        return Refused(
            Reason.REGISTRY_DENIED,
            f"The registry at {self.url} answered {status} to {'our' if self.credentials else 'a request without'} "
            f"credentials. {self.advice.if_denied}.",
        )

    def _connect(self) -> Server:
        return Server(self.url, trusting(self.ca_file), "the registry", self.advice, self.address)

    def _ask(self, method: str, repository: str, path: str, actions: str) -> int:
        url, scope = f"{self.url}/v2/{repository}/{path}", f"repository:{repository}:{actions}"
        with self._authorized(scope, lambda login: self._server.open(method, url, login)) as response:
            if response.status in (401, 403):
                raise self.denied(response.status)
            return response.status

    @contextmanager
    def _authorized(
        self, scope: str, send: Callable[[Headers], AbstractContextManager[Response]], once: bool = False
    ) -> Iterator[Response]:
        """Only the registry itself may say where the credentials are to be traded for a token."""
        with send(self._tokens.get(scope, self._basic)) as response:
            challenge = response.headers.get("WWW-Authenticate", "")
            is_asked = response.status == 401 and challenge.lower().startswith("bearer ")
            if once or not is_asked or not self._server.is_own(response):
                yield response
                return
        self._tokens[scope] = self._token(challenge, scope)
        with send(self._tokens[scope]) as response:
            yield response

    def _token(self, challenge: str, scope: str) -> dict[str, str]:
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.get("realm", "")
        # Credentials meant for TLS don't go out in the clear.
        if urlsplit(realm).scheme not in ("https", urlsplit(self.url).scheme):
            raise self.denied(401)
        query = urlencode({"service": fields.get("service", ""), "scope": scope.split()}, doseq=True)
        with self._server.open("GET", f"{realm}{'&' if '?' in realm else '?'}{query}", self._basic) as response:
            answer = Answer.of(response, _SMALL)
        try:
            body = json.loads(answer.data)
            token = body.get("token") or body["access_token"]
        except (ValueError, KeyError, AttributeError):
            raise self.denied(answer.status) from None
        return bearer(token, str(self._server))


@dataclass
class Client(Registry):
    """For the many requests of a preview or a transfer. Unless it is `direct`, it goes by the proxy."""

    direct: bool = False

    def read(self, repository: str, path: str, limit: int, accept: str = "*/*", method: str = "GET") -> Answer:
        with self.fetch(repository, path, {"Accept": accept}, method) as response:
            return Answer.of(response, limit)

    def fetch(
        self, repository: str, path: str, headers: Headers, method: str = "GET"
    ) -> AbstractContextManager[Response]:
        """It follows redirects, as to a bucket."""
        scope = f"repository:{repository}:pull" if repository else "registry:catalog:*"
        url = f"{self.url}/v2/" + f"{repository}/{path}".lstrip("/")
        return self._authorized(scope, lambda login: self._server.follow(method, url, headers, login))

    def write(self, method: str, scope: str, path: str, headers: Headers, body: Body = None, **options: Any) -> Answer:
        """A body that is streamed can be sent only once, so an earlier request must have fetched the token."""

        def send(login: Headers) -> AbstractContextManager[Response]:
            return self._server.open(method, f"{self.url}/v2/{path}", {**headers, **login}, body, **options)

        with self._authorized(scope, send, once=not isinstance(body, bytes | None)) as response:
            return Answer.of(response, _SMALL)

    def wants_login(self) -> bool:
        with self._server.open("GET", f"{self.url}/v2/", {}) as response:
            return response.status == 401

    def _connect(self) -> Server:
        return KeptServer(self.url, trusting(self.ca_file, system_too=True), "the registry", self.advice, self.direct)


def open_registry(config: RegistryConfig, url: str | None = None) -> Registry:
    url = url or _url_in(config)
    return Registry(url, config.ca_file, credentials.configured(config, url), open_cache(config))


def open_reader(config: RegistryConfig, url: str) -> Client:
    """From a workstation: with the config's account if that is for this registry, or else with the user's own."""
    login = credentials.configured(config, url) if url == (config.url or url) else None
    reader = Client(url, config.ca_file, login, advice=_ON_WORKSTATION)
    if not reader.credentials and reader.wants_login():
        return replace(reader, credentials=credentials.of_user(url))
    return reader


def open_writer(config: RegistryConfig) -> Client:
    """From inside the cluster."""
    url = _url_in(config)
    return Client(url, config.ca_file, credentials.configured(config, url), advice=_TO_PUSH, direct=True)


def open_cache(config: RegistryConfig) -> DescriptorCache | None:
    if not (redis := config.redis):
        return None
    file = redis.password_file
    return DescriptorCache(redis, credentials.first_line(file, "registry.redis.passwordFile") if file else None)


def _url_in(config: RegistryConfig) -> str:
    if not config.url:
        raise ConfigError("registry.url is not set. Add the registry's address, such as http://registry:5000.")
    return config.url
