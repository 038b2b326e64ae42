"""Gives the registry's workload back after a run that died.

Safe on all replicas at once. The Lease is always read after the workload: a run takes the Lease before it touches
the workload, so whatever a run without the Lease has left there is abandoned.
"""

import logging

from lowtide import workload
from lowtide.kube import ApiError, Kube
from lowtide.lease import read_window
from lowtide.window import INTERRUPTED
from lowtide.workload import Workload
from lowtide_webhook.lease_view import LeaseView
from lowtide_webhook.loop import Loop

log = logging.getLogger(__name__)

POLL_SECONDS = 5.0


class Restorer:
    def __init__(self, kube: Kube, reference: str, lease: LeaseView) -> None:
        self._kube, self._workload = kube, Workload(kube, reference)
        self.loop = Loop("restorer", self._restore, lambda: lease.until_expiry(POLL_SECONDS))

    def _restore(self) -> list[str]:
        stored = self._workload.get()
        holder = workload.read_only_holder(stored)
        if holder is not None and holder != self._live_holder():
            if self._workload.make_writable(holder):
                log.info(
                    "Made %s writable again, as %s no longer holds the Lease.", self._workload, holder or "its run"
                )
            stored = self._workload.get()
        if (workload.condition(stored) or {}).get("status") == "True" and not self._live_holder():
            message = "The run stopped without a result. The next run recovers what it left."
            try:
                self._workload.set_condition(False, INTERRUPTED, message, stored["metadata"]["resourceVersion"])
            except ApiError as error:
                if error.status != 409:
                    raise
                self.loop.wake()
        return []

    def _live_holder(self) -> str | None:
        window = read_window(self._kube)
        return window.holder if window.is_held(self._kube.now()) else None
