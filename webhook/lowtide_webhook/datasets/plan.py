"""What a decision goes by, what it comes to, and the steps that every kind of work shares."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lowtide.config import DatasetsConfig
from lowtide.datasets.spec import Policy
from lowtide.datasets.status import Progress, Status
from lowtide.datasets.tasks import Result, Task
from lowtide.units import format_time, parse_time
from lowtide.window import Window
from lowtide_webhook.datasets.work import Kind, Work

_LONGEST_BACK_OFF, _LONGEST_IF_COSTLY = 900.0, 6 * 3600.0


class Node(NamedTuple):
    name: str
    uid: str
    labels: Mapping[str, str]
    is_ready: bool


@dataclass(frozen=True)
class World:
    """What is the same for every Dataset."""

    config: DatasetsConfig
    namespace: str
    # The registry's, as nodes know it.
    host: str
    policies: Sequence[Policy] = ()
    nodes: Sequence[Node] = ()
    # Those that bear the label.
    secrets: Collection[str] = ()
    # While one is open.
    window: Window | None = None


class Start(NamedTuple):
    """A Job with its task and Secrets, or a Pod that has `node` pull `images`."""

    name: str
    kind: Kind
    revision: str
    task: Task | None = None
    # By their folders' names.
    secrets: Mapping[str, str | None] = {}
    node: str = ""
    images: Mapping[str, str] = {}


class Event(NamedTuple):
    reason: str
    message: str
    warning: bool = False


@dataclass
class Decision:
    """To survive a kill at any point, it is carried out in the order of its fields."""

    # As `repository:tag`: what the next run may free, and those that are no longer among them.
    released: set[str] = field(default_factory=set)
    claimed: set[str] = field(default_factory=set)
    has_finalizer: bool = True
    status: Status = field(default_factory=Status)
    events: list[Event] = field(default_factory=list)
    delete: list[Work] = field(default_factory=list)
    start: list[Start] = field(default_factory=list)
    # When it is to be decided again though nothing has changed, and what it would start if there were room.
    wake: float | None = None
    queued: set[Kind] = field(default_factory=set)


class Plan:
    """One Dataset's decision in the making. `free` says how much more work of each kind may start."""

    def __init__(
        self, name: str, world: World, work: Sequence[Work], free: Mapping[Kind, int], now: float, is_postponed: bool
    ) -> None:
        self.name, self.world, self.now, self.is_postponed = name, world, now, is_postponed
        self.decision, self.work = Decision(), {each.name: each for each in work}
        self._free, self._wanted = Counter(free), set[str]()

    def take_result(self, progress: Progress, name: str, revision: str) -> Result | None:
        """Keeps the named work running if it is for this revision. Records and returns its result, only once."""
        work = self.work.get(name)
        if not progress.failures:
            progress.message = ""
        if not work or work.revision != revision or work.is_leaving or work.is_spent:
            return None
        if not (result := work.result):
            self._wanted.add(name)
            return None
        if progress.counted == (uid := work.uid[:8]):
            return None
        progress.counted, progress.message = uid, result.error
        if result.error:
            longest = _LONGEST_IF_COSTLY if result.costly else _LONGEST_BACK_OFF
            pause = min(self.world.config.retry_after * 2 ** min(progress.failures, 20), longest)
            progress.failures, progress.retry_at = progress.failures + 1, format_time(self.now + pause)
        else:
            progress.failures, progress.retry_at = 0, ""
            progress.revision, progress.verified_at = revision, format_time(self.now)
        return result

    def is_due(self, progress: Progress, name: str, at: float | None) -> bool:
        if name in self.work:
            return False
        return self.has_come(parse_time(progress.retry_at) if progress.retry_at else at)

    def has_come(self, moment: float | None) -> bool:
        if moment is not None and moment > self.now:
            self.decision.wake = min(moment, self.decision.wake or moment)
        return moment is not None and moment <= self.now

    def start(self, start: Start) -> bool:
        """In a window the registry may restart, so only a purge starts, whose time runs out."""
        if self.is_postponed and start.kind is not Kind.PURGE:
            return False
        if self._free[start.kind] <= 0:
            self.decision.queued.add(start.kind)
            return False
        self._free[start.kind] -= 1
        if start.kind is Kind.PURGE:
            self._free[Kind.PREHEAT] = 0
        self.decision.start.append(start)
        return True

    def running(self, kind: Kind) -> list[str]:
        """The names of the work of that kind that runs, or that this decision starts."""
        wanted = [name for name in self._wanted if self.work[name].kind is kind and not self.work[name].is_gated]
        return wanted + [start.name for start in self.decision.start if start.kind is kind]

    def tell(self, reason: str, message: str, warning: bool = False) -> None:
        self.decision.events.append(Event(reason, message, warning))

    def finish(self, status: Status) -> Decision:
        self.decision.status = status
        self.decision.delete = [w for w in self.work.values() if w.name not in self._wanted and not w.is_leaving]
        return self.decision


def soonest(*moments: float | None) -> float | None:
    return min((moment for moment in moments if moment is not None), default=None)


def time_of(text: str) -> float:
    """What has never happened was long ago."""
    return parse_time(text) if text else 0.0
