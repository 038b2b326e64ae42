"""Plans that are more likely a wrong picture of the world than a lot of garbage."""

from lowtide.errors import Refused
from lowtide.units import format_count
from lowtide_cleaner.inventory import Inventory
from lowtide_cleaner.layout import BLOB
from lowtide_cleaner.planning.plan import Plan

# Up to this many images may go whatever their share, unless they are all.
_FEW = 10


def too_many(plan: Plan, max_percent: float) -> Refused | None:
    """A cluster that is half restored from a backup looks like one that needs nothing."""
    # The profiles' images also count alone, so that a broad policy can't hide their loss.
    by_profiles = sum(not image.is_referrer and image.repository not in plan.selected for image in plan.candidates)
    return _too_many(plan.images, plan.managed_images, max_percent, "managed image") or _too_many(
        by_profiles, plan.managed_images - sum(plan.selected.values()), max_percent, "profile-managed image"
    )


def _too_many(going: int, managed: int, max_percent: float, noun: str) -> Refused | None:
    if not going or max_percent >= 100:
        return None
    if going >= managed:
        share = f"every {noun} ({going:,})"
    elif going > _FEW and going * 100 > managed * max_percent:
        share = f"{going:,} of {managed:,} {noun}s, more than {max_percent:g}%"
    else:
        return None
    return Refused(
        "TooManyDeletions",
        f"The run would remove {share}. If the cluster is complete and `lowtide gc check` shows only garbage, "
        "run once with --max-delete-percent 100.",
    )


def no_repositories(inventory: Inventory, plan: Plan) -> Refused | None:
    """A listing that is wrongly empty, or a folder that is not mounted, makes every blob look unused."""
    blobs = sum(item.kind == BLOB for item in plan.items)
    if inventory.repositories or not blobs:
        return None
    return Refused(
        "NoRepositories",
        f"The storage holds {format_count(blobs, 'blob')} but no repository. Check that all of it is mounted and "
        "listed. If the repositories were deleted on purpose, run once with --allow-no-repositories.",
    )
