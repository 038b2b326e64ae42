"""Holding a Lease, by default the maintenance one. Every write is a compare-and-swap on its resourceVersion."""

import logging
import math
import threading
import time
from collections.abc import Mapping

from lowtide import names
from lowtide.errors import ConfigError, LowtideError, Reason, Refused
from lowtide.holding import TRUSTED_SHARE, uptime
from lowtide.kube import REQUEST_SECONDS, ApiError, Kube, ignoring
from lowtide.resources import LEASES, Object
from lowtide.units import format_duration, format_micro_time, format_time
from lowtide.window import Phase, Window

log = logging.getLogger(__name__)

# Short, as a Pod that is told to stop has little time left, and the Lease expires anyway.
_RELEASE_TRIES, _RELEASE_SECONDS = 2, 3.0
_STALLED = "this process did not get to run"
_NOTES = (names.PHASE_ANNOTATION, names.ENDS_BY_ANNOTATION, names.WAITING_ANNOTATION)


class LeaseLost(LowtideError):
    pass


def read_window(kube: Kube) -> Window:
    return Window.of(kube.find(LEASES.path(kube.namespace, names.LEASE)))


def held_by(window: Window) -> Refused:
    return Refused(
        Reason.LEASE_HELD,
        f"The Lease {names.LEASE} is held by {window.holder} ({window.phase or 'no phase'}) since "
        f"{format_time(window.since)}. Wait for it to end; "
        f"unless renewed, it expires at {format_time(window.expires)}.",
    )


class Lease:
    def __init__(self, kube: Kube, holder: str, duration: float, name: str = names.LEASE) -> None:
        self._kube, self._holder, self._duration, self._name = kube, holder, math.ceil(duration), name
        self._path = LEASES.path(kube.namespace, name)
        self._interval = min(self._duration / 6, 2.0)
        self._timeout = min(max(self._duration / 3, 1.0), 10.0)
        self._writing = threading.RLock()
        self._released = threading.Event()
        self._stored: Object = {}
        # A write may be stored though its answer never comes, or a signal cuts the wait for it short.
        self._may_hold = False
        self._notes: dict[str, str] = {}
        self._trusted_until = 0.0
        self._problem = _STALLED
        # Whether `acquire` found a holder that had not released it.
        self.taken_over = False

    def acquire(self) -> None:
        """Takes the Lease, waiting out a holder that has stopped renewing it. A live holder is a refusal."""
        first: Window | None = None
        while True:
            stored = self._kube.find(self._path)
            window, now = Window.of(stored), self._kube.now()
            if not window.is_held(now) or window.holder == self._holder:
                if self.take(stored, {names.PHASE_ANNOTATION: Phase.PLANNING}):
                    self.taken_over = bool(window.holder)
                    break
                continue
            outlasts_a_run = window.expires - now > self._duration + 5
            if outlasts_a_run or (first and (first.holder, first.expires) != (window.holder, window.expires)):
                raise held_by(window)
            if not first:
                first = window
                left = format_duration(window.expires - now)
                log.info("%s holds the Lease. Waiting up to %s to see whether it is alive", window.holder, left)
            time.sleep(min(self._interval, 0.5))
        self._keep()

    def try_to_lead(self) -> bool:
        """Takes the Lease and keeps it, unless another holds it."""
        stored = self._kube.find(self._path)
        window = Window.of(stored)
        if (window.is_held(self._kube.now()) and window.holder != self._holder) or not self.take(stored, {}):
            return False
        self._keep()
        return True

    def take(self, stored: Object | None, notes: Mapping[str, str]) -> bool:
        """One try at replacing `stored`, the Lease as last read. Nothing renews it afterwards."""
        stored = stored or {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": {"name": self._name}}
        spec = {
            "holderIdentity": self._holder,
            "acquireTime": format_micro_time(self._kube.now()),
            "leaseDurationSeconds": self._duration,
            "leaseTransitions": (stored.get("spec") or {}).get("leaseTransitions", -1) + 1,
        }
        self._notes, self._may_hold = dict(notes), True
        try:
            self._swap(stored, spec)
        except ApiError as error:
            self._may_hold = error.transient
            if error.status == 404:
                raise ConfigError(
                    f"The namespace {self._kube.namespace!r} does not exist. Install Lowtide there, "
                    "or set `namespace` in the config file."
                ) from None
            if error.status != 409:
                raise
            return False
        return True

    def check(self) -> None:
        if uptime() >= self._trusted_until:
            raise LeaseLost(f"Lost the Lease {self._name}: {self._problem.rstrip('.')}. Run again.")

    def annotate(self, notes: Mapping[str, str]) -> None:
        """Replaces the phase and what goes with it, and returns once that is stored."""
        with self._writing:
            self._notes = dict(notes)
            while not self._try_renewal():
                time.sleep(self._interval / 4)

    def release(self) -> None:
        """If this fails, the Lease expires by itself."""
        self._released.set()
        with self._writing:
            self._trusted_until = 0.0
            if not self._may_hold:
                return
            self._may_hold = False
            for _ in range(_RELEASE_TRIES):
                try:
                    release(self._kube, self._holder, min(self._timeout, _RELEASE_SECONDS), self._name)
                    return
                except ApiError as error:
                    self._problem = str(error)
            log.warning("Could not release the Lease, which expires within %ss. %s", self._duration, self._problem)

    def _keep(self) -> None:
        threading.Thread(target=self._renew, name="lease", daemon=True).start()

    def _renew(self) -> None:
        while not self._released.wait(self._interval):
            with self._writing:
                try:
                    self._try_renewal()
                except LeaseLost:
                    return

    def _try_renewal(self) -> bool:
        self.check()
        try:
            try:
                self._swap(self._stored, self._stored["spec"])
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                # Someone edited it, or the answer to our last write was lost.
                stored = self._kube.request("GET", self._path, timeout=self._timeout)
                holder = Window.of(stored).holder
                if holder != self._holder:
                    self._trusted_until, self._problem = 0.0, f"it is now held by {holder or 'nobody'}"
                    return False
                self._swap(stored, self._stored["spec"])
        except ApiError as error:
            self._problem = str(error)
            if error.status == 404:
                self._trusted_until, self._problem = 0.0, "it was deleted"
            return False
        return True

    def _swap(self, stored: Object, spec: Object) -> None:
        sent = uptime()
        lease = _with(stored, spec | {"renewTime": format_micro_time(self._kube.now())}, self._notes)
        exists = "resourceVersion" in stored["metadata"]
        method, path = ("PUT", self._path) if exists else ("POST", LEASES.path(self._kube.namespace))
        self._stored = self._kube.request(method, path, lease, timeout=self._timeout)
        self._trusted_until, self._problem = sent + self._duration * TRUSTED_SHARE, _STALLED


def release(kube: Kube, holder: str, timeout: float = REQUEST_SECONDS, name: str = names.LEASE) -> bool:
    """Frees the Lease if `holder` has it, and says whether it did."""
    path = LEASES.path(kube.namespace, name)
    with ignoring(404):
        while Window.of(stored := kube.request("GET", path, timeout=timeout)).holder == holder:
            freed = _with(stored, {"leaseTransitions": stored["spec"].get("leaseTransitions", 0)}, {})
            with ignoring(409):
                kube.request("PUT", path, freed, timeout=timeout)
                return True
    return False


def _with(stored: Object, spec: Object, notes: Mapping[str, str]) -> Object:
    others = {key: value for key, value in (stored["metadata"].get("annotations") or {}).items() if key not in _NOTES}
    return stored | {"metadata": stored["metadata"] | {"annotations": others | dict(notes)}, "spec": spec}
