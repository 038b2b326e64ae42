"""The `lowtide-datasets` command."""

import logging
import os
import signal
import threading
from pathlib import Path
from urllib.parse import urlsplit

import click
import prometheus_client

from lowtide import names
from lowtide.config import load_config
from lowtide.errors import ConfigError
from lowtide.kube import Kube
from lowtide.lease import Lease
from lowtide.resources import DATASET_KINDS
from lowtide_webhook.command import config_option, context_option, metrics_option, reporting_errors
from lowtide_webhook.crds import apply_crds
from lowtide_webhook.datasets.controller import Controller
from lowtide_webhook.datasets.metrics import Gauges

log = logging.getLogger(__name__)

_LEASE_SECONDS = 15


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@config_option
@metrics_option
@context_option
@click.version_option(package_name="lowtide")
def main(config: Path, metrics_listen: tuple[str, int] | None, context: str | None) -> None:
    """Keep what Datasets declare in the registry, on nodes and in Dragonfly."""
    with reporting_errors():
        settings = load_config(config)
        if not settings.datasets or not settings.registry.url:
            raise ConfigError(f"{config} needs registry.url and a `datasets` section. Run `lowtide init --datasets`.")
        kube, gauges, stopped = Kube.connect(settings.namespace, context), Gauges(), threading.Event()
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: stopped.set())
        # First, as the Pod counts as started once it serves metrics.
        apply_crds(kube, DATASET_KINDS)
        if metrics_listen:
            _serve(gauges, *metrics_listen)
        # A container that restarts keeps its Pod's name, and so need not wait out its own Lease.
        holder = os.environ.get("POD_NAME") or f"{os.uname().nodename}-{os.getpid()}"
        lease = Lease(kube, holder, _LEASE_SECONDS, names.DATASETS)
        log.info("Waiting to lead, by the Lease %s/%s.", kube.namespace, names.DATASETS)
        while not lease.try_to_lead():
            if stopped.wait(1):
                return
        try:
            log.info("Leading.")
            host = settings.datasets.pull_host or urlsplit(settings.registry.url).netloc
            controller = Controller(kube, settings.datasets, host, lease.check)
            gauges.view = controller.view
            controller.start()
            while not stopped.wait(1):
                lease.check()
        finally:
            lease.release()


def _serve(gauges: Gauges, host: str, port: int) -> None:
    metrics = prometheus_client.CollectorRegistry()
    metrics.register(gauges)
    prometheus_client.ProcessCollector(registry=metrics)
    try:
        prometheus_client.start_http_server(port, host or "0.0.0.0", metrics)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}:{port}: {error.strerror}. Change --metrics-listen.") from None
