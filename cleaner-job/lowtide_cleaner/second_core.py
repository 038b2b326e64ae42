"""Sharing work that only reads with a forked process.

The worker starts at the far end of the work, and is never waited for: what it has not sent, this process does itself.
So a worker that is slow, fails or is killed changes no result.
"""

import fcntl
import marshal
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Enough for the two processes to meet with little done twice, and for a batch's results to fit in the pipe.
_BATCHES = 256
_PIPE_BYTES = 1 << 20
_HEADER_BYTES = 8


def share(read: Callable[[Sequence[T]], Iterable[R]], work: Sequence[T], least: int) -> Iterator[R]:
    """The results of `read` for all of `work`, in any order. They must be of built-in types, for `marshal`.

    Less work than `least` is not worth a fork. Beside other threads a fork is not safe.
    """
    if len(work) < least or threading.active_count() > 1 or len(os.sched_getaffinity(0)) < 2:
        yield from read(work)
        return
    size = len(work) // _BATCHES + 1
    batches = [work[start : start + size] for start in range(0, len(work), size)]
    with ExitStack() as stack:
        pipe, unread = _start(lambda: (list(read(batch)) for batch in reversed(batches)), stack), bytearray()
        done = 0
        while done < len(batches):
            if (results := _receive(pipe, unread)) is None:
                results = read(batches[done])
                done += 1
            else:
                batches.pop()
            yield from results


def _start(produce: Callable[[], Iterable[Any]], stack: ExitStack) -> int:
    pipe, far_end = os.pipe()
    stack.callback(os.close, pipe)
    os.set_blocking(pipe, False)
    with suppress(OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    # A handler that raised in the worker would unwind the run there. The worker never unblocks them.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        with suppress(OSError):
            if not (worker := os.fork()):
                _work(produce, far_end)
            stack.callback(_end, worker)
    finally:
        os.close(far_end)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    return pipe


def _work(produce: Callable[[], Iterable[Any]], pipe: int) -> NoReturn:
    """It lets go of the storage's lock first. Once the run is dead, its next batch meets a broken pipe."""
    try:
        os.closerange(0, pipe)
        os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
        with open(pipe, "wb") as stream:
            for data in map(marshal.dumps, produce()):
                stream.write(len(data).to_bytes(_HEADER_BYTES) + data)
                stream.flush()
    finally:
        os._exit(0)


def _receive(pipe: int, unread: bytearray) -> Any:
    """The results of the worker's next batch, or None if they are not all here yet."""
    while len(unread) < (end := _HEADER_BYTES + int.from_bytes(unread[:_HEADER_BYTES])):
        try:
            if not (data := os.read(pipe, 1 << 16)):
                return None
        except BlockingIOError:
            return None
        unread += data
    results = marshal.loads(unread[_HEADER_BYTES:end])
    del unread[:end]
    return results


def _end(worker: int) -> None:
    # Where SIGCHLD is ignored, the kernel has reaped it.
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
