"""What the webhook's and the controller's commands share."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from lowtide import logs
from lowtide.errors import LowtideError

DEFAULT_PORT = 8443


def check_listen(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, colon, port = text.rpartition(":")
    if not (colon and host.isascii() and port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536):
        raise click.BadParameter(f"write HOST:PORT, such as 127.0.0.1:{DEFAULT_PORT}, or :{DEFAULT_PORT}.")
    return host.strip("[]"), int(port)


config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="LOWTIDE_CONFIG",
    show_envvar=True,
    required=True,
    help="The config file.",
)
metrics_option = click.option(
    "--metrics-listen",
    metavar="HOST:PORT",
    callback=check_listen,
    help="Where to serve Prometheus metrics, over plain HTTP. The default is nowhere.",
)
context_option = click.option("--context", metavar="NAME", help="The kubeconfig context.")


@contextmanager
def reporting_errors() -> Iterator[None]:
    logs.configure()
    try:
        yield
    except LowtideError as error:
        if logs.wants_json():
            logging.getLogger(__name__).error("%s", error)
        else:
            click.echo(f"Error: {logs.printable(str(error))}", err=True)
        sys.exit(error.exit_code)
