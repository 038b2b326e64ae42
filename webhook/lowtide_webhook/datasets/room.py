"""How much a copy may add to the registry's volume, which only runs can measure."""

from collections.abc import Iterable

from lowtide.datasets.status import Status
from lowtide.resources import Object

# Others push too.
_SHARE = 0.9


def room_left(cleanup_runs: Iterable[Object], datasets: Iterable[Status]) -> int | None:
    """By the last run, less what Datasets have got since. None on S3, and before the first run."""
    statuses = (run.get("status") or {} for run in cleanup_runs)
    measured = [each for each in statuses if "storage" in each and "completionTime" in each]
    if not (last := max(measured, key=lambda status: status["completionTime"], default=None)):
        return None
    sources = (entry for status in datasets for entry in status.sources)
    since = {
        entry.digest: entry.served.bytes
        for entry in sources
        if entry.served and entry.copied_at > last["completionTime"]
    }
    return max(int(last["storage"].get("availableBytes", 0) * _SHARE) - sum(since.values()), 0)
