"""Taking Lowtide's own files out of the storage."""

import logging
import time
from contextlib import ExitStack

from lowtide.errors import LowtideError, Reason, Refused
from lowtide.units import format_bytes, format_count, format_duration, format_time
from lowtide_cleaner.gc.preflight import remove_canaries
from lowtide_cleaner.model import layout
from lowtide_cleaner.operate.steps import Skipped
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.quarantine import removals
from lowtide_cleaner.quarantine.quarantines import Ledger, Quarantines
from lowtide_cleaner.storage import Guard, Storage, records, survey

log = logging.getLogger(__name__)


def clear_storage(storage: Storage, wait: float) -> str:
    if layout.OWN not in storage.children("."):
        return f"{storage.location} holds nothing of Lowtide's."
    with ExitStack() as stack:
        guard = _lock(storage, stack, wait)
        remove_canaries(storage)
        done = _empty_quarantines(storage, guard)
        removals.forget_all(storage)
        storage.remove(records.HISTORY, layout.OWN)
        storage.remove(records.LAST_SEEN, layout.OWN)
        storage.remove(records.REDIS, layout.OWN)
        storage.remove(records.CLUSTER, layout.OWN)
        gone = storage.remove_own()
    if not gone:
        left = f"{storage.location}/{layout.OWN} holds files that this release does not know. Remove them by hand."
        raise LowtideError(" ".join([*done, left]))
    return " ".join([*done, f"Removed {storage.location}/{layout.OWN}."])


def _empty_quarantines(storage: Storage, guard: Guard) -> list[str]:
    """Returns what it did, or raises if something is still held."""
    ledger = Ledger()
    quarantines = Quarantines(storage, ledger, guard)
    done = [f"Rolled back the run {run}: {format_count(n, 'item')}." for run, n in quarantines.recover().items()]
    if runs := [journal.run for journal in quarantines.journals]:
        if quarantines.bring_back(inventory := survey.survey(storage), Usage()):
            done += [f"Mended {image.name} from the quarantine." for image in ledger.restored]
            inventory = survey.survey(storage)
        quarantines.free_due(inventory, Usage(), doubt=lambda repositories: None)
        if finished := [run for run in runs if all(journal.run != run for journal in quarantines.journals)]:
            done.append(f"Finished the run {', '.join(finished)}, which freed {format_bytes(ledger.freed)}.")
    if ledger.damage:
        raise LowtideError(f"Cannot empty the quarantine: {': '.join(ledger.damage[0])}. Correct it, and run again.")
    if quarantines.journals:
        done.append(f"{layout.OWN}/ stays, as it holds images for undo until {format_time(ledger.held_until)}.")
        raise Skipped(" ".join([*done, "Uninstall again after that, or after `lowtide purge --root DIR`."]))
    return done


def _lock(storage: Storage, stack: ExitStack, wait: float) -> Guard:
    """A cleaner whose Pod is terminating holds it until it has rolled back."""
    deadline, told = time.monotonic() + wait, False
    while True:
        try:
            return stack.enter_context(storage.lock("uninstall"))
        except Refused as refusal:
            if refusal.reason != Reason.STORAGE_LOCKED or time.monotonic() >= deadline:
                raise
        if not told:
            log.info("Waiting up to %s for a collector to let go of the storage", format_duration(wait))
            told = True
        time.sleep(0.2)
