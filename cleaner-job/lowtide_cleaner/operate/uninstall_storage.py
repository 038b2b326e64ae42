"""Taking Lowtide's own files out of the storage."""

import logging
import time
from contextlib import ExitStack

from lowtide.errors import LowtideError, Refused
from lowtide.units import format_bytes, format_count, format_duration, format_time
from lowtide_cleaner import canary, layout, records
from lowtide_cleaner.journal import Journal
from lowtide_cleaner.operate.steps import Skipped
from lowtide_cleaner.storage import Guard, Storage

log = logging.getLogger(__name__)


def clear_storage(storage: Storage, wait: float) -> str:
    if layout.OWN not in storage.children("."):
        return f"{storage.location} holds nothing of Lowtide's."
    with ExitStack() as stack:
        guard = _lock(storage, stack, wait)
        canary.remove_leftovers(storage)
        done, held = [], []
        for journal in Journal.find_all(storage):
            if not journal.commit:
                done.append(f"Rolled back the run {journal.run}: {format_count(journal.roll_back(guard), 'item')}.")
            elif journal.commit.keep_until > storage.now() / 1e9:
                held.append(journal.commit.keep_until)
            else:
                done.append(_finish(journal, guard))
        if held:
            done.append(f"{layout.OWN}/ stays, as it holds images for undo until {format_time(max(held))}.")
            raise Skipped(" ".join([*done, "Uninstall again after that."]))
        storage.remove(records.LAST_SEEN, layout.OWN)
        storage.remove(records.CLUSTER, layout.OWN)
        gone = storage.remove_own()
    if not gone:
        left = f"{storage.location}/{layout.OWN} holds files that this release does not know. Remove them by hand."
        raise LowtideError(" ".join([*done, left]))
    return " ".join([*done, f"Removed {storage.location}/{layout.OWN}."])


def _finish(journal: Journal, guard: Guard) -> str:
    journal.tidy(guard)
    freed, damage = journal.purge(guard)
    if damage:
        raise LowtideError(f"Cannot finish the run {journal.run}: {': '.join(damage[0])}. Correct it, and run again.")
    return f"Finished the run {journal.run}, which freed {format_bytes(freed)}."


def _lock(storage: Storage, stack: ExitStack, wait: float) -> Guard:
    """A cleaner whose Pod is terminating holds it until it has rolled back."""
    deadline, told = time.monotonic() + wait, False
    while True:
        try:
            return stack.enter_context(storage.lock("uninstall"))
        except Refused as refusal:
            if refusal.reason != "StorageLocked" or time.monotonic() >= deadline:
                raise
        if not told:
            log.info("Waiting up to %s for a collector to let go of the storage", format_duration(wait))
            told = True
        time.sleep(0.2)
