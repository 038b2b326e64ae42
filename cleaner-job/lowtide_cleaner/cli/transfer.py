"""`lowtide transfer`, which a Dataset's Jobs run. It is not for users, and `--help` leaves it out."""

import logging
import os
import signal
import sys
import traceback
from pathlib import Path

import click
import msgspec

from lowtide.config import Config
from lowtide.datasets.tasks import LONGEST_ERROR, Copy, Preheat, Result, Task
from lowtide.errors import LowtideError
from lowtide.logs import printable
from lowtide_cleaner.cli.invocation import Invocation, with_invocation
from lowtide_cleaner.transfer.copying import copy
from lowtide_cleaner.transfer.dragonfly import Dragonfly

log = logging.getLogger(__name__)


@click.command(hidden=True)
@click.option("--secrets", type=Path, required=True, metavar="DIR", help="Where the Secrets are mounted.")
@click.option("--result", "result_file", type=Path, required=True, metavar="FILE", help="Where the result goes.")
@click.argument("task")
@click.argument("keep", nargs=-1)
@with_invocation
def transfer(invocation: Invocation, secrets: Path, result_file: Path, task: str, keep: tuple[str, ...]) -> None:
    """Do one task of the Dataset controller's."""
    # A container's first process ignores a signal that it has no handler for. Any step is safe to cut.
    signal.signal(signal.SIGTERM, lambda number, _frame: os._exit(128 + number))
    try:
        result = _do(msgspec.json.decode(task, type=Task), invocation.config, secrets, keep)
    except LowtideError as error:
        result = Result(error=str(error))
    except Exception as error:
        # Its text may quote a request.
        log.error("%s", "".join(traceback.format_tb(error.__traceback__)))
        result = Result(error=f"The Job failed with an unexpected {type(error).__name__}.")
    result.error = printable(result.error)[:LONGEST_ERROR]
    result_file.write_bytes(msgspec.json.encode(result))
    if result.error:
        log.error("%s", result.error)
    sys.exit(bool(result.error))


def _do(task: Task, config: Config, secrets: Path, keep: tuple[str, ...]) -> Result:
    if isinstance(task, Copy):
        return copy(task, config.registry, secrets)
    dragonfly = Dragonfly(config, secrets)
    return dragonfly.preheat(task) if isinstance(task, Preheat) else dragonfly.purge(task, keep)
