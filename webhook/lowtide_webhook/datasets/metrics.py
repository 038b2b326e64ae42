"""The controller's gauges. A scrape reads only what the watches hold."""

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from lowtide.datasets.status import Phase, Status
from lowtide.resources import DATASETS
from lowtide_webhook.datasets.view import View
from lowtide_webhook.datasets.work import Kind
from lowtide_webhook.gauges import gauge, gauge_by


class Gauges(Collector):
    """`view` is set once this replica leads."""

    view: View | None = None

    def collect(self) -> Iterator[Metric]:
        is_at_work = bool(self.view and not self.view.behind())
        yield gauge("datasets_controller_up", "Whether this replica leads, and follows the cluster.", is_at_work)
        if not self.view:
            return
        statuses = list(map(Status.of, self.view.objects(DATASETS)))
        phases = Counter(status.phase or Phase.PENDING for status in statuses)
        yield gauge_by("phase", "datasets", "Datasets.", {phase: phases[phase] for phase in Phase})
        failing = sum(status.is_failing for status in statuses)
        yield gauge("datasets_failing", "Datasets of which some work keeps failing.", failing)
        size = sum(status.served_bytes for status in statuses)
        yield gauge("datasets_bytes", "The sizes of all sources, with shared blobs counted for each.", size)
        active = Counter(work.kind for work in self.view.work(time.time()) if work.is_active)
        yield gauge_by("kind", "datasets_work", "Jobs and Pods at work.", {kind: active[kind] for kind in Kind})
