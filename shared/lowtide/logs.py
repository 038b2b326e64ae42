"""Log lines on stderr: JSON in a cluster, plain text elsewhere."""

import json
import logging
import os
import sys

from lowtide.units import format_time

# Set by `lowtide job` in its Pod.
ONE_OFF_VARIABLE = "LOWTIDE_ONE_OFF"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": format_time(record.created), "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.capitalize()}: " if record.levelno > logging.INFO else ""
        return f"{self.formatTime(record, '%H:%M:%S')} {level}{printable(record.message)}"


class _Stderr(logging.Handler):
    """Looks the stream up for each line, as a progress display swaps it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except OSError:
            self.handleError(record)


def printable(text: str) -> str:
    """Names from storage and from the cluster must not steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def in_one_off_job() -> bool:
    return ONE_OFF_VARIABLE in os.environ


def wants_json() -> bool:
    default = "json" if in_pod() else "text"
    return os.environ.get("LOWTIDE_LOG_FORMAT", default) == "json"


def configure() -> None:
    handler = _Stderr()
    handler.setFormatter(_JsonFormatter() if wants_json() else _TextFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    # It would tell of each retry, where the error that follows the last one says it all.
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    for package in ("lowtide", "lowtide_cleaner", "lowtide_webhook"):
        logging.getLogger(package).setLevel(logging.INFO)
