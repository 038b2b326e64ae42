"""Re-hashing blobs, in parallel and a piece at a time."""

import hashlib
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from lowtide_cleaner.runtime.progress import progress
from lowtide_cleaner.storage import Catalog

# Reading and hashing both release the interpreter's lock.
_THREADS = 4


def rehash(storage: Catalog, sizes: Mapping[str, int]) -> dict[str, str]:
    """What is wrong with each blob that is not what its digest says."""
    problems: dict[str, str] = {}
    digests, turn, stopped = iter(sizes), threading.Lock(), threading.Event()

    def take() -> str | None:
        with turn:
            return None if stopped.is_set() else next(digests, None)

    def work() -> None:
        while digest := take():
            algorithm, _, expected = digest.partition(":")
            hashed = hashlib.new(algorithm)
            try:
                for piece in storage.stream_blob(digest):
                    if stopped.is_set():
                        return
                    hashed.update(piece)
                    with turn:
                        advance(len(piece))
            except OSError as error:
                problems[digest] = f"the layer's data cannot be read: {error.strerror}"
            else:
                if hashed.hexdigest() != expected:
                    problems[digest] = "the layer's data does not match its digest"

    with progress("Hashing, bytes", sum(sizes.values())) as advance, ThreadPoolExecutor(_THREADS) as pool:
        try:
            for worker in [pool.submit(work) for _ in range(_THREADS)]:
                worker.result()
        finally:
            stopped.set()
    return problems
