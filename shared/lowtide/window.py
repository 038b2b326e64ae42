"""The maintenance window, as the Lease shows it."""

from dataclasses import dataclass
from enum import StrEnum

from lowtide import names
from lowtide.resources import Object
from lowtide.units import parse_time


class Phase(StrEnum):
    PLANNING = "Planning"
    DRAINING = "Draining"
    SWEEPING = "Sweeping"
    SETTLING = "Settling"
    PURGING = "Purging"


POSTPONING = (Phase.DRAINING, Phase.SWEEPING)
INTERRUPTED = "Interrupted"


@dataclass(frozen=True)
class Window:
    """All times are the API server's (`Kube.now`). The default is a Lease that nobody holds."""

    holder: str = ""
    phase: str = ""
    since: float = 0.0
    expires: float = 0.0
    ends_by: float | None = None
    waiting_for: str = ""

    @classmethod
    def of(cls, lease: Object | None) -> "Window":
        spec = (lease or {}).get("spec") or {}
        renewed = spec.get("renewTime") or spec.get("acquireTime")
        if not lease or not spec.get("holderIdentity") or not renewed:
            return cls()
        notes = lease["metadata"].get("annotations") or {}
        try:
            ends_by = parse_time(notes.get(names.ENDS_BY_ANNOTATION, ""))
        except ValueError:
            ends_by = None
        return cls(
            holder=spec["holderIdentity"],
            phase=notes.get(names.PHASE_ANNOTATION, ""),
            since=parse_time(spec.get("acquireTime") or renewed),
            expires=parse_time(renewed) + (spec.get("leaseDurationSeconds") or 0),
            ends_by=ends_by,
            waiting_for=notes.get(names.WAITING_ANNOTATION, ""),
        )

    def is_held(self, now: float) -> bool:
        return bool(self.holder) and now < self.expires

    def is_open(self, now: float) -> bool:
        """Whether new work is postponed."""
        return self.is_held(now) and self.phase in POSTPONING

    def phase_of(self, cleanup_run: Object, now: float) -> str:
        """An unfinished run that does not hold the Lease has died, and can't say so itself."""
        phase: str = (cleanup_run.get("status") or {}).get("phase", Phase.PLANNING)
        alive = self.is_held(now) and self.holder == (cleanup_run.get("spec") or {}).get("holder")
        return phase if alive or phase not in list(Phase) else INTERRUPTED
