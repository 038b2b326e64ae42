"""How long a quarantine is held."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from lowtide.defaults import AUTO
from lowtide_cleaner.quarantine.journal import Commit
from lowtide_cleaner.storage import Storage

# Seconds, or None for a run that holds nothing itself and has no say in what others hold.
UndoWindow = float | Literal["auto"] | None

AUTO_SECONDS = 3 * 86400.0
AUTO_MOST_USED = 0.75
TOO_FULL = f"The volume is over {AUTO_MOST_USED:.0%} full"


class Hold(NamedTuple):
    run: str
    commit: Commit
    bytes: int


def length_of(window: UndoWindow) -> float:
    return AUTO_SECONDS if window == AUTO else window or 0.0


def held_until(commit: Commit, window: UndoWindow) -> float:
    """A stated duration also shortens what was held under a longer one."""
    return commit.keep_until if window is None or window == AUTO else min(commit.keep_until, commit.time + window)


def due(holds: Sequence[Hold], window: UndoWindow, now: float, excess: float) -> list[str]:
    """The runs to free. `holds` come oldest first, and `excess` is as `excess_of` gives it."""
    ended = {hold.run for hold in holds if held_until(hold.commit, window) <= max(now, hold.commit.time)}
    excess -= sum(hold.bytes for hold in holds if hold.run in ended)
    for hold in holds if window == AUTO else ():
        if excess > 0 and hold.run not in ended:
            ended.add(hold.run)
            excess -= hold.bytes
    return [hold.run for hold in holds if hold.run in ended]


def excess_of(storage: Storage, held_items: int) -> float:
    """By how many bytes the volume is too full to hold anything. A bucket never is."""
    if not (capacity := storage.capacity()):
        return -math.inf
    if storage.room().is_nearly_full(items=held_items):
        return math.inf
    return capacity.used - AUTO_MOST_USED * (capacity.used + capacity.available)
