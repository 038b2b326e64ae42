import time

import pytest

from lowtide.units import format_micro_time, format_time
from testbed.builders.objects import gates, pod, uid
from testbed.servers.processes import wait_for
from testbed.servers.product import LEASE


class HandWrittenWindow:
    """Writes the Lease and nothing else, as a holder that dies would leave it."""

    def __init__(self, api):
        self._api = api

    def write(self, seconds=600, phase="Draining", holder="a-test"):
        self.ends_by = format_time(time.time() + seconds)
        notes = {"lowtide.dev/phase": phase, "lowtide.dev/ends-by": self.ends_by}
        spec = {"holderIdentity": holder, "renewTime": format_micro_time(time.time()), "leaseDurationSeconds": seconds}
        metadata = {"name": "lowtide-maintenance", "namespace": "lowtide", "annotations": notes}
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        return self._api.patch(LEASE, lease) if self._api.find(LEASE) else self._api.create(lease)

    def is_seen(self):
        return bool(gates(self._api.create(pod("probe").writer(), dry_run=True)))

    def open(self, seconds=600):
        self.write(seconds)
        wait_for(self.is_seen, "the webhook to see the window")

    def close(self):
        self.write(holder="")


@pytest.fixture
def window(api):
    return HandWrittenWindow(api)


@pytest.fixture
def events(api):
    """The reasons of Lowtide's Events, sorted: on one stored object, or on all. The API server writes its own too."""

    def events(obj=None):
        ours = [event for event in api.list("Event") if event["source"].get("component") == "lowtide"]
        return sorted(event["reason"] for event in ours if not obj or event["involvedObject"]["uid"] == uid(obj))

    return events
