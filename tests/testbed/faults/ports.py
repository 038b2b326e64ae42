"""Getting between a real command and its run's ports, in a forked process."""

import multiprocessing
import os

from lowtide_cleaner.cli import main
from lowtide_cleaner.gc.run import Run

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["pytest", *(f"lowtide_cleaner.{name}" for name in ("cli.gc", "cli.wiring", "storage.s3"))]
)


def before(port, method, act):
    """Calls `act` with the method's arguments, and then the method."""
    real = getattr(port, method)
    setattr(port, method, lambda *args, **options: (act(*args, **options), real(*args, **options))[1])


def after(port, method, act):
    """Calls the method, and then `act` with its result and its arguments."""
    real = getattr(port, method)

    def call(*args, **options):
        act(result := real(*args, **options), *args, **options)
        return result

    setattr(port, method, call)


def isolate(env, folder):
    """Gives this process an environment of its own, and sends its output into `folder`."""
    os.environ.clear()
    os.environ.update(env)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)


def run_command(args, tap):
    """`tap(storage, usage, barrier)` sees the ports before the run does."""
    before(Run, "__init__", lambda run, storage, usage, rules, barrier, *_: tap(storage, usage, barrier))
    main(args)
