"""The cleaner in a forked process, wrapped from outside: it reports its writes and phases, and can die at a write.

A *counter* is a function that runs in that process and puts `Writes.around` around one kind of write.
"""

import itertools
import os
import random
import signal
import threading
from typing import NamedTuple

from lowtide.kube import Kube
from lowtide_cleaner.gc import preflight
from lowtide_cleaner.storage.s3.bucket import Bucket, Deleted
from lowtide_cleaner.storage.s3.lock import LOCKS
from testbed.faults.clock import skew_clock
from testbed.faults.ports import after, before, run_command
from testbed.servers.forks import FORKS, isolate

_PATIENCE = 120


class Point(NamedTuple):
    number: int
    side: str


class Write(NamedTuple):
    call: str
    paths: tuple[str, ...]
    # "Recovering" until the preflight.
    phase: str


class Writes:
    def __init__(self, pipe, kill_at):
        self._pipe, self._kill_at = pipe, kill_at
        self._numbers, self._sending = itertools.count(), threading.Lock()
        self._phase = "Recovering"

    def around(self, owner, name, describe):
        """`describe` takes the call's arguments, and gives a verb and paths, or None if it is no write."""
        real = getattr(owner, name)

        def wrapper(*args, **options):
            if not (what := describe(*args, **options)):
                return real(*args, **options)
            with self._sending:
                number = next(self._numbers)
                self._pipe.send(Write(what[0], what[1:], self._phase))
            self._pass(Point(number, "before"))
            try:
                return real(*args, **options)
            finally:
                self._pass(Point(number, "after"))

        setattr(owner, name, wrapper)

    def report_phases(self, barrier):
        """The run waits at the start of each phase until the test lets it go on."""
        before(barrier, "preflight", lambda _: self._reach("Planning"))
        after(barrier, "enter", lambda _, phase, *rest: self._reach(str(phase)))

    def _reach(self, phase):
        if phase != self._phase:
            with self._sending:
                self._phase = phase
                self._pipe.send(phase)
            self._pipe.recv()

    def _pass(self, point):
        if point == self._kill_at:
            os.kill(os.getpid(), signal.SIGKILL)


def file_writes(writes):
    """A buffered write has no call of its own here: it lies between its file's `open` and the next call."""

    def path_of(target):
        return os.readlink(f"/proc/self/fd/{target}") if isinstance(target, int) else os.fspath(target)

    for name in ("mkdir", "rmdir", "unlink", "chmod", "chown", "utime", "fsync", "write", "pwrite", "ftruncate"):
        writes.around(os, name, lambda target, *_, name=name, **__: _unless_pipe(name, path_of(target)))
    for name in ("rename", "replace", "link"):
        writes.around(os, name, lambda old, new, name=name, **_: (name, path_of(old), path_of(new)))
    writes.around(os, "open", lambda path, flags, *_, **__: flags & os.O_CREAT and ("create", path_of(path)))


def _unless_pipe(name, path):
    return None if path.startswith(("pipe:", "socket:")) else (name, path)


def bucket_writes(writes):
    """A batch is deleted key by key, as a server may get through any part of one."""
    locks = set()

    def unless_renewal(_, key, *__):
        if key in locks:
            return None
        locks.update([key] if key.startswith(LOCKS) else [])
        return "put", key

    writes.around(Bucket, "put", unless_renewal)
    writes.around(Bucket, "copy", lambda _, source, target, *__: ("copy", source, target))
    writes.around(Bucket, "abort", lambda _, upload: ("abort", upload.key))
    writes.around(Bucket, "delete", lambda _, keys, *__: ("delete", *keys))
    delete = Bucket.delete

    def one_by_one(bucket, keys, *guard):
        results = [delete(bucket, [key], *guard) for key in keys]
        return Deleted({k: why for r in results for k, why in r.failed.items()}, {k for r in results for k in r.marked})

    Bucket.delete = one_by_one


def api_writes(writes):
    writes.around(Kube, "request", lambda _, method, path, *__, **___: method != "GET" and (method, path))


def _main(pipe, args, env, folder, counters, kill_at, skew, seed):
    isolate(env, folder)
    # The canary's digest decides which folders are made, and so the writes' numbers.
    os.urandom = random.Random(seed).randbytes
    skew_clock(skew)
    # There is one replica, and asking it 48 times would take most of each run.
    preflight.TRIES = 1
    writes = Writes(pipe, kill_at)
    for counter in counters:
        counter(writes)
    run_command(args, lambda storage, usage, barrier: writes.report_phases(barrier))


def run_wrapped(args, env, folder, *, counters=(), kill_at=None, skew=0, seed=None, on_phase=lambda phase, pid: None):
    """Returns the exit code and the writes that were begun. The output is in `folder`."""
    ours, theirs = FORKS.Pipe()
    process = FORKS.Process(target=_main, args=(theirs, args, env, folder, counters, kill_at, skew, seed))
    process.start()
    theirs.close()
    writes = []
    try:
        while ours.poll(_PATIENCE):
            try:
                if isinstance(message := ours.recv(), Write):
                    writes.append(message)
                else:
                    on_phase(message, process.pid)
                    ours.send(None)
            except (EOFError, BrokenPipeError, ConnectionResetError):
                process.join(_PATIENCE)
                return process.exitcode, writes
        raise TimeoutError(f"The run is stuck: {(folder / 'stderr').read_text()}")
    finally:
        process.kill()
        process.join()
        ours.close()
