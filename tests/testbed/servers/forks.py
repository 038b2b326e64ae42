"""`lowtide` commands that are forked from a process with the imports done, which would take most of their time."""

import multiprocessing
import os
import subprocess
import sys

from lowtide_cleaner import cli

FORKS = multiprocessing.get_context("forkserver")
_COMMANDS = "init gc explain delete kits verify undo window operate uninstall wiring transfer"
FORKS.set_forkserver_preload(
    [
        "pytest",
        "lowtide_cleaner.storage.s3",
        "lowtide_webhook.datasets.cli",
        *(f"{cli.__name__}.{name}" for name in _COMMANDS.split()),
    ]
)


def isolate(env, folder):
    """Gives this process an environment of its own, and sends its output into `folder`."""
    os.environ.clear()
    os.environ.update(env)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)


class Fork:
    """As much of `subprocess.Popen` as `Process` uses. `main` takes the place of the CLI's."""

    def __init__(self, command, env, folder, input, main=None):
        (folder / "stdin").write_text(input)
        ours, theirs = FORKS.Pipe()
        self._process = FORKS.Process(target=_main, args=(command, env, folder, theirs, main))
        self._process.start()
        theirs.close()
        with ours:
            self.pid = ours.recv()

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("lowtide", timeout)
        return self.poll()


def _main(command, env, folder, pipe, main):
    os.setsid()
    isolate(env, folder)
    with pipe:
        pipe.send(os.getpid())
    with (folder / "stdin").open() as sys.stdin:
        sys.argv = command
        main() if main else cli.main(prog_name="lowtide")
