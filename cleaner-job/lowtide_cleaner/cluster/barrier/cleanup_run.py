"""A run's CleanupRun, its Event, and the registry's condition. Nothing depends on them, so a failure only warns."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lowtide import names
from lowtide.events import record_event
from lowtide.kube import ApiError, Kube, ignoring
from lowtide.lease import LeaseLost
from lowtide.resources import CLEANUP_RUNS, Object
from lowtide.units import format_bytes, format_duration, format_time
from lowtide.window import INTERRUPTED, Phase
from lowtide.workload import Workload
from lowtide_cleaner.gc.outcome import Outcome

log = logging.getLogger(__name__)

KEPT_RECORDS = 20
# With these, a record stays under 64 KiB.
LISTED = 20
_LISTED_IMAGES = 50
_IMAGE_FIELDS = ("repository", "tag", "digest", "reason", "bytes")
_TEXT = 1000
_SECONDS = 10.0
_RECORD = "The CleanupRun"


class CleanupRun:
    def __init__(self, kube: Kube, outcome: Outcome, mode: str, selective: bool) -> None:
        self._kube, self._outcome = kube, outcome
        self._spec = {"holder": outcome.holder, "mode": mode, "selective": selective}
        self._wanted: Object = {"phase": Phase.PLANNING, "startTime": format_time(kube.now())}
        self._stored: Object | None = None
        self._record: Object | None = None
        self._writing = threading.Lock()
        self._warned: set[str] = set()
        self._workload: Workload | None = None
        self._shown = ""
        self._changing = threading.Lock()

    def begin(self, workload: Workload | None) -> None:
        """Needs the Lease: only its holder knows that the other runs are dead."""
        self._workload = workload
        self._write()
        with self._warning():
            for record in self._others():
                # One without a status died just after it was created.
                if (record.get("status") or {}).get("phase") in (None, *Phase):
                    message = f"Run {self._outcome.run} took over."
                    status = {"phase": INTERRUPTED, "message": message, "waitingFor": None}
                    self._patch(record["metadata"]["name"], status)

    def update(self, **status: object) -> None:
        """In the background, so that no window waits for it."""
        with self._changing:
            self._wanted = self._wanted | status
        threading.Thread(target=self._write, name="record", daemon=True).start()

    def finish(self) -> None:
        if isinstance(self._outcome.error, LeaseLost):
            # The condition is the next holder's.
            self._workload = None
        with self._changing:
            self._wanted = self._wanted | _final_status(self._outcome, self._kube.now())
        self._write()
        if self._record:
            outcome, is_well = self._outcome, not self._outcome.exit_code
            text = f"{outcome.reason}: {outcome.message}" if outcome.reason else outcome.message
            record_event(self._kube, CLEANUP_RUNS, self._record, f"Cleanup{outcome.result}", text, warning=not is_well)
        with self._warning():
            ended = [run for run in self._others() if (run.get("status") or {}).get("phase") not in list(Phase)]
            for record in ended[: 1 - KEPT_RECORDS]:
                self._kube.delete(CLEANUP_RUNS.path_of(record))

    def _others(self) -> list[Object]:
        """Oldest first."""
        listing = self._kube.request("GET", CLEANUP_RUNS.path(self._kube.namespace), timeout=_SECONDS)
        others = [record for record in listing["items"] if record["metadata"]["name"] != self._outcome.run]
        return sorted(others, key=lambda record: (record["metadata"]["creationTimestamp"], record["metadata"]["name"]))

    def _write(self) -> None:
        with self._writing, self._warning():
            if self._stored is None:
                self._create()
            wanted, stored = self._wanted, self._stored or {}
            if changes := {key: value for key, value in wanted.items() if stored.get(key) != value}:
                self._record = self._patch(self._outcome.run, changes)
                self._stored = wanted
        with self._writing, self._warning("The registry's condition"):
            wanted = self._wanted
            if self._workload and wanted["phase"] != self._shown:
                message = wanted.get("message", f"Lowtide's run {self._outcome.run} is cleaning the registry.")
                self._workload.set_condition(wanted["phase"] in list(Phase), wanted["phase"], message)
                self._shown = wanted["phase"]

    def _create(self) -> None:
        record = {
            "apiVersion": names.API_VERSION,
            "kind": CLEANUP_RUNS.kind,
            "metadata": {"name": self._outcome.run},
            "spec": self._spec,
        }
        with ignoring(409):
            self._kube.create(CLEANUP_RUNS.path(self._kube.namespace), record, timeout=_SECONDS)
        self._stored = {}

    def _patch(self, name: str, status: Object) -> Object:
        path = CLEANUP_RUNS.path(self._kube.namespace, name, "status")
        return self._kube.patch(path, {"status": status}, timeout=_SECONDS)

    @contextmanager
    def _warning(self, what: str = _RECORD) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if what not in self._warned:
                fix = " Restart the webhook, which applies the CRDs." if error.status == 404 and what == _RECORD else ""
                log.warning("%s is not up to date. %s%s", what, error, fix)
            self._warned.add(what)


def _final_status(outcome: Outcome, now: float) -> Object:
    largest = sorted(outcome.removed, key=lambda image: -image.bytes)[:_LISTED_IMAGES]
    return {
        "phase": outcome.result,
        "reason": outcome.reason or None,
        "message": outcome.message[: 4 * _TEXT],
        "completionTime": format_time(now),
        "waitingFor": None,
        "imagesRemoved": len(outcome.removed),
        "imagesSpared": len(outcome.spared),
        "freedBytes": outcome.freed,
        "freed": format_bytes(outcome.freed),
        "heldBytes": outcome.held,
        "held": format_bytes(outcome.held),
        "heldUntil": format_time(outcome.held_until) if outcome.held else None,
        "imagesRestored": len(outcome.restored),
        "windowSeconds": round(outcome.window_seconds, 3),
        "window": format_duration(outcome.window_seconds),
        "storage": outcome.capacity and outcome.capacity.as_json(),
        "removed": [
            {key: value for key in _IMAGE_FIELDS if (value := getattr(image, key)) is not None} for image in largest
        ],
        "damageCount": len(outcome.damage),
        "damage": [
            {"path": ascii(path)[1:-1][:_TEXT], "problem": problem} for path, problem in outcome.damage[:LISTED]
        ],
    }
