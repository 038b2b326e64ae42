"""SIGTERM, Ctrl-C and the run's time-out.

They raise wherever the run is. That is safe because a run must survive being killed at any point anyway.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from lowtide.errors import LowtideError
from lowtide.units import format_duration

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM)
_disarmed = threading.Event()


class Interrupted(LowtideError):
    pass


@contextmanager
def armed(timeout: float) -> Iterator[None]:
    def interrupt(number: int, _frame: FrameType | None) -> None:
        if _disarmed.is_set():
            return
        disarm()
        if number == signal.SIGALRM:
            raise Interrupted(f"The run took longer than {format_duration(timeout)}. Raise gc.timeout.")
        raise Interrupted(f"Stopped by {signal.Signals(number).name}.")

    _disarmed.clear()
    # Under nohup, a hang-up is meant to be ignored.
    wanted = [number for number in _SIGNALS if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, interrupt) for number in wanted}
    signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in previous.items():
            signal.signal(number, handler)


def disarm() -> None:
    """From here on the run only winds up, which is the quickest way to stop well."""
    _disarmed.set()
