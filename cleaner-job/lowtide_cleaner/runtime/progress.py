"""Progress of long steps: a live line on a terminal, and a log line now and then elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

log = logging.getLogger(__name__)

Advance = Callable[[int], None]
_SHOW_AFTER_SECONDS = 0.5
_LOG_EVERY_SECONDS = 10.0


@contextmanager
def progress(step: str, total: int | None = None) -> Iterator[Advance]:
    """Yields a function that takes how many more are done. A quick step shows nothing."""
    terminal = sys.stderr.isatty()
    due = time.monotonic() + (_SHOW_AFTER_SECONDS if terminal else _LOG_EVERY_SECONDS)
    done = 0
    show: Advance | None = None

    def advance(count: int) -> None:
        nonlocal done, due, show
        done += count
        if time.monotonic() < due:
            return
        if terminal:
            show = show or stack.enter_context(_live_line(step, total))
            show(done)
        else:
            log.info("%s: %s%s", step, f"{done:,}", f" of {total:,}" if total else "")
        due = time.monotonic() + (0.1 if terminal else _LOG_EVERY_SECONDS)

    with ExitStack() as stack:
        yield advance


@contextmanager
def _live_line(step: str, total: int | None) -> Iterator[Advance]:
    from rich import console, progress  # noqa: PLC0415 (slow to import, and most commands show no progress)

    count = "{task.completed:,}" + (" of {task.total:,}" if total else "")
    columns = progress.TextColumn(step), progress.BarColumn(), progress.TextColumn(count), progress.TimeElapsedColumn()
    with progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, auto_refresh=False
    ) as display:
        task = display.add_task(step, total=total)
        yield lambda done: display.update(task, completed=done, refresh=True)
