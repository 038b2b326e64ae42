"""Plans that are more likely a wrong picture of the world than a lot of garbage."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable

from lowtide.errors import Reason, Refused
from lowtide.units import format_count
from lowtide_cleaner.model.inventory import Inventory
from lowtide_cleaner.model.layout import BLOB
from lowtide_cleaner.planning.ownership import Ownership
from lowtide_cleaner.planning.plan import Plan

# Up to this many images may go whatever their share, unless they are all.
FEW = 10


def too_many(plan: Plan, max_percent: float, ownership: Ownership, excused: Container[str] = ()) -> Refused | None:
    """A cluster that is half restored from a backup looks like one that needs nothing.

    So that a large share can't hide in a larger whole, the profiles' images also count alone, and so do each kind's.
    `excused` are repositories whose owners this run has deleted itself.
    """
    to_delete, managed = Counter[str](), Counter(plan.owned | plan.selected)
    # Signatures and the like follow their subjects, so they don't count.
    for name, tag, digest, *_ in (image for image in plan.candidates if not image.is_referrer):
        if name in excused or (name in plan.owned and ownership.is_done_with(name, tag, digest)):
            managed[name] -= 1
        else:
            to_delete[name] += 1
    by_kind = defaultdict(list)
    for name in plan.owned if to_delete else ():
        by_kind[f"{ownership.kind_of(name)} image"].append(name)
    wholes: dict[str, Iterable[str]] = {"managed image": managed, "profile-managed image": plan.owned}
    for noun, names in (wholes | by_kind).items():
        count, total = sum(to_delete[name] for name in names), sum(managed[name] for name in names)
        if share := excess(count, total, noun, max_percent, all_may_go=noun not in wholes):
            return _refusal(share)
    return None


def excess(count: int, total: int, noun: str, max_percent: float, all_may_go: bool = False) -> str:
    """The share in words, if it is too large to go unasked."""
    if max_percent >= 100:
        return ""
    if count and count >= total and not all_may_go:
        return f"every {noun} ({count:,})"
    is_over = count > FEW and count * 100 > total * max_percent
    return f"{count:,} of {total:,} {noun}s, more than {max_percent:g}%" if is_over else ""


def _refusal(share: str) -> Refused:
    return Refused(
        Reason.TOO_MANY_DELETIONS,
        f"The run would remove {share}. If the cluster is complete and `lowtide gc check` shows only garbage, "
        "run once with --max-delete-percent 100.",
    )


def no_repositories(inventory: Inventory, plan: Plan) -> Refused | None:
    """A listing that is wrongly empty, or a folder that is not mounted, makes every blob look unused."""
    blobs = sum(item.kind == BLOB for item in plan.items)
    if inventory.repositories or not blobs:
        return None
    return Refused(
        Reason.NO_REPOSITORIES,
        f"The storage holds {format_count(blobs, 'blob')} but no repository. Check that all of it is mounted and "
        "listed. If the repositories were deleted on purpose, run once with --allow-no-repositories.",
    )
