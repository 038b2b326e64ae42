"""Patterns that protect nothing as written, but would as their author meant them."""

from collections.abc import Callable, Collection, Iterator, Sequence

from pydantic.alias_generators import to_camel

from lowtide.globs import glob_matcher
from lowtide.image_names import ImageRef
from lowtide.misspellings import readings
from lowtide.policies import Policy
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.planning.retention import Retention


def slips(
    inventory: Inventory, planned: Retention, retention_of: Callable[[Sequence[Policy]], Retention]
) -> Iterator[tuple[str, str]]:
    """Policies' names, each with what is wrong. A pattern that merely has nothing to match yet is no slip."""
    policies = [tally.policy for tally in planned.tallies.values()]
    for policy in policies if planned.to_delete else ():
        meant, hints = _as_meant(inventory, policy)
        if not hints:
            continue
        other = retention_of([meant if each is policy else each for each in policies])
        for name in filter(meant.covers, planned.to_delete):
            other.judge(inventory, inventory.repositories[name])
            if saved := sorted(planned.to_delete[name].keys() - other.to_delete.get(name, {}).keys(), key=str):
                example = str(ImageRef(name, saved[0].tag, saved[0].digest))
                yield policy.name, f"In the policy {policy.name}, {'; '.join(hints)}. That would keep {example}."
                break


def _as_meant(inventory: Inventory, policy: Policy) -> tuple[Policy, list[str]]:
    hints = []
    for field in "repositories", "tags", "keep_tags":
        patterns: Sequence[str] = getattr(policy, field) or ()
        names = _names_for(inventory, policy, field) if patterns else ()
        for pattern in patterns:
            if not _matches_any([pattern], names) and _matches_any(others := readings(field, pattern), names):
                policy = policy.with_patterns(field, others)
                likeliest = next(other for other in others if _matches_any([other], names))
                hints.append(f"{pattern!r} in {to_camel(field)} matches nothing that is stored, but {likeliest!r} does")
    return policy, hints


def _names_for(inventory: Inventory, policy: Policy, field: str) -> Collection[str]:
    if field == "repositories":
        return inventory.repositories
    return {tag for name in filter(policy.covers, inventory.repositories) for tag in inventory.repositories[name].tags}


def _matches_any(patterns: Sequence[str], names: Collection[str]) -> bool:
    return any(map(glob_matcher(patterns), names))
