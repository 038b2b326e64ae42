"""Which images `keepLast` keeps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from lowtide_cleaner.model.labels import Labels
from lowtide_cleaner.planning.retention.images import Image

Age = TypeVar("Age", int, tuple[float, int])


def newest(
    images: Iterable[Image], count: int, labels: Callable[[str], Labels], first_pushes: Mapping[str, int]
) -> set[str]:
    """The digests of the newest of each artifact type: by their last push, and also by when they were made.

    A copy of a store makes every image look just pushed, in the order of the copying. What an image says of itself
    survives that. Reproducible builds all say 1970 or 1980, so there the first push that a run saw decides.
    """
    last: dict[str, int] = defaultdict(int)
    first: dict[str, int] = defaultdict(int)
    for tag, digest, pushed in images:
        last[digest] = max(last[digest], pushed)
        first[digest] = max(first[digest], first_pushes.get(tag or "", pushed))
    if len(last) <= count:
        return set(last)
    by_type = defaultdict(list)
    for digest in last:
        by_type[labels(digest).artifact_type].append(digest)
    kept = set()
    for digests in by_type.values():
        kept |= _top({digest: last[digest] for digest in digests}, count)
        kept |= _top({digest: (labels(digest).created, first[digest]) for digest in digests}, count)
    return kept


def _top(times: Mapping[str, Age], count: int) -> set[str]:
    """Equal times can't be ranked, so all stay."""
    oldest = sorted(times.values())[-count:][0]
    return {digest for digest, time in times.items() if time >= oldest}
