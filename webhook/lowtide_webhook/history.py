"""What the CleanupRuns and the CronJob say about past and coming runs: pure functions of them and the time."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from lowtide import schedule
from lowtide.errors import ConfigError
from lowtide.resources import Object
from lowtide.units import parse_time
from lowtide.window import Phase, Window


@dataclass(frozen=True)
class Run:
    """`result` is empty while it runs. `time` is its end or, failing that, its start."""

    result: str
    time: float
    status: Object


def runs(records: Iterable[Object], window: Window, now: float) -> list[Run]:
    """Newest first. A delete, or a run that was refused because of another's Lease, must not hide the last cleanup."""
    found = []
    for record in sorted(records, key=lambda r: (r["metadata"]["creationTimestamp"], r["metadata"]["name"])):
        status = record.get("status") or {}
        result = "" if (phase := window.phase_of(record, now)) in list(Phase) else phase
        if status.get("reason") != "LeaseHeld" and not (record.get("spec") or {}).get("selective"):
            time = parse_time(status.get("completionTime") or record["metadata"]["creationTimestamp"])
            found.append(Run(result, time, status))
    return found[::-1]


def due(cron_job: Object, history: list[Run], now: float) -> float | None:
    """The first scheduled time that no run has answered. If it is past, that run is late or missed.

    It goes by the records and not by the CronJob's status, which counts a Job whose Pod never starts. Times before
    the CronJob's last edit don't count, as it may have been suspended or had another schedule.
    """
    meta = cron_job["metadata"]
    edits = [entry["time"] for entry in meta.get("managedFields", []) if "time" in entry and "subresource" not in entry]
    times = [run.time if run.result else now for run in history]
    return next_run(cron_job, max(*map(parse_time, [meta["creationTimestamp"], *edits]), *times, 0))


def next_run(cron_job: Object, after: float) -> float | None:
    spec = cron_job["spec"]
    return None if spec.get("suspend") else _next_run(spec["schedule"], spec.get("timeZone"), after)


@functools.lru_cache(maxsize=8)
def _next_run(text: str, zone: str | None, after: float) -> float | None:
    try:
        return schedule.next_run(text, zone, after)
    except ConfigError:
        # Such as a zone that this image doesn't know. The other metrics should not fail with it.
        return None
