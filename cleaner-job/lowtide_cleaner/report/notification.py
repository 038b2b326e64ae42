"""A run's result as a POST, which the incoming webhooks of Slack and Mattermost show as a message."""

import logging
from pathlib import Path

import urllib3

from lowtide.connections import pool_for, tls_context
from lowtide.errors import ConfigError
from lowtide.logs import printable
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.registry.credentials import first_line
from lowtide_cleaner.report.runs import outcome_json

log = logging.getLogger(__name__)

_SECONDS = 10.0
_LISTED, _LONGEST = 10, 2500
_FIELDS = ("run", "result", "reason", "message", "freedBytes", "heldBytes", "heldUntil", "windowSeconds")
# In a block of code Mattermost mentions nobody and links nothing. Slack does wherever it finds <…>.
_HARMLESS = str.maketrans("`<>", "'\u2039\u203a")


def notify(url_file: Path, where: str, outcome: Outcome) -> None:
    """A failure is only a warning, which never quotes the URL: that is the chat's secret."""
    try:
        url = first_line(url_file, "notify.urlFile and its Secret").strip()
        if not url.startswith(("https://", "http://")):
            raise ConfigError(f"{url_file} holds no URL. Put one there that starts with https://.")
        with pool_for(url, tls_context(), timeout=urllib3.Timeout(_SECONDS), retries=False) as pool:
            status = pool.request("POST", url, json=payload(where, outcome), preload_content=False).status
        problem = "" if 200 <= status < 300 else f"The server answered {status}. Check the URL in {url_file}."
    except ConfigError as error:
        problem = str(error)
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        problem = f"The server can't be reached ({type(error).__name__}). Check the URL in {url_file}."
    if problem:
        log.warning("The notification was not sent. %s", problem)


def payload(where: str, outcome: Outcome) -> dict[str, object]:
    largest = sorted(outcome.removed, key=lambda image: -image.bytes)
    lines = [outcome.message[:_LONGEST], *(f"{image.name}: {image.reason}"[:300] for image in largest[:_LISTED])]
    lines += [f"and {len(largest) - _LISTED:,} more"] if len(largest) > _LISTED else []
    result = f"{outcome.result} ({outcome.reason})" if outcome.reason else outcome.result
    details = "\n".join(printable(line).translate(_HARMLESS) for line in lines)
    fields = {key: value for key, value in outcome_json(outcome).items() if key in _FIELDS}
    return {
        "text": f"Lowtide's run {outcome.run} {where}: {result}\n```\n{details}\n```",
        "lowtide": fields | {"imagesRemoved": len(largest)},
    }
