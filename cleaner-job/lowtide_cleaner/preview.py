"""The plan without the run: no lock, no Lease and no write."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lowtide.errors import Refused
from lowtide.units import format_bytes, format_time
from lowtide_cleaner.inventory import Inventory
from lowtide_cleaner.journal import Journal
from lowtide_cleaner.planning import brake
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.planning.rules import Rules
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.run import Options, plan_for, plan_notes
from lowtide_cleaner.storage import Capacity, Storage
from lowtide_cleaner.surroundings import Surroundings

if TYPE_CHECKING:
    from lowtide_cleaner.planning.retention import Tally


@dataclass
class Preview:
    inventory: Inventory
    plan: Plan
    capacity: Capacity | None
    usage: Usage
    rules: Rules
    warnings: list[str] = field(default_factory=list)
    policies: list["Tally"] = field(default_factory=list)

    def warn_of(self, refusal: Refused | None) -> None:
        if refusal:
            self.warnings.append(f"A run would be refused ({refusal.reason}). {refusal}")


def preview(storage: Storage, surroundings: Surroundings, options: Options) -> Preview:
    now = time.time_ns()
    inventory, plan = plan_for(storage, surroundings, options, now)
    found = Preview(inventory, plan, storage.capacity(), surroundings.usage, surroundings.rules(options.cutoff(now)))
    found.warnings += plan_notes(storage, found.plan)
    found.warnings += surroundings.warnings()
    if not options.allow_no_repositories:
        found.warn_of(brake.no_repositories(found.inventory, found.plan))
    try:
        found.warnings += map(_describe, Journal.find_all(storage))
    except Refused as refusal:
        found.warn_of(refusal)
    return found


def _describe(journal: Journal) -> str:
    size = format_bytes(sum(item.size for item in journal.held().values()))
    if not journal.commit:
        return f"Run {journal.run} is at work or was interrupted. Its quarantine ({size}) is not in this plan."
    due = format_time(journal.commit.keep_until)
    return f"Run {journal.run} holds another {size} in quarantine, which the first cleanup after {due} frees."
