"""From the storage and the ports to a plan. A run and a preview both come this way."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lowtide import defaults
from lowtide.units import format_count
from lowtide_cleaner.gc.ports import RuleSource, Snapshot, UsageSource
from lowtide_cleaner.model.inventory import Inventory, Stat
from lowtide_cleaner.planning.plan import Plan, make_plan
from lowtide_cleaner.planning.references.stored import Tags
from lowtide_cleaner.planning.rules import Rules
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.quarantine.expiry import UndoWindow
from lowtide_cleaner.quarantine.journal import Chooser
from lowtide_cleaner.storage import Catalog, Precautions, survey

if TYPE_CHECKING:
    from lowtide.config import GcConfig


@dataclass(frozen=True)
class Options:
    min_age: float = defaults.MIN_AGE
    settle: float = defaults.SETTLE
    undo_window: UndoWindow = None
    allow_no_repositories: bool = False
    # Whether to free what earlier runs hold past their time, if there is room without.
    frees_expired: bool = True
    by: Chooser = "rules"

    def cutoff(self, now: int) -> int:
        return now - round(self.min_age * 1e9)

    @classmethod
    def of(cls, gc: "GcConfig") -> "Options":
        return cls(gc.min_age, gc.settle, gc.undo_window)

    @classmethod
    def without_cluster(cls, gc: "GcConfig") -> "Options":
        """`gc run` stands in for the registry's own collector, so it holds nothing unless the config says so."""
        return cls(gc.min_age, gc.settle, gc.undo_window if "undo_window" in gc.model_fields_set else None)


@dataclass
class Planned:
    inventory: Inventory
    usage: Usage
    rules: Rules
    plan: Plan
    warnings: list[str]


def read_store(storage: Catalog, usage: UsageSource, held: Tags, options: Options, now: int) -> Snapshot:
    """Reads the store, then the cluster: an image that is pushed and put to use in between is not in the plan."""
    inventory = survey.survey(storage)
    snapshot = Snapshot(inventory, usage.read(inventory, held), held, now, options.cutoff(now))
    survey.read_named_blobs(inventory, list(snapshot.usage.digests), storage.read_blobs)
    return snapshot


def plan_for(storage: Catalog, snapshot: Snapshot, source: RuleSource, precautions: Precautions) -> Planned:
    inventory, rules, warnings = snapshot.inventory, source.rules(snapshot), []

    def stat_blobs(digests: Collection[str]) -> dict[str, Stat]:
        stats = storage.stat_blobs(digests, inventory)
        return {digest: status._replace(size=0) for digest, status in stats.items()} if storage.keeps_deleted else stats

    plan = make_plan(inventory, rules.heeded(snapshot.usage), rules, stat_blobs, precautions.links_only_with_data)
    if storage.keeps_deleted:
        warnings.append(
            "The bucket is versioned, so deleting frees nothing until a lifecycle rule expires the old versions."
        )
    if plan.shared_manifests:
        warnings.append(
            f"{format_count(plan.shared_manifests, 'unused manifest')} whose data stays, as for another repository, "
            "can go only in ReadOnly mode or offline."
        )
    return Planned(inventory, snapshot.usage, rules, plan, [*warnings, *rules.warnings])
