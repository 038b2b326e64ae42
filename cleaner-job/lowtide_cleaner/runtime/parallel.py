"""Overlapping storage calls that spend their time waiting."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

WORKERS = 16
_SAMPLE = 256
T = TypeVar("T")
R = TypeVar("R")


def in_parallel(work: Callable[[T], R], things: Iterable[T], workers: int = WORKERS) -> Iterator[R]:
    """In order. Nothing is still under way once this ends, however it does, so a roll-back races no request."""
    pool, rest = ThreadPoolExecutor(workers), iter(things)
    try:
        while some := list(islice(rest, WORKERS * 32)):
            yield from pool.map(work, some)
    finally:
        pool.shutdown(cancel_futures=True)


def in_parallel_if_slow(work: Callable[[T], R], things: Iterable[T]) -> Iterator[R]:
    """Threads only cost time where calls don't wait, as in memory. Over NFS or with discards, they do wait."""
    rest, started, used = iter(things), time.monotonic(), time.thread_time()
    yield from map(work, islice(rest, _SAMPLE))
    waits = time.monotonic() - started > 3 * (time.thread_time() - used)
    yield from (in_parallel if waits else map)(work, rest)
