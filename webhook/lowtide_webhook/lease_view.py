"""This replica's view of the window."""

import logging
from collections.abc import Callable

from lowtide import names
from lowtide.kube import Kube
from lowtide.resources import LEASES, Object
from lowtide.watch import Watch
from lowtide.window import Window

log = logging.getLogger(__name__)


class LeaseView:
    """If the watch breaks, the last window seen stands until its Lease would expire."""

    def __init__(self, kube: Kube) -> None:
        self.window = Window()
        self.now = kube.now
        self._opened = 0.0
        self._on_change: Callable[[], None] = lambda: None
        self._watch = Watch(
            kube,
            LEASES,
            on_change=self._see,
            on_delete=lambda lease: self._see(None),
            on_listed=lambda uids: None if uids else self._see(None),
            namespace=kube.namespace,
            fieldSelector=f"metadata.name={names.LEASE}",
        )

    def start(self, on_change: Callable[[], None], timeout: float) -> None:
        """Returns once the Lease has been read, or after `timeout` seconds."""
        self._on_change = on_change
        self._watch.start().current.wait(timeout)

    def is_current(self) -> bool:
        return self._watch.current.is_set()

    def until_expiry(self, at_most: float) -> float:
        """How long to sleep, as a Lease expires without an event."""
        left = self.window.expires - self.now()
        return min(left, at_most) if left > 0 else at_most

    def open_for(self) -> float:
        """By this replica's own sight, as the Lease says when the run began and not when the window did."""
        return max(self.now() - self._opened, 0.0) if self.window.is_open(self.now()) else 0.0

    def _see(self, lease: Object | None) -> None:
        before, self.window = self.window, Window.of(lease)
        if before.holder != self.window.holder or not before.is_open(self.now()):
            self._opened = self.now()
        if (before.holder, before.phase) != (self.window.holder, self.window.phase):
            state = f"held by {self.window.holder} in phase {self.window.phase}" if self.window.holder else "free"
            log.info("The Lease is %s.", state)
        self._on_change()
