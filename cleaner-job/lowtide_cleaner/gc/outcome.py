"""What became of a run."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from lowtide import logs
from lowtide.errors import EXIT_DAMAGE, LowtideError, Refused
from lowtide.units import first_few, format_bytes, format_count, format_time
from lowtide_cleaner.planning.plan import Candidate
from lowtide_cleaner.quarantine.quarantines import Ledger
from lowtide_cleaner.storage import Capacity


def command(words: str) -> str:
    """As its user would type it."""
    return f"lowtide job -- {words}" if logs.in_pod() else f"lowtide {words}"


def purge_command() -> str:
    return f"`{command('purge --yes' if logs.in_pod() else 'purge')}`"


def _new_name() -> str:
    return time.strftime("%Y%m%d-%H%M%S-", time.gmtime()) + os.urandom(2).hex()


@dataclass
class Outcome(Ledger):
    # Of the run's folder in storage, and of its CleanupRun.
    run: str = field(default_factory=_new_name)
    error: LowtideError | None = None
    removed: list[Candidate] = field(default_factory=list)
    # Planned to go, but needed after all.
    spared: list[Candidate] = field(default_factory=list)
    # Whether the journal had room for only part of the plan.
    partial: bool = False
    window_seconds: float = 0.0
    # Whether it got the lock in storage, and so knows that every other run is dead.
    had_lock: bool = False
    unknown: list[str] = field(default_factory=list)
    capacity: Capacity | None = None

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Makes an error the outcome. A bug is noted as well, and raised on."""
        try:
            yield
        except LowtideError as error:
            self.error = error
        except OSError as error:
            self.error = LowtideError.of(error)
        except Exception as error:
            self.error = LowtideError(f"Lowtide has a bug: {type(error).__name__}. The log has the traceback.")
            raise

    @property
    def holder(self) -> str:
        return f"{os.uname().nodename}/{self.run}"

    @property
    def result(self) -> str:
        return "Refused" if isinstance(self.error, Refused) else "Failed" if self.error else "Succeeded"

    @property
    def reason(self) -> str:
        if isinstance(self.error, Refused):
            return self.error.reason
        if self.error:
            return "Error" if type(self.error) is LowtideError else type(self.error).__name__
        return "DamageFound" if self.damage else ""

    @property
    def exit_code(self) -> int:
        return self.error.exit_code if self.error else EXIT_DAMAGE if self.damage else 0

    @property
    def message(self) -> str:
        names = first_few([image.name for image in self.restored])
        restored = f" Restored from quarantine, as needed: {names}." if names else ""
        if self.error:
            freed = f" Before that, the run freed {format_bytes(self.freed)}." if self.freed else ""
            return f"{self.error}{freed}{restored}"
        text = f"Removed {format_count(len(self.removed), 'image')} and freed {format_bytes(self.freed)}."
        if self.held:
            text += f" {format_bytes(self.held)} is held for undo"
            text += f" until {format_time(self.held_until)}" if self.held_until > time.time() else ""
            text += f"; {purge_command()} frees it now."
        text += restored
        if self.spared:
            text += f" Spared {format_count(len(self.spared), 'image')} that came into use."
        if self.partial:
            text += " The storage had room for only part of the plan's journal. Run again for the rest."
        if self.damage:
            text += f" Found {format_count(len(self.damage), 'damaged path')}."
        return text
