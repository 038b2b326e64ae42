"""Dragonfly's manager, by its open API. Its replies echo passwords, so nothing of them is quoted but a job's number."""

import hashlib
import json
import time
from collections.abc import Iterable, Sequence

import msgspec

from lowtide.config import DragonflyConfig
from lowtide.errors import ConfigError, LowtideError
from lowtide.resources import Object
from lowtide_cleaner.registry.http import Advice, Answer, KeptServer, trusting
from lowtide_cleaner.transfer.secrets import Secret

_MOST_BYTES = 32 << 20
# It takes ten new jobs a second.
_PAUSES_WHEN_BUSY = (0.2, 0.5, 1.0, 1.0, 2.0, 5.0, 10.0, 20.0)
_LONGEST_POLL = 5.0


class Host(msgspec.Struct):
    hostname: str = ""
    ip: str = ""
    host_type: str = ""
    is_finished: bool = msgspec.field(default=True, name="IsFinished")

    @property
    def key(self) -> tuple[str, str]:
        return self.hostname, self.ip


class _Outcome(msgspec.Struct):
    success_tasks: list[Host] | None = None
    failure_tasks: list[Host] | None = None
    peers: list[Host] | None = None


class _Scheduler(msgspec.Struct):
    results: list[_Outcome] | None = None


class _Group(msgspec.Struct):
    job_states: list[_Scheduler] | None = None


class Job(msgspec.Struct):
    id: int
    state: str
    result: _Group | None = None

    def hosts(self, field: str) -> list[Host]:
        schedulers = (self.result.job_states if self.result else None) or ()
        return [host for each in schedulers for outcome in each.results or () for host in getattr(outcome, field) or ()]


class Manager:
    def __init__(self, config: DragonflyConfig, secret: Secret, timeout: float) -> None:
        self._config, self._secret, self._timeout = config, secret, timeout
        self._deadline, self._login = time.monotonic() + timeout, secret.token()
        if not self._login:
            raise ConfigError(f"The Secret {config.token_secret} needs the key `token`, with a token of Dragonfly's.")
        advice = Advice(f"Put its CA under ca.crt in {secret}")
        self._server = KeptServer(config.url, trusting(secret.ca_file), "the manager", advice, direct=True)

    def run(self, kind: str, each: Iterable[Object]) -> list[Job]:
        """Starts a job for each set of arguments, and waits until all have succeeded, which proves little."""
        limit = {"timeout": int(self._timeout * 1e9)}
        jobs = [self._call("POST", "", {"type": kind, "args": args | limit}) for args in each]
        return [self._wait(kind, job) for job in jobs]

    def holders(self, tasks: Sequence[str]) -> dict[str, list[Host]]:
        jobs = self.run("get_task", ({"task_id": task} for task in tasks))
        return {task: job.hosts("peers") for task, job in zip(tasks, jobs, strict=True)}

    def _wait(self, kind: str, job: Job) -> Job:
        pause = 0.0
        while job.state not in ("SUCCESS", "FAILURE"):
            if time.monotonic() > self._deadline:
                raise LowtideError(f"The {kind} job {job.id} did not end within datasets.timeout.")
            time.sleep(pause)
            job, pause = self._call("GET", f"/{job.id}"), min(pause * 2 + 0.1, _LONGEST_POLL)
        if job.state == "FAILURE":
            raise LowtideError(f"The {kind} job {job.id} failed. The manager's console says why.")
        return job

    def _call(self, method: str, path: str, body: Object | None = None) -> Job:
        url, headers = f"{self._config.url}/oapi/v1/jobs{path}", {"Content-Type": "application/json", **self._login}
        for pause in _PAUSES_WHEN_BUSY:
            with self._server.open(method, url, headers, json.dumps(body).encode() if body else None) as response:
                answer = Answer.of(response, _MOST_BYTES)
            if answer.status != 429:
                break
            time.sleep(pause)
        fix = {
            401: f"It does not know the token in {self._secret}",
            403: f"The token in {self._secret} has expired, or lacks the scope `job`",
        }.get(answer.status, "See its log, and check datasets.dragonfly.url")
        if answer.status == 500 and body and body["type"] == "preheat":
            fix = "See its log. It needs to reach the registry, with datasets.pullSecret if that wants a password"
        if answer.status == 200:
            try:
                return msgspec.json.decode(answer.data, type=Job)
            except msgspec.DecodeError:
                pass
        raise LowtideError(f"The manager at {self._config.url} gave no job, but answered {answer.status}. {fix}.")


def id_by_url(url: str, config: DragonflyConfig) -> str:
    """As a scheduler makes it. That filters the query first, which a blob's URL does not have."""
    parts = (url, config.tag, config.application, config.piece_length or "", "STANDARD")
    return hashlib.sha256("".join(map(str, parts)).encode()).hexdigest()


def id_by_digest(digest: str) -> str:
    """All images that share the blob share this task."""
    return digest.partition(":")[2]
