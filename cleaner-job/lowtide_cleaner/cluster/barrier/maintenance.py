"""A run's hold on the Lease: its phase, the window, and resuming what the window postponed."""

import logging
import time
from collections.abc import Sequence

from lowtide import names
from lowtide.kube import ApiError, Kube
from lowtide.lease import Lease
from lowtide.profiles import Profile
from lowtide.resources import LEASES
from lowtide.resume import resume_all
from lowtide.units import first_few, format_count, format_time
from lowtide.window import POSTPONING, Phase, Window

log = logging.getLogger(__name__)

_LAST_LOOK_SECONDS = 3.0


class Maintenance:
    def __init__(self, kube: Kube, profiles: Sequence[Profile], lease: Lease, timeout: float) -> None:
        self._kube, self._profiles, self.lease = kube, profiles, lease
        self._deadline = time.monotonic() + timeout
        self._opened: float | None = None
        self._closed: float | None = None
        self._swept_up = False

    @property
    def window_seconds(self) -> float:
        return 0.0 if self._opened is None else (self._closed or time.monotonic()) - self._opened

    def begin(self) -> None:
        self.lease.acquire()
        if self.lease.taken_over:
            self.resume_leftovers()

    def resume_leftovers(self) -> None:
        """What an earlier run left postponed. Not while the markers may be those of a live run with another Lease."""
        if not self._swept_up:
            self._swept_up = True
            self._resume()

    def enter(self, phase: Phase, waiting_for: Sequence[str] = ()) -> None:
        notes: dict[str, str] = {names.PHASE_ANNOTATION: phase}
        if phase in POSTPONING:
            self._opened = self._opened or time.monotonic()
            notes[names.ENDS_BY_ANNOTATION] = format_time(self._kube.now() + self._deadline - time.monotonic())
        if waiting_for:
            notes[names.WAITING_ANNOTATION] = first_few(waiting_for)
        self.lease.annotate(notes)
        if phase not in POSTPONING and self._opened and not self._closed:
            self._closed = time.monotonic()
            self._resume()

    def end(self) -> None:
        """Resumes once more, as a webhook replica that saw the window close late may have marked something."""
        self.lease.release()
        if not self._opened:
            return
        try:
            stored = self._kube.request(
                "GET", LEASES.path(self._kube.namespace, names.LEASE), timeout=_LAST_LOOK_SECONDS
            )
        except ApiError as error:
            if error.status != 404:
                log.warning("The webhook or the next run will resume what is still postponed. %s", error)
                return
            stored = {}
        if not Window.of(stored).is_open(self._kube.now()):
            self._resume()

    def _resume(self) -> None:
        resumed = resume_all(self._kube, self._profiles)
        if resumed.count:
            log.info("Resumed %s", format_count(resumed.count, "postponed object"))
        if resumed.failures:
            log.warning("Not resumed, and left to the webhook: %s", first_few(resumed.failures))
