"""The gauges. A scrape reads only what the watches hold, and makes no API call."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lowtide import names
from lowtide.kube import Kube
from lowtide.resources import CLEANUP_RUNS, CRON_JOBS, LEASES, Object, Resource
from lowtide.watch import Mirror
from lowtide_webhook import history
from lowtide_webhook.gauges import gauge, gauge_by
from lowtide_webhook.history import Run
from lowtide_webhook.lease_view import LeaseView
from lowtide_webhook.reconciler import Reconciler
from lowtide_webhook.registration import Registration

# By the field of a CleanupRun's status.
_RESULTS = {
    "imagesRemoved": ("last_run_removed_images", "Images that the last run removed."),
    "freedBytes": ("last_run_freed_bytes", "Bytes that the last run freed."),
    "heldBytes": ("last_run_held_bytes", "Bytes that the last run kept in quarantine, for undo."),
    "windowSeconds": ("last_run_window_seconds", "How long the last run postponed new work."),
    "damageCount": ("last_run_damaged_paths", "Damaged paths that the last run found."),
}
_STORAGE = {
    "totalBytes": ("storage_size_bytes", "The volume's size, as a run last saw it."),
    "usedBytes": ("storage_used_bytes", "Bytes in use on the volume, as a run last saw it."),
    "availableBytes": ("storage_available_bytes", "Bytes left on the volume, as a run last saw it."),
}


class Gauges(Collector):
    def __init__(self, kube: Kube, lease: LeaseView, reconciler: Reconciler, registration: Registration) -> None:
        self._lease, self._reconciler, self._registration = lease, reconciler, registration
        self._records = Mirror(kube, CLEANUP_RUNS, kube.namespace).start()
        self._cron_job = Mirror(
            kube, CRON_JOBS, kube.namespace, fieldSelector=f"metadata.name={names.CRON_JOB}"
        ).start()

    def collect(self) -> Iterator[Metric]:
        window, now = self._lease.window, self._lease.now()
        yield gauge("window_open", "Whether new work is postponed.", window.is_open(now))
        yield gauge("window_seconds", "How long this replica has seen the window open.", self._lease.open_for())
        yield gauge_by("kind", "postponed_objects", "Objects and Pods that wait.", self._reconciler.counts())
        expiry = self._registration.expiry()
        yield gauge_by(
            "certificate", "certificate_expiry_timestamp_seconds", "When the certificates in use end.", expiry
        )
        watches: dict[Resource, LeaseView | Mirror] = {
            LEASES: self._lease,
            CLEANUP_RUNS: self._records,
            CRON_JOBS: self._cron_job,
        }
        current = {resource.kind: float(watch.is_current()) for resource, watch in watches.items()}
        yield gauge_by("kind", "watch_up", "Whether this replica follows the kind.", current)

        runs = history.runs(self._records.objects(), window, now)
        yield gauge("run_active", "Whether a run is under way.", any(not run.result for run in runs))
        yield from _results([run for run in runs if run.result])
        for cron_job in self._cron_job.objects():
            yield gauge(
                "schedule_suspended", "Whether the CronJob is suspended.", bool(cron_job["spec"].get("suspend"))
            )
            due = history.due(cron_job, runs, now)
            coming = due if due is None or due > now else history.next_run(cron_job, now)
            yield gauge("next_run_timestamp_seconds", "The next scheduled time.", coming)
            # Without the records, every run would look missed.
            if self._records.is_current():
                yield gauge("run_due_timestamp_seconds", "The first scheduled time that no run has answered.", due)


def _results(ended: list[Run]) -> Iterator[Metric]:
    if not ended:
        return
    last = ended[0]
    result = GaugeMetricFamily("lowtide_last_run_result", "How the last run ended.", labels=["result", "reason"])
    result.add_metric([last.result, last.status.get("reason", "")], 1)
    yield result
    yield gauge("last_run_timestamp_seconds", "When the last run ended.", last.time)
    success = next((run.time for run in ended if run.result == "Succeeded"), None)
    yield gauge("last_success_timestamp_seconds", "When a run last succeeded.", success)
    yield from (gauge(name, text, last.status.get(field)) for field, (name, text) in _RESULTS.items())
    storage: Object = next(filter(None, (run.status.get("storage") for run in ended)), {})
    yield from (gauge(name, text, storage.get(field)) for field, (name, text) in _STORAGE.items())
