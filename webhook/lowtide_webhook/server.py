"""Running the webhook under gunicorn. Import this only after gevent has patched the standard library."""

import logging
import os
import socket
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flask
import gevent
import prometheus_client
from gevent.pywsgi import WSGIServer
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger
from gunicorn.workers.ggevent import GeventWorker

from lowtide import names
from lowtide.config import load_config
from lowtide.errors import ConfigError
from lowtide.kube import CONNECT_SECONDS, Kube
from lowtide.lease import read_window
from lowtide.profiles import load_profiles
from lowtide.resources import CLEANUP_KINDS, CRON_JOBS
from lowtide.watch import Mirror
from lowtide_webhook.app import create_app
from lowtide_webhook.crds import apply_crds
from lowtide_webhook.decisions import Scope
from lowtide_webhook.lease_view import LeaseView
from lowtide_webhook.loop import Loop
from lowtide_webhook.metrics import Gauges
from lowtide_webhook.reconciler import Reconciler
from lowtide_webhook.registration import RESYNC_SECONDS, Registration
from lowtide_webhook.restorer import Restorer
from lowtide_webhook.webhooks import Address

log = logging.getLogger(__name__)

# The longest that an API server can be told to wait for a webhook.
_CLIENT_SECONDS = 30
# Longer than the 90 s for which the API server keeps an idle connection, so that we never close one as it is reused.
_KEEP_ALIVE_SECONDS = 120
# Behind a Service, requests keep coming after SIGTERM, until every node has heard that the Pod is going.
DRAIN_SECONDS = 5
_MAX_SCRAPERS = 100


def serve(
    config_file: Path | None,
    listen: tuple[str, int],
    metrics_listen: tuple[str, int] | None,
    url: str | None,
    context: str | None,
) -> None:
    """Whatever can be wrong with the set-up fails here, before gunicorn starts and would bury the message."""
    config = load_config(config_file)
    profiles = load_profiles(config.profiles)
    kube = Kube.connect(config.namespace, context)
    scope = Scope(profiles, kube.namespace, has_datasets=bool(config.datasets))
    listener = _listen(*listen, "--listen")
    metrics_listener = _listen(*metrics_listen, "--metrics-listen") if metrics_listen else None
    read_window(kube)
    registration = Registration(scope, Address(kube.namespace, url), config.cluster_wide(names.WEBHOOK_CONFIGURATION))
    apply_crds(kube, CLEANUP_KINDS)
    for problem in registration.sync(kube):
        if url:
            raise ConfigError(problem)
        # In a cluster the reconciler should still run, to resume what is postponed.
        log.warning("%s", problem)

    def start_worker() -> flask.Flask:
        # Connections made before the fork must not be shared.
        kube = Kube.connect(config.namespace, context)
        installs = Mirror(kube, CRON_JOBS, fieldSelector=f"metadata.name={names.CRON_JOB}").start()
        scope.has_install = lambda namespace: any(
            job["metadata"]["namespace"] == namespace for job in installs.objects()
        )
        lease = LeaseView(kube)
        reconciler = Reconciler(kube, profiles, scope, lease)
        lease.start(reconciler.wake, CONNECT_SECONDS)
        reconciler.start()
        if config.registry.workload:
            Restorer(kube, config.registry.workload, lease).loop.start()
        Loop("registration", lambda: registration.sync(kube), lambda: RESYNC_SECONDS).start()
        metrics = prometheus_client.CollectorRegistry()
        if metrics_listener is not None:
            metrics.register(Gauges(kube, lease, reconciler, registration))
            _serve_metrics(metrics_listener, metrics)
        log.info("Serving on %s:%d, with the Lease in namespace %s.", listen[0], listen[1], kube.namespace)
        return create_app(scope, lease, reconciler.postpone_owner, metrics, registration.is_trusted)

    _Server(listener, registration.tls, start_worker, 0 if url else DRAIN_SECONDS).run()


def _serve_metrics(listener: int, metrics: prometheus_client.CollectorRegistry) -> None:
    """Beside gunicorn, whose sockets all have TLS or none."""
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    prometheus_client.ProcessCollector(registry=metrics)
    app = prometheus_client.make_wsgi_app(metrics)
    WSGIServer(socket.socket(fileno=listener), app, spawn=_MAX_SCRAPERS, log=None, error_log=log).start()


def _listen(host: str, port: int, option: str) -> int:
    """The socket's file descriptor."""
    dual_stack = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual_stack or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=dual_stack).detach()
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise ConfigError(f"Cannot listen on {host}:{port}: {cause}. Choose another address with {option}.") from None


class _Worker(GeventWorker):  # type: ignore[misc]
    """gevent, as a pool of threads stalls on the spare connections that the API server leaves idle."""

    _leaves_at: float | None = None

    def handle_exit(self, *_signal: Any) -> None:
        self._leaves_at = self._leaves_at or time.monotonic() + self.app.drain_seconds
        self.notify()

    def notify(self) -> None:
        """gunicorn calls this every second."""
        if self._leaves_at and time.monotonic() >= self._leaves_at:
            self.alive = False
        super().notify()

    def run(self) -> None:
        # Bounds a TLS handshake. One that fails is the client's trouble, and not worth a traceback.
        socket.setdefaulttimeout(_CLIENT_SECONDS)
        gevent.get_hub().NOT_ERROR += (ssl.SSLError, ConnectionError, TimeoutError)
        # What gevent would print itself goes to the log.
        gevent.get_hub().print_exception = lambda _context, *error: log.error("A connection failed.", exc_info=error)
        # For the worker alone, after draining. Idle connections count as work, so it always waits this long.
        self.cfg.set("graceful_timeout", 1)
        super().run()

    def handle_error(self, request: Any, client: Any, address: Any, error: BaseException) -> None:
        # An idle connection that is cut at exit must not be sent a 500.
        if not isinstance(error, gevent.GreenletExit):
            super().handle_error(request, client, address, error)

    def handle_request(self, listener: Any, request: Any, *arguments: Any) -> None:
        if self._leaves_at:
            # The API server then gives the connection up itself, and sends no request into one that we are closing.
            request.force_close()
        with gevent.Timeout(_CLIENT_SECONDS, StopIteration()):
            super().handle_request(listener, request, *arguments)


class _Logger(Logger):  # type: ignore[misc]
    """Hands gunicorn's lines to our own handler and format."""

    def setup(self, config: Any) -> None:
        super().setup(config)
        self.error_log.handlers.clear()
        self.error_log.propagate = True
        # Said at every exit, of the API server's idle connections.
        self.error_log.addFilter(lambda record: not str(record.msg).startswith("Worker graceful timeout"))


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, listener: int, tls: ssl.SSLContext, load: Callable[[], flask.Flask], drain_seconds: int) -> None:
        self.load, self.drain_seconds = load, drain_seconds
        self._settings = {
            "bind": f"fd://{listener}",
            "workers": 1,
            "worker_class": _Worker,
            "keepalive": _KEEP_ALIVE_SECONDS,
            "graceful_timeout": drain_seconds + 5,
            "logger_class": _Logger,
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
