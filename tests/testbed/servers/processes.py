"""Child processes that log to a file and never outlive their parent, free ports, and waiting."""

import contextlib
import ctypes
import functools
import itertools
import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
# The parent-death signal comes when the *thread* that forked ends, so one lasting thread forks them all.
_forker = ThreadPoolExecutor(1, thread_name_prefix="forker")

# Below the kernel's ephemeral range, so that no outgoing connection takes a port while its server restarts.
_PORTS = range(15000, 32000)
_PORTS_PER_PROCESS = 500
# An S3 client then finds no credentials but those that a test gives it, and asks no metadata service for any.
NO_AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull),
}


def environment(**variables):
    """Our environment, less all that could point a child at a real cluster, registry, cloud or proxy."""
    foreign = ("KUBE", "LOWTIDE_", "REGISTRY_", "DOCKER_", "ETCD_", "AWS_")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(foreign) and not k.lower().endswith("_proxy")}
    return kept | NO_AWS | {"KUBECONFIG": os.devnull} | {name: str(value) for name, value in variables.items()}


class Process:
    """Starts at once. Its output is appended to `log`, unless `stdout` names a file for that stream."""

    def __init__(self, command, log, *, env=None, stdout=None, input="", cwd=None):
        self.command = [str(word) for word in command]
        self.log = Path(log)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self._popen = self._start(environment(**(env or {})), stdout or self.log, input, cwd)
        self.pid = self._popen.pid

    def _start(self, env, stdout, input, cwd):
        with self.log.open("ab") as errors, open(stdout, "ab") as output:
            popen = _forker.submit(
                subprocess.Popen,
                self.command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                cwd=cwd,
                env=env,
                start_new_session=True,
                preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL)),
            ).result()
        with contextlib.suppress(BrokenPipeError), popen.stdin as stdin:
            stdin.write(input.encode())
        return popen

    @property
    def running(self):
        return self._popen.poll() is None

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def signal(self, number):
        self._popen.send_signal(number)

    def wait(self, timeout=120):
        """The exit code. Past the time-out, the process is killed and the test fails."""
        try:
            return self._popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise TimeoutError(f"Still running after {timeout} s: {self}") from None

    def wait_until(self, condition, what, timeout=60):
        """Like `wait_for`, but gives up as soon as the process ends, and shows its log."""

        def met():
            was_running = self.running
            result = condition()
            if not result and not was_running:
                raise RuntimeError(f"Exit code {self._popen.poll()} before {what}: {self}")
            return result

        try:
            return wait_for(met, what, timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {self}") from None

    def kill(self):
        """SIGKILL for the process and its workers."""
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
        return self._popen.wait()

    def stop(self, grace=10):
        self.signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(grace)
        return self.kill()

    def __str__(self):
        return f"{' '.join(self.command)}\nThe end of {self.log}:\n{self.output[-3000:]}"


def run(*command, env=None, input=None, cwd=None, check=True, timeout=120):
    """Runs a short command. With `check`, a failure shows what the command said."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        env=environment(**(env or {})),
        input=input or "",
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    if check and done.returncode:
        raise AssertionError(f"Exit code {done.returncode}: {' '.join(words)}\n{done.stdout}{done.stderr}")
    return done


def wait_for(condition, what, timeout=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def free_port():
    """A loopback port that no other testbed on this machine will be given."""
    _claim, ports = _port_block()
    for port in itertools.islice(ports, _PORTS_PER_PROCESS):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("Every port of this process's block is in use")


@functools.cache
def _port_block():
    """A block of ports is ours for as long as we hold its first one."""
    for first in _PORTS[::_PORTS_PER_PROCESS]:
        claim = socket.socket()
        try:
            claim.bind(("127.0.0.1", first))
        except OSError:
            claim.close()
        else:
            return claim, itertools.cycle(range(first + 1, first + _PORTS_PER_PROCESS))
    raise RuntimeError("Too many testbeds are running on this machine")
