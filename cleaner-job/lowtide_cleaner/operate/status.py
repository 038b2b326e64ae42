"""What Lowtide is doing: the window, what waits, the last runs and the next."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from lowtide import postponement, schedule
from lowtide.kube import ApiError, Kube
from lowtide.lease import read_window
from lowtide.profiles import Profile
from lowtide.resources import CLEANUP_RUNS, DATASETS, Object, Resource
from lowtide.resume import is_marked, marked_resources
from lowtide.units import format_time, parse_time
from lowtide.window import Window
from lowtide_cleaner.operate.datasets import summary

_RUNS = 5
_RUN_FIELDS = ("phase", "reason", "message", "startTime", "completionTime", "imagesRemoved", "freedBytes", "freed")


def read_status(kube: Kube, cron_job: Object, profiles: Sequence[Profile]) -> Object:
    """What this account may not read is named under `unread`, so that it does not pass for nothing."""
    unread: list[str] = []
    forbidden: list[str] = []

    def listed(resource: Resource, namespace: str | None = None, **query: Any) -> Iterator[Object]:
        try:
            yield from kube.objects(resource, namespace, **query)
        except ApiError as error:
            if error.status == 403:
                forbidden.append(f"{resource} in {namespace or 'all namespaces'}")
            elif error.status != 404:
                unread.append(str(error))

    postponed = [
        {
            "kind": resource.kind,
            "namespace": obj["metadata"].get("namespace"),
            "name": obj["metadata"]["name"],
            "since": postponement.annotation(obj) or obj["metadata"]["creationTimestamp"],
        }
        for resource, query in marked_resources(profiles).items()
        for obj in listed(resource, **query)
        if is_marked(resource, obj) and not postponement.is_anothers(obj, kube.namespace, kube.now())
    ]
    records, window = list(listed(CLEANUP_RUNS, kube.namespace)), read_window(kube)
    records.sort(key=lambda record: (record["metadata"]["creationTimestamp"], record["metadata"]["name"]), reverse=True)
    return {
        "namespace": kube.namespace,
        "time": format_time(kube.now()),
        "window": _window(window, kube.now()),
        "postponed": postponed,
        "runs": [_run(record) | {"phase": window.phase_of(record, kube.now())} for record in records[:_RUNS]],
        "datasets": list(map(summary, listed(DATASETS, kube.namespace))),
        "schedule": _schedule(cron_job, kube.now()),
        "unread": unread + ([f"This account may not list {', '.join(forbidden)}."] if forbidden else []),
    }


def _window(window: Window, now: float) -> Object:
    held = window if window.is_held(now) else Window()
    return {
        "open": held.is_open(now),
        "holder": held.holder or None,
        "phase": held.phase or None,
        "since": format_time(held.since) if held.holder else None,
        "endsBy": format_time(held.ends_by) if held.ends_by else None,
        "waitingFor": held.waiting_for or None,
    }


def _run(record: Object) -> Object:
    status = record.get("status") or {}
    return {"name": record["metadata"]["name"]} | {key: status.get(key) for key in (*_RUN_FIELDS, "windowSeconds")}


def _schedule(cron_job: Object, now: float) -> Object:
    spec = cron_job["spec"]
    text, zone, suspended = spec["schedule"], spec.get("timeZone"), bool(spec.get("suspend"))
    upcoming = None if suspended else schedule.next_run(text, zone, now)
    if upcoming and text.startswith("@every"):
        # It counts from the last run, not from whenever someone asks.
        last = (cron_job.get("status") or {}).get("lastScheduleTime") or cron_job["metadata"]["creationTimestamp"]
        start, period = parse_time(last), upcoming - int(now)
        upcoming = start + period * (math.floor((now - start) / period) + 1)
    return {"schedule": text, "timeZone": zone, "suspended": suspended, "nextRun": upcoming and format_time(upcoming)}
