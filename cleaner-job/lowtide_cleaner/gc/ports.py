"""What a run needs from the world around the storage. This is the version without a cluster."""

from collections.abc import Callable, Collection, Mapping, Sequence

from lowtide.errors import Reason, Refused
from lowtide.window import Phase
from lowtide_cleaner.gc.preflight import TRIES, Ask, Canary, caching
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.planning.rules import Judge, Rules
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage import Storage, records


class Surroundings:
    """`url` and `ask` reach the registry. Without them it is stopped, so nothing can race the run."""

    def __init__(
        self, judge: Judge, url: str = "", ask: Ask | None = None, confirm: Callable[[Plan], None] | None = None
    ) -> None:
        self.usage = Usage()
        self._judge, self._url, self._ask, self._confirm = judge, url, ask, confirm
        self._belongs_to_cluster = False

    @property
    def takes_writes(self) -> bool:
        """Whether the registry is running, so that the store may change."""
        return self._ask is not None

    def races(self, storage: Storage) -> bool:
        """Whether a push may land between the move and the purge."""
        return self.takes_writes

    def guard(self) -> None:
        """Raises once the run has lost its right to remove anything."""

    def enter(self, phase: Phase) -> None:
        """Tells others of the phase."""

    def identify(self, storage: Storage) -> None:
        """Finds out whose the store is, and refuses if it is another's."""
        self._belongs_to_cluster = storage.exists(records.CLUSTER)

    def preflight(self, storage: Storage) -> None:
        if self._ask and Canary(storage, self._url).is_cached([self._ask] * TRIES):
            raise caching(self._url)

    def read_usage(self, inventory: Inventory, held: Mapping[str, Collection[str]]) -> None:
        """Fills `usage`. `held` are the tags in quarantine, by repository."""

    def doubt_of_use(self, repositories: Sequence[str]) -> Refused | None:
        """Why `usage` may leave out images of these repositories."""
        if not (repositories and self._belongs_to_cluster):
            return None
        return Refused(
            Reason.CLUSTER_UNREADABLE, "A cluster uses this store, and only its own runs can see what it needs."
        )

    def refresh_usage(self, thorough: bool) -> None:
        """Brings `usage` up to date: nearly, or if `thorough`, to a moment after this call began."""

    def read_policies(self, storage: Storage, inventory: Inventory, now: int) -> None:
        """Gathers what `rules` needs besides `usage`."""

    def warnings(self) -> list[str]:
        """What came up in judging."""
        return []

    def rules(self, cutoff: int) -> Rules:
        return Rules(self._judge, cutoff)

    def approve(self, plan: Plan) -> bool:
        """Raises if the plan must not go ahead. Returns whether time has passed, so that it may be out of date."""
        return bool(plan.items) and self.confirm(plan)

    def prune_platforms(self) -> bool:
        """Deletes the platforms' own unused objects. Whether there were any, so that a new plan frees their images."""
        return False

    def confirm(self, plan: Plan) -> bool:
        """Asks the user, if there is one to ask, and says whether it did."""
        if self._confirm:
            self._confirm(plan)
        return bool(self._confirm)

    def drain(self) -> bool:
        """Returns once nobody is known to be writing, and says whether it had to wait."""
        return False

    def after_move(self, cacheable: bool) -> None:
        """Makes sure that the registry sees the move. `cacheable` says whether it took more than tags and uploads."""

    def before_commit(self) -> None:
        """The last chance to refuse."""

    def after_purge(self) -> None:
        """Lifts a barrier that had to stand until now."""

    def finish(self) -> None:
        """Writes what there was no room for before."""
