"""A run's ports without a cluster or a registry, for tests of the engine in this process."""

from contextlib import contextmanager

from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.gc.ports import Barrier, OpenWindow, UsageSource
from lowtide_cleaner.gc.preview import preview
from lowtide_cleaner.gc.run import Run
from lowtide_cleaner.gc.standalone import FixedRules
from lowtide_cleaner.storage import Isolation
from testbed.builders.inventories import delete_unused, usage_of


class Pods(UsageSource):
    """As if a Pod ran each of `references`. A test may add to that list during a run."""

    # What the rules of a cluster ask of its usage besides.
    has_profile = staticmethod(lambda name: False)
    warnings = staticmethod(list)
    unread = claim = staticmethod(lambda: None)

    def __init__(self, references=()):
        self.references = references

    def read(self, inventory, held):
        self._inventory, self._named = inventory, None
        return self.refresh(relist=False)

    def refresh(self, relist):
        if self._named != list(self.references):
            self._named, self._usage = list(self.references), usage_of(self._inventory, *self.references)
        return self._usage

    def doubt(self, repositories):
        return None


class Writers(Barrier):
    """It calls `before_move` once the window is open, and `after_move` as it closes."""

    def __init__(self, running=False, before_move=lambda: None, after_move=lambda: None):
        self.isolation = Isolation.ONLINE if running else Isolation.STOPPED
        self._before_move, self._after_move = before_move, after_move

    @contextmanager
    def window(self, until_purge):
        self._before_move()
        yield OpenWindow()
        self._after_move()


def collect(storage, options=None, used=(), judge=delete_unused, outcome=None, **writers):
    outcome = outcome or Outcome()
    Run(storage, Pods(used), FixedRules(judge), Writers(**writers), options or Options(settle=0), outcome).execute()
    return outcome


def check(storage, options=None, used=(), judge=delete_unused, running=False):
    return preview(storage, Pods(used), FixedRules(judge), Writers(running).isolation, options or Options())
