"""The cleaner in a forked process, wrapped from outside: it reports its writes and phases, and can die at a write.

A *counter* is a function that runs in that process and puts `Writes.around` around one kind of write.
"""

import itertools
import multiprocessing
import os
import random
import signal
import threading
import time
from typing import NamedTuple

# Imported once, by the server that forks.
_PRELOAD = [
    "pytest",
    *(f"lowtide_cleaner.{name}" for name in ("cli.gc", "cli.wiring", "storage.opening", "storage.s3")),
]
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

    def report_phases(self, surroundings):
        """The run waits at the start of each phase until the test lets it go on."""
        enter, preflight = surroundings.enter, surroundings.preflight
        surroundings.enter = lambda this, phase, *rest: (enter(this, phase, *rest), self._reach(str(phase)))[0]
        surroundings.preflight = lambda this, storage: (self._reach("Planning"), preflight(this, storage))[1]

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
    from lowtide_cleaner.storage.s3.bucket import Bucket, Deleted

    def unless_renewal(_, key, *__):
        return threading.current_thread().name != "storage lock" and ("put", key)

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
    from lowtide.kube import Kube

    writes.around(Kube, "request", lambda _, method, path, *__, **___: method != "GET" and (method, path))


def skew_clock(seconds):
    """This process's wall clock alone. Files still get the kernel's time."""
    real, calendar = time.time_ns, time.gmtime
    time.time_ns = lambda: real() + seconds * 10**9
    time.time = lambda: time.time_ns() / 1e9
    time.gmtime = lambda moment=None: calendar(time.time() if moment is None else moment)


def _main(pipe, args, env, folder, counters, kill_at, skew, seed):
    from lowtide_cleaner.cli import main
    from lowtide_cleaner.cluster.usage import ClusterSurroundings
    from lowtide_cleaner.gc import ports as surroundings
    from lowtide_cleaner.gc import preflight as canary
    from lowtide_cleaner.gc.ports import Surroundings

    os.environ.clear()
    os.environ.update(env)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    # The canary's digest decides which folders are made, and so the writes' numbers.
    os.urandom = random.Random(seed).randbytes
    skew_clock(skew)
    # There is one replica, and asking it 48 times would take most of each run.
    canary.TRIES = surroundings.TRIES = 1
    writes = Writes(pipe, kill_at)
    writes.report_phases(ClusterSurroundings if "auto-cleanup" in args else Surroundings)
    for counter in counters:
        counter(writes)
    main(args)


def run_wrapped(args, env, folder, *, counters=(), kill_at=None, skew=0, seed=None, on_phase=lambda phase, pid: None):
    """Returns the exit code and the writes that were begun. The output is in `folder`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOAD)
    ours, theirs = context.Pipe()
    process = context.Process(target=_main, args=(theirs, args, env, folder, counters, kill_at, skew, seed))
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
