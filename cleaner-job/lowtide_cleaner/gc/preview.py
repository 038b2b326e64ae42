"""The plan without the run: no lock, no Lease and no write."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lowtide.errors import Refused
from lowtide.units import format_bytes
from lowtide_cleaner.gc.ports import Surroundings
from lowtide_cleaner.gc.run import Options, plan_for, plan_notes, read_store
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.planning import brake
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.planning.rules import Rules
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.quarantine.forecast import Forecast, forecast
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.quarantine.needs import find_needs
from lowtide_cleaner.storage import Capacity, Storage

if TYPE_CHECKING:
    from lowtide_cleaner.planning.retention import Tally


@dataclass
class Preview:
    inventory: Inventory
    plan: Plan
    capacity: Capacity | None
    usage: Usage
    rules: Rules
    forecast: Forecast = field(default_factory=Forecast)
    # By kind of object, the bytes that would go without it.
    kept_by: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    policies: list["Tally"] = field(default_factory=list)

    def warn_of(self, refusal: Refused | None) -> None:
        if refusal:
            self.warnings.append(f"A run would be refused ({refusal.reason}). {refusal}")


def preview(storage: Storage, surroundings: Surroundings, options: Options) -> Preview:
    now, damaged = time.time_ns(), None
    try:
        journals = Journal.find_all(storage)
    except Refused as refusal:
        journals, damaged = [], refusal
    committed = [journal for journal in journals if journal.commit]
    inventory = read_store(storage, surroundings, committed)
    plan = plan_for(storage, surroundings, inventory, options, now)
    found = Preview(inventory, plan, storage.capacity(), surroundings.usage, surroundings.rules(options.cutoff(now)))
    needs = find_needs(storage, committed, inventory, surroundings.usage)
    found.forecast = forecast(storage, committed, needs, plan, options.undo_window, options.frees_expired)
    found.warnings += plan_notes(storage, found.plan)
    found.warnings += surroundings.warnings()
    if not options.allow_no_repositories:
        found.warn_of(brake.no_repositories(found.inventory, found.plan))
    found.warnings += [
        f"Run {journal.run} is at work or was interrupted. "
        f"Its quarantine ({format_bytes(journal.held_bytes())}) is not in this plan."
        for journal in journals
        if not journal.commit
    ]
    found.warn_of(damaged)
    return found
