"""Which kinds of objects keep images, so that a kind that keeps too much shows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from lowtide_cleaner.model.graph import closure
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.model.layout import BLOB
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.planning.usage import Usage, Use


def uses_in(inventory: Inventory, usage: Usage, is_managed: Callable[[str], bool]) -> Iterator[tuple[str, list[Use]]]:
    """The digests that are in use in managed repositories, each with users. One may come several times."""
    for name in filter(is_managed, inventory.repositories):
        repository, owners = inventory.repositories[name], usage.of_repository(name) or []
        for tag, link in repository.tags.items():
            if uses := usage.of_tag(name, tag):
                yield link.target, uses
        for digest in repository.manifests:
            if uses := usage.digests.get(digest, []) + owners:
                yield digest, uses


def bytes_by_kind(inventory: Inventory, usage: Usage, if_unused: Plan) -> dict[str, int]:
    """What would go if it were not for one kind, the most first. `if_unused` is the plan for an empty cluster."""
    reached: dict[str, set[str]] = defaultdict(set)
    for digest, uses in uses_in(inventory, usage, lambda name: True):
        for kind in {use.user.kind for use in uses}:
            list(closure(inventory, digest, reached[kind]))
    sums: Counter[str] = Counter()
    for item in if_unused.items:
        if item.kind == BLOB and len(kinds := [kind for kind in reached if item.name in reached[kind]]) == 1:
            sums[kinds[0]] += item.size
    return dict((+sums).most_common())
