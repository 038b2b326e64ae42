"""The plan without the run: no lock, no Lease and no write."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lowtide.errors import Refused
from lowtide.units import format_bytes
from lowtide_cleaner.gc.planner import Options, Planned, plan_for, read_store
from lowtide_cleaner.gc.ports import RuleSource, UsageSource
from lowtide_cleaner.planning import brake
from lowtide_cleaner.quarantine.forecast import Forecast, forecast
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.quarantine.needs import find_needs, held_tags
from lowtide_cleaner.storage import Capacity, Isolation, Storage

if TYPE_CHECKING:
    from lowtide_cleaner.planning.retention import Tally


@dataclass
class Preview(Planned):
    capacity: Capacity | None = None
    forecast: Forecast = field(default_factory=Forecast)
    # Whether a cluster was asked what it uses, and which rules apply.
    sees_cluster: bool = True
    # By kind of object, the bytes that would go without it.
    kept_by: dict[str, int] = field(default_factory=dict)
    policies: list["Tally"] = field(default_factory=list)

    def warn_of(self, refusal: Refused | None) -> None:
        if refusal:
            self.warnings.append(f"A run would be refused ({refusal.reason}). {refusal}")


def preview(storage: Storage, usage: UsageSource, rules: RuleSource, isolation: Isolation, options: Options) -> Preview:
    now, damaged = time.time_ns(), None
    try:
        journals = Journal.find_all(storage)
    except Refused as refusal:
        journals, damaged = [], refusal
    committed = [journal for journal in journals if journal.commit]
    snapshot = read_store(storage, usage, held_tags(committed), options, now)
    found = Preview(**vars(plan_for(storage, snapshot, rules, storage.precautions(isolation))))
    needs = find_needs(storage, committed, found.inventory, found.usage)
    found.forecast = forecast(storage, committed, needs, found.plan, options.undo_window, options.frees_expired)
    found.capacity = storage.capacity()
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
