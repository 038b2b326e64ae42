"""Running the webhook under gunicorn. Import this only after gevent has patched the standard library."""

import logging
import os
import socket
import ssl
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flask
import gevent
from gunicorn.app.base import BaseApplication
from gunicorn.workers.ggevent import GeventWorker

from lowtide.config import load_config
from lowtide.errors import ConfigError
from lowtide.kube import CONNECT_SECONDS, Kube
from lowtide.lease import read_window
from lowtide.profiles import load_profiles
from lowtide_webhook.app import create_app
from lowtide_webhook.decisions import Scope
from lowtide_webhook.lease_view import LeaseView
from lowtide_webhook.reconciler import Reconciler
from lowtide_webhook.registration import Registration
from lowtide_webhook.restorer import Restorer
from lowtide_webhook.webhooks import Address

log = logging.getLogger(__name__)

# The longest that an API server can be told to wait for a webhook.
_CLIENT_SECONDS = 30
# Longer than the 90 s for which the API server keeps an idle connection, so that we never close one as it is reused.
_KEEP_ALIVE_SECONDS = 120


def serve(config_file: Path | None, listen: tuple[str, int], url: str | None, context: str | None) -> None:
    """Whatever can be wrong with the set-up fails here, before gunicorn starts and would bury the message."""
    config = load_config(config_file)
    profiles = load_profiles(config.profiles)
    scope = Scope(profiles)
    kube = Kube.connect(config.namespace, context)
    listener = _listen(*listen)
    read_window(kube)
    registration = Registration(scope, Address(kube.namespace, url))
    if problem := registration.sync(kube):
        if url:
            raise ConfigError(problem)
        # In a cluster the reconciler should still run, to resume what is postponed.
        log.warning("%s", problem)

    def start_worker() -> flask.Flask:
        # Connections made before the fork must not be shared.
        kube = Kube.connect(config.namespace, context)
        lease = LeaseView(kube)
        reconciler = Reconciler(kube, profiles, scope, lease)
        lease.start(reconciler.wake, CONNECT_SECONDS)
        reconciler.start()
        if config.registry.workload:
            Restorer(kube, config.registry.workload, lease).loop.start()
        threading.Thread(target=registration.keep_in_sync, args=(kube,), name="registration", daemon=True).start()
        log.info("Serving on %s:%d, with the Lease in namespace %s.", listen[0], listen[1], kube.namespace)
        return create_app(scope, lease, reconciler.postpone_owner)

    _Server(listener, registration.tls, start_worker).run()


def _listen(host: str, port: int) -> socket.socket:
    dual_stack = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual_stack or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=dual_stack)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise ConfigError(f"Cannot listen on {host}:{port}: {cause}. Choose another address with --listen.") from None


class _Worker(GeventWorker):  # type: ignore[misc]
    """gevent, as a pool of threads stalls on the spare connections that the API server leaves idle."""

    def run(self) -> None:
        # Bounds a TLS handshake. One that fails is the client's trouble, and not worth a traceback.
        socket.setdefaulttimeout(_CLIENT_SECONDS)
        gevent.get_hub().NOT_ERROR += (ssl.SSLError, ConnectionError, TimeoutError)
        super().run()

    def handle_request(self, *arguments: Any) -> None:
        with gevent.Timeout(_CLIENT_SECONDS, StopIteration()):
            super().handle_request(*arguments)


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, listener: socket.socket, tls: ssl.SSLContext, load: Callable[[], flask.Flask]) -> None:
        self.load = load
        self._settings = {
            "bind": f"fd://{listener.detach()}",
            "workers": 1,
            "worker_class": _Worker,
            "keepalive": _KEEP_ALIVE_SECONDS,
            # Idle connections count as work, so shutting down always takes this long.
            "graceful_timeout": 1,
            # Naming a file is what turns TLS on. The certificate is in the context.
            "certfile": os.devnull,
            "ssl_context": lambda _config, _default: tls,
            "control_socket_disable": True,
            "loglevel": "warning",
        }
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._settings.items():
            self.cfg.set(name, value)
