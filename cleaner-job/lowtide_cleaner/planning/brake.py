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
    going, managed = plan.images, plan.managed_images
    if not going or max_percent >= 100:
        return None
    if going >= managed:
        share = f"every managed image ({going:,})"
    elif going > _FEW and going * 100 > managed * max_percent:
        share = f"{going:,} of {managed:,} managed images, more than {max_percent:g}%"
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
