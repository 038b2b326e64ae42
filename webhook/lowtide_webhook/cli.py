"""The `lowtide-webhook` command."""

from pathlib import Path
from urllib.parse import urlsplit

import click
from gevent import monkey

from lowtide_webhook.command import (
    DEFAULT_PORT,
    check_listen,
    config_option,
    context_option,
    metrics_option,
    reporting_errors,
)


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
@config_option
@click.option(
    "--listen",
    metavar="HOST:PORT",
    callback=check_listen,
    help=f"Where to serve. The default is the host and port of --url, or else :{DEFAULT_PORT}.",
)
@metrics_option
@click.option(
    "--url",
    metavar="URL",
    callback=_check_url,
    help="Run outside the cluster, and have the API server call this address.",
)
@context_option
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
    from lowtide_webhook.server import serve  # noqa: PLC0415

    parts = urlsplit(url or f"https://:{DEFAULT_PORT}")
    with reporting_errors():
        serve(config, listen or (parts.hostname or "", parts.port or 443), metrics_listen, url, context)
