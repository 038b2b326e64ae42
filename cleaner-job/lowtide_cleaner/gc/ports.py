"""The three ports through which a run sees the world around the storage.

`gc.standalone` implements them without a cluster, and `cluster` with one. Only `cli` chooses among those.
A method that is not abstract does nothing, which is right for a store on its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from lowtide.errors import Refused
from lowtide.window import Phase
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.planning.references.stored import Tags
from lowtide_cleaner.planning.rules import Rules
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage import Isolation, Storage

if TYPE_CHECKING:
    from lowtide_cleaner.registry.cache import DescriptorCache


class UsageSource(ABC):
    """What is in use."""

    def identify(self) -> None:
        """Refuses if the store is used by someone whom this source can't see."""

    @abstractmethod
    def read(self, inventory: Inventory, held: Tags) -> Usage:
        """Starts afresh. `held` are the tags in quarantine."""

    @abstractmethod
    def refresh(self, relist: bool) -> Usage:
        """All that was in use since `read`: until about now, or with `relist`, until after this call began."""

    @abstractmethod
    def doubt(self, repositories: Sequence[str]) -> Refused | None:
        """Why it may have missed a use of images in these repositories."""


class Snapshot(NamedTuple):
    """What a plan is made from."""

    inventory: Inventory
    usage: Usage
    held: Tags
    # By the storage's clock, in nanoseconds. What was written at the cutoff or later is within minAge.
    now: int
    cutoff: int


class RuleSource(ABC):
    """What may go. A preview calls only `rules`."""

    @abstractmethod
    def rules(self, snapshot: Snapshot) -> Rules: ...

    def approve(self, plan: Plan) -> None:
        """Refuses a plan that must not go ahead."""

    def prune(self) -> bool:
        """Deletes unused objects that keep images. Whether there were any, so that a new plan frees more."""
        return False

    def reapprove(self, plan: Plan, usage: Usage) -> None:
        """Before the commit: refuses if the grounds of its approval are gone."""

    def finish(self) -> None:
        """After the run: writes what there was no room for before."""


@dataclass
class OpenWindow:
    # Whether opening it took so long that the store may have changed.
    waited: bool = False
    # The sweep sets it: whether anything has moved that the registry may have in its cache.
    moved_cached: bool = True


class Barrier(ABC):
    """How writers are kept off."""

    isolation: Isolation
    # One that outlives the registry's restarts, so that the run must take out of it what it removes.
    cache: "DescriptorCache | None" = None

    def check_alone(self) -> None:
        """Refuses if another collector is at work, or a registry that must be read-only takes writes."""

    def preflight(self, storage: Storage) -> None:
        """Refuses if the registry does not serve this storage, or would not notice a sweep."""

    def window(self, until_purge: bool) -> AbstractContextManager[OpenWindow]:
        """Opens once nobody is known to be writing. Once it has closed, the registry sees what has moved."""
        return nullcontext(OpenWindow())

    def can_stop(self) -> bool:
        """Whether `stopped` works."""
        return False

    def is_down(self) -> bool:
        """Whether a registry that should answer does not."""
        return False

    def stopped(self) -> AbstractContextManager[bool]:
        """For a full disk: a window in which no registry runs. It gives whether one ran until now."""
        return nullcontext(False)

    def enter(self, phase: Phase) -> None:
        """Tells others of the phase."""

    def guard(self) -> None:
        """Raises once the run has lost its right to remove anything."""
