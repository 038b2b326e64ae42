"""Listing all keys under some prefixes in parallel, without knowing how they are spread."""

import os
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from lowtide_cleaner.storage.s3.bucket import Bucket, Entry

# Each split wastes part of one page, so there are only so many ranges at a time.
_RANGES = 8


class _Range(NamedTuple):
    """The keys with a prefix that come after `after`, up to and including `last` if that is set."""

    prefix: str
    after: str = ""
    last: str = ""
    token: str = ""


def list_all(bucket: Bucket, *prefixes: str) -> Iterator[Entry]:
    """Each key once, in no order."""
    with ThreadPoolExecutor(_RANGES) as pool:
        running: dict[Future[tuple[list[Entry], str]], _Range] = {}

        def start(part: _Range) -> None:
            running[pool.submit(bucket.page, part.prefix, part.after, part.token)] = part

        for prefix in prefixes:
            start(_Range(prefix))
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                part, (entries, token) = running.pop(future), future.result()
                ours = [entry for entry in entries if entry.key <= part.last] if part.last else entries
                if token and len(ours) == len(entries):
                    middle = _split(entries, part) if len(running) + 1 < _RANGES else ""
                    start(part._replace(token=token, last=middle or part.last))
                    if middle:
                        start(_Range(part.prefix, middle, part.last))
                yield from ours


def _split(page: list[Entry], part: _Range) -> str:
    """A key some pages ahead: past all that share what this page's keys have in common."""
    if not page:
        return ""
    middle = os.path.commonprefix([page[0].key, page[-1].key]) + "~"  # noqa: RUF071 (keys, not paths)
    fits = len(middle) > len(part.prefix) + 1 and page[-1].key < middle and (not part.last or middle < part.last)
    return middle if fits else ""
