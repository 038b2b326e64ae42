"""A level-triggered job in a thread of its own, so that no job's failure holds up another."""

import logging
import threading
import time
from collections.abc import Callable, Iterable

from lowtide.errors import LowtideError

log = logging.getLogger(__name__)

# Lets a burst of events become one pass.
_PAUSE_SECONDS = 0.05


class Loop:
    """`step` makes one pass and returns what went wrong. It runs when woken, or else after `interval()` seconds."""

    def __init__(self, name: str, step: Callable[[], Iterable[str]], interval: Callable[[], float]) -> None:
        self._name, self._step, self._interval = name, step, interval
        self._woken = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name=self._name, daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    def _run(self) -> None:
        reported: set[str] = set()
        while True:
            self._woken.clear()
            try:
                problems = set(self._step())
            except Exception as error:
                problems = {str(error) if isinstance(error, LowtideError) else repr(error)}
            for problem in sorted(problems - reported):
                log.warning("%s (The %s tries again.)", problem, self._name)
            reported = problems
            time.sleep(_PAUSE_SECONDS)
            self._woken.wait(self._interval())
