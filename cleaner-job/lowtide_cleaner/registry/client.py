"""Asking a running registry about a blob, and whether it takes writes."""

import json
import re
import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import urllib3

from lowtide.config import RegistryConfig
from lowtide.errors import ConfigError, Reason, Refused

_TIMEOUT = urllib3.Timeout(connect=5, read=15)


@dataclass
class Registry:
    url: str
    ca_file: Path | None = None
    credentials: tuple[str, str] | None = field(default=None, repr=False)
    # One replica's `host:port`, to connect to in place of the URL's host.
    address: str = ""

    def __post_init__(self) -> None:
        try:
            self._tls = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise ConfigError(f"Cannot load the CA file {self.ca_file}: {error.strerror}. Give a PEM file.") from None
        self._basic = {}
        if self.credentials:
            self._basic = urllib3.make_headers(basic_auth=":".join(self.credentials), basic_auth_encoding="utf-8")
        self._authorization = self._basic

    def at(self, address: str) -> "Registry":
        return replace(self, address=address)

    def has_blob(self, repository: str, digest: str) -> bool:
        """On a fresh connection, so that a load balancer picks a replica anew.

        A redirect counts as yes and is not followed: with S3, a stale cache redirects to data that is gone.
        """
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
        url = f"{self.url}/v2/{repository}/{path}"
        response = self._send(method, url, self._authorization, self.address)
        challenge = response.headers.get("WWW-Authenticate", "")
        if response.status == 401 and challenge.lower().startswith("bearer "):
            self._authorization = self._token(challenge, f"repository:{repository}:{actions}")
            response = self._send(method, url, self._authorization, self.address)
        if response.status in (401, 403):
            raise self._denied(response.status)
        return response.status

    def _odd_answer(self, status: int) -> Refused:
        return Refused(
            Reason.REGISTRY_UNREACHABLE,
            f"The registry at {self.url} answered {status}. Check the URL's scheme and port, and its log.",
        )

    def _token(self, challenge: str, scope: str) -> dict[str, str]:
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.get("realm", "")
        # Credentials meant for TLS don't go out in the clear.
        if urlsplit(realm).scheme not in ("https", urlsplit(self.url).scheme):
            raise self._denied(401)
        query = urlencode({"service": fields.get("service", ""), "scope": scope})
        response = self._send("GET", f"{realm}{'&' if '?' in realm else '?'}{query}", self._basic)
        try:
            body = json.loads(response.data)
            token = body.get("token") or body["access_token"]
        except (ValueError, KeyError, AttributeError):
            raise self._denied(response.status) from None
        return {"authorization": f"Bearer {token}"}

    def _send(self, method: str, url: str, headers: dict[str, str], address: str = "") -> urllib3.BaseHTTPResponse:
        parts = urlsplit(url)
        if address:
            url, headers = parts._replace(netloc=address).geturl(), headers | {"Host": parts.netloc}
        try:
            with urllib3.PoolManager(ssl_context=self._tls, server_hostname=parts.hostname) as pool:
                return pool.request(method, url, headers=headers, timeout=_TIMEOUT, retries=False, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            fix = "Set registry.caFile to its CA" if untrusted else "Check the URL, and that the registry is running"
            where = f"{self.url} (replica {address})" if address else self.url
            raise Refused(
                Reason.REGISTRY_UNREACHABLE, f"Cannot reach the registry at {where}: {error.__cause__ or error}. {fix}."
            ) from None

    def _denied(self, status: int) -> Refused:
        return Refused(
            Reason.REGISTRY_DENIED,
            f"The registry at {self.url} answered {status} to {'our' if self.credentials else 'a request without'} "
            "credentials. Set registry.username and registry.passwordFile to "
            "an account that may pull (and push, in ReadOnly mode).",
        )


def open_registry(config: RegistryConfig, url: str | None = None) -> Registry:
    if not (url := url or config.url):
        raise ConfigError("registry.url is not set. Add the registry's address, such as http://registry:5000.")
    username = _first_line(config.username_file, "usernameFile") if config.username_file else config.username
    password = _first_line(config.password_file, "passwordFile") if config.password_file else None
    if (username is None) != (password is None):
        raise ConfigError("Set both registry.username (or usernameFile) and registry.passwordFile, or neither.")
    return Registry(url, config.ca_file, None if username is None or password is None else (username, password))


def _first_line(file: Path, key: str) -> str:
    try:
        return file.read_text(encoding="utf-8-sig").partition("\n")[0]
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}. Check registry.{key}.") from None
    except UnicodeError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it as such, or check registry.{key}.") from None
