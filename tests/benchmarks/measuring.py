"""Times whole processes, and prints the figures."""

import contextlib
import json
import os
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from testbed import PROJECT
from testbed.servers.tools import tool

TMPFS = Path("/dev/shm")
DISK = PROJECT / ".run"
TIMEOUT = 1800

# How many runs stand behind a median. `--rounds` sets it, so read it as `measuring.rounds`.
rounds = 3


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_megabytes: float
    stdout: str


@contextlib.contextmanager
def scratch(parent=TMPFS):
    parent.mkdir(exist_ok=True)
    folder = tempfile.mkdtemp(prefix="lowtide-bench-", dir=parent)
    try:
        yield Path(folder)
    finally:
        remove(folder)


def copy(source, target):
    subprocess.run(["cp", "-a", source, target], check=True, timeout=TIMEOUT)


def remove(folder):
    subprocess.run(["rm", "-rf", folder], check=True, timeout=TIMEOUT)


def measure(*command, env=None):
    """Runs a command, which must succeed. Its memory is its peak resident set."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        variables = os.environ | {name: str(value) for name, value in (env or {}).items()}
        started = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=variables)
        samples = [0]
        watcher = threading.Thread(target=_watch, args=(process, samples))
        watcher.start()
        process.wait()
        seconds = time.perf_counter() - started
        watcher.join()
        stdout.seek(0)
        stderr.seek(0)
        assert process.returncode == 0, f"{command} exited with {process.returncode}:\n{stderr.read()[-4000:]}"
        return Measurement(seconds, max(samples) * 1024 / 1e6, stdout.read())


def _watch(process, samples):
    deadline = time.monotonic() + TIMEOUT
    while process.returncode is None:
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            samples += map(int, status.partition("VmHWM:")[2].split()[:1])
        if time.monotonic() > deadline:
            process.kill()
        time.sleep(0.05)


def stock(storage, folder):
    """Runs distribution's own collector on a `storage` section. Its config file goes in `folder`."""
    config = Path(folder, "stock.yaml")
    config.write_text(json.dumps({"version": "0.1", "log": {"level": "error"}, "storage": storage}))
    return measure(tool("docker-registry"), "garbage-collect", "--delete-untagged", config)


def table(*rows):
    """Prints Markdown. The first row is the heading."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|", flush=True)
