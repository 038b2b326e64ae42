"""Kubernetes access, with plain dicts.

The client library supplies only credentials and transport: its models are slow and reject unknown fields,
and it sets no time-outs.
"""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import urllib3
from kubernetes import config as kubeconfig
from kubernetes.client import Configuration, rest

from lowtide import names
from lowtide.connections import tls_context
from lowtide.errors import ConfigError, LowtideError
from lowtide.pages import Page, parse_json
from lowtide.resources import Object, Resource

CONNECT_SECONDS = 5.0
REQUEST_SECONDS = 60.0
PAGE_SIZE = 500
# Large objects are asked for in pages of half this size, so that memory does not depend on what users store.
MAX_PAGE_BYTES = 8 << 20
# Pauses between tries of a read: together long enough for an API server to restart.
_RETRY_PAUSES = (0.2, 0.5, 1.0, 2.0, 4.0, 8.0)
# A run watches every kind.
_MOST_CONNECTIONS = 2048
_HOME_KUBECONFIG = "~/.kube/config"
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

T = TypeVar("T")


class ApiError(LowtideError):
    """`status` is the HTTP status, or 0 when no whole answer came. `detail` is the server's own words."""

    def __init__(self, status: int, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.status, self.detail = status, detail

    @property
    def transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Leaves the block if the API server gives one of these answers."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Kube:
    """One cluster. Safe to share between threads."""

    def __init__(self, configuration: Any, namespace: str, fix: str | None = None) -> None:
        configuration.connection_pool_maxsize = _MOST_CONNECTIONS
        self._configuration = configuration
        self._pool = _pool_for(configuration)
        self._skew = 0.0
        self._reached = False
        self._fix = fix or "Check KUBECONFIG and the network."
        self.host: str = configuration.host.rstrip("/")
        self.namespace = namespace

    @classmethod
    def connect(
        cls, namespace: str | None = None, context: str | None = None, file: Path | None = None, fix: str | None = None
    ) -> "Kube":
        """By `file` or KUBECONFIG, else as the Pod's service account, else by ~/.kube/config.

        `fix` is the advice for when it cannot be reached, if KUBECONFIG is not what leads there.
        """
        configuration = Configuration()
        path = str(file or os.environ.get("KUBECONFIG") or "")
        try:
            if not path and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
                kubeconfig.load_incluster_config(configuration)
                # The proxy variables in a Pod are for the way out of the cluster.
                configuration.proxy = None
                return cls(configuration, namespace or _POD_NAMESPACE.read_text().strip())
            path = path or _HOME_KUBECONFIG
            kubeconfig.load_kube_config(path, context, configuration, persist_config=False)
            merged = kubeconfig.kube_config.KubeConfigMerger(path).config
            chosen = merged["contexts"].get_with_name(context or merged["current-context"])
            _require_credentials(merged, chosen["context"].safe_get("user"), configuration)
            return cls(configuration, namespace or chosen["context"].safe_get("namespace") or "default", fix)
        except Exception as error:
            # The library raises whatever a malformed file provokes, and YAML errors quote lines that hold tokens.
            cause = str(error) if isinstance(error, kubeconfig.ConfigException | OSError) else "it is malformed"
            raise ConfigError(
                f"Cannot load Kubernetes credentials from {path or 'the service account'}: {cause.rstrip('.')}. "
                + (fix or "Check KUBECONFIG and --context.")
            ) from None

    def now(self) -> float:
        """The API server's time, so that Lease holders and readers with skewed clocks still agree."""
        return time.time() + self._skew

    def get(self, path: str, **query: Any) -> Object:
        return self._retried(partial(self.request, "GET", path, **query))

    def _retried(self, read: Callable[[], T]) -> T:
        """Retries what may pass, but only once the server has answered: a wrong address should fail at once."""
        for pause in _RETRY_PAUSES:
            try:
                return read()
            except ApiError as error:
                if not error.transient or not self._reached:
                    raise
            time.sleep(pause)
        return read()

    def find(self, path: str) -> Object | None:
        with ignoring(404):
            return self.get(path)
        return None

    def create(self, path: str, obj: Object, **query: Any) -> Object:
        return self.request("POST", path, obj, **query)

    def replace(self, path: str, obj: Object) -> Object:
        return self.request("PUT", path, obj)

    def patch(self, path: str, patch: Object | list[Object], *, strategic: bool = False, **query: Any) -> Object:
        """A list is a JSON Patch, a dict a merge patch."""
        kind = "json" if isinstance(patch, list) else "strategic-merge" if strategic else "merge"
        return self.request("PATCH", path, patch, content_type=f"application/{kind}-patch+json", **query)

    def apply(self, path: str, obj: Object) -> Object:
        """On the server. Unlike a POST, it names the object, so RBAC can limit what it may create."""
        options = {"fieldManager": names.FIELD_MANAGER, "force": "true"}
        return self.request("PATCH", path, obj, content_type="application/apply-patch+yaml", timeout=10, **options)

    def delete(self, path: str, options: Object | None = None) -> bool:
        """Whether it was there."""
        with ignoring(404):
            self.request("DELETE", path, options)
            return True
        return False

    def pages(
        self, resource: Resource, namespace: str | None = None, versioned: bool = True, **query: Any
    ) -> Iterator[Page]:
        """A consistent list, to the last page or an ApiError. The server makes a page while the last one is used.

        The list of a kind that can't be watched need not be `versioned`.
        """

        def fetch(limit: int, token: str | None) -> Page:
            path = resource.path(namespace)
            return self._retried(partial(self._page, path, limit, {"continue": token, **query}, versioned))

        page = fetch(PAGE_SIZE, None)
        while page.token:
            fitting = len(page) * MAX_PAGE_BYTES // 2 // page.size if len(page) else PAGE_SIZE
            following = in_background(partial(fetch, min(max(fitting, 1), PAGE_SIZE), page.token))
            yield page
            page = following.result()
        yield page

    def _page(self, path: str, limit: int, query: Object, versioned: bool) -> Page:
        """A page that turns out too large is dropped, and asked for again with fewer items."""
        while True:
            with self._stream(path, REQUEST_SECONDS, {"limit": limit, **query}) as response:
                data = response.read(MAX_PAGE_BYTES if limit > 1 else None)
                if not response.read(1):
                    break
            limit = max(limit // 8, 1)
        try:
            return Page.of(data, versioned)
        except ValueError:
            raise ApiError(0, f"The API server's answer for {path} is cut short or is not a list.") from None

    def objects(self, resource: Resource, namespace: str | None = None, **query: Any) -> Iterator[Object]:
        for page in self.pages(resource, namespace, **query):
            yield from page

    def watch(
        self, resource: Resource, version: str, namespace: str | None = None, seconds: int = 60, **query: Any
    ) -> Iterator[tuple[str, Object]]:
        """Events after `version`, bookmarks included, until the server ends the watch after `seconds`."""
        query |= {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version, "timeoutSeconds": seconds}
        for line in self.lines(resource.path(namespace), seconds + 10, **query):
            event = self._parse(line)
            if event["type"] == "ERROR":
                raise ApiError(event["object"].get("code", 500), event["object"].get("message", "The watch failed."))
            yield event["type"], event["object"]

    def lines(self, path: str, timeout: float, **query: Any) -> Iterator[bytes]:
        """A streamed answer. `timeout` bounds each silence."""
        with self._stream(path, timeout, query) as response:
            yield from response

    @contextmanager
    def _stream(self, path: str, timeout: float, query: Object) -> Iterator[urllib3.BaseHTTPResponse]:
        response = self._send("GET", path, None, "", timeout, query, stream=True)
        try:
            yield response
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(error) from None
        finally:
            response.close()
            response.release_conn()

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = "application/json",
        timeout: float = REQUEST_SECONDS,
        **query: Any,
    ) -> Object:
        """One try. Query values that are None are left out."""
        return self._parse(self._send(method, path, body, content_type, timeout, query).data)

    def _send(
        self,
        method: str,
        path: str,
        body: object,
        content_type: str,
        timeout: float,
        query: Object,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        headers = {"Accept": "application/json, */*", "User-Agent": "lowtide"}
        headers |= {
            auth["key"]: auth["value"] for auth in self._configuration.auth_settings().values() if auth["value"]
        }
        if body is not None:
            headers["Content-Type"] = content_type
        parameters = urlencode({key: value for key, value in query.items() if value is not None})
        try:
            response = self._pool.request(
                method,
                self.host + path + (f"?{parameters}" if parameters else ""),
                body=None if body is None else json.dumps(body).encode(),
                headers=headers,
                timeout=urllib3.Timeout(connect=min(CONNECT_SECONDS, timeout), read=timeout),
                retries=False,
                preload_content=not stream,
            )
            self._reached = True
            if response.status >= 300:
                raise _refusal(method, path, response)
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(error) from None
        if date := response.headers.get("Date"):
            # The header is cut to whole seconds, so a clock that roughly agrees with it is the better one.
            skew = parsedate_to_datetime(date).timestamp() + 0.5 - time.time()
            if stream or len(response.data) < 65536:
                self._skew = skew if abs(skew) > 2 else 0.0
        return response

    def _parse(self, data: bytes) -> Object:
        try:
            parsed = parse_json(data)
        except ValueError:
            parsed = None
        if not isinstance(parsed, dict):
            raise ApiError(0, f"The Kubernetes API at {self.host} sent an answer that is cut short or is not JSON.")
        return parsed

    def _unreachable(self, error: Exception) -> ApiError:
        cause = error.__cause__ or error
        return ApiError(0, f"Cannot reach the Kubernetes API at {self.host}: {cause}. {self._fix}")


def has_kubeconfig() -> bool:
    """Whether anything says where a cluster is."""
    named = os.environ.get("KUBECONFIG") or os.environ.get("KUBERNETES_SERVICE_HOST")
    return bool(named) or Path(_HOME_KUBECONFIG).expanduser().exists()


def _pool_for(configuration: Any) -> urllib3.PoolManager:
    configuration.proxy_ssl_context = tls_context() if str(configuration.proxy).startswith("https:") else None
    pool: urllib3.PoolManager = rest.RESTClientObject(configuration).pool_manager
    if configuration.verify_ssl:
        # The files are loaded here, as urllib3 would load them into the shared context at each connection.
        options = pool.connection_pool_kw
        options["ssl_context"] = context = tls_context(options.pop("ca_certs"))
        if certificate := options.pop("cert_file"):
            context.load_cert_chain(certificate, options.pop("key_file"))
    return pool


def _require_credentials(merged: Any, name: str | None, configuration: Any) -> None:
    """The library only logs that a credential plugin has failed, and would go on as an anonymous user."""
    if not name or configuration.api_key or configuration.cert_file:
        return
    if not (entry := merged["users"].get_with_name(name, safe=True) if merged.safe_get("users") else None):
        raise kubeconfig.ConfigException(f"it has no user {name!r}")
    user = entry.safe_get("user") or {}
    if plugin := (user.get("exec") or {}).get("command") or (user.get("auth-provider") or {}).get("name"):
        raise kubeconfig.ConfigException(f"its credential plugin {plugin} is not installed, or gave no credentials")


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike a pool's thread, this one does not hold up an exit while the server hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _refusal(method: str, path: str, response: urllib3.BaseHTTPResponse) -> ApiError:
    try:
        detail = json.loads(response.data)["message"]
    except (ValueError, KeyError, TypeError):
        detail = response.reason
    fix = {401: " Renew the credentials.", 403: " Grant this right, as the shipped RBAC does."}.get(response.status, "")
    detail = str(detail).rstrip(".")
    return ApiError(response.status, f"{method} {path} answered {response.status}: {detail}.{fix}", detail)
