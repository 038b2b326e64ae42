"""The `lowtide-webhook` command."""

import logging
import sys
from pathlib import Path
from urllib.parse import urlsplit

import click
from gevent import monkey

from lowtide.errors import LowtideError

DEFAULT_PORT = 8443


def _check_listen(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, colon, port = text.rpartition(":")
    if not (colon and host.isascii() and port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536):
        raise click.BadParameter(f"write HOST:PORT, such as 127.0.0.1:{DEFAULT_PORT}, or :{DEFAULT_PORT}.")
    return host.strip("[]"), int(port)


def _check_url(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    try:
        parts = urlsplit(text)
        valid = text.isascii() and parts.scheme == "https" and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.username is not None or parts.path.strip("/") or parts.query or parts.fragment:
        raise click.BadParameter(f"write https://HOST:PORT, such as https://127.0.0.1:{DEFAULT_PORT}.")
    return f"https://{parts.netloc}"


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="LOWTIDE_CONFIG",
    show_envvar=True,
    required=True,
    help="The config file.",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    callback=_check_listen,
    help=f"Where to serve. The default is the host and port of --url, or else :{DEFAULT_PORT}.",
)
@click.option(
    "--metrics-listen",
    metavar="HOST:PORT",
    callback=_check_listen,
    help="Where to serve Prometheus metrics, over plain HTTP. The default is nowhere.",
)
@click.option(
    "--url",
    metavar="URL",
    callback=_check_url,
    help="Run outside the cluster, and have the API server call this address.",
)
@click.option("--context", metavar="NAME", help="The kubeconfig context.")
@click.version_option(package_name="lowtide")
def main(
    config: Path,
    listen: tuple[str, int] | None,
    metrics_listen: tuple[str, int] | None,
    url: str | None,
    context: str | None,
) -> None:
    """Postpone new image work while Lowtide cleans the registry, and resume it afterwards."""
    # Before anything imports `ssl` or makes a lock, which would otherwise block the whole worker.
    monkey.patch_all()
    from lowtide import logs  # noqa: PLC0415
    from lowtide_webhook.server import serve  # noqa: PLC0415

    logs.configure()
    parts = urlsplit(url or f"https://:{DEFAULT_PORT}")
    try:
        serve(config, listen or (parts.hostname or "", parts.port or 443), metrics_listen, url, context)
    except LowtideError as error:
        if logs.wants_json():
            logging.getLogger(__name__).error("%s", error)
        else:
            click.echo(f"Error: {logs.printable(str(error))}", err=True)
        sys.exit(error.exit_code)
