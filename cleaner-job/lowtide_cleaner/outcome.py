"""What became of a run."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from lowtide.errors import EXIT_DAMAGE, LowtideError, Refused
from lowtide.units import format_bytes, format_count
from lowtide_cleaner.inventory import Damage
from lowtide_cleaner.planning.plan import Candidate
from lowtide_cleaner.storage import Capacity


def _new_name() -> str:
    return time.strftime("%Y%m%d-%H%M%S-", time.gmtime()) + os.urandom(2).hex()


@dataclass
class Outcome:
    # Of the run's folder in storage, and of its CleanupRun.
    run: str = field(default_factory=_new_name)
    error: LowtideError | None = None
    removed: list[Candidate] = field(default_factory=list)
    # Planned to go, but needed after all.
    spared: list[Candidate] = field(default_factory=list)
    freed: int = 0
    held: int = 0
    # Whether the journal had room for only part of the plan.
    partial: bool = False
    window_seconds: float = 0.0
    damage: list[Damage] = field(default_factory=list)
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
        if self.error:
            return str(self.error)
        text = f"Removed {format_count(len(self.removed), 'image')} and freed {format_bytes(self.freed)}."
        if self.held:
            text += f" {format_bytes(self.held)} is held for undo."
        if self.spared:
            text += f" Spared {format_count(len(self.spared), 'image')} that came into use."
        if self.partial:
            text += " The storage had room for only part of the plan's journal. Run again for the rest."
        if self.damage:
            text += f" Found {format_count(len(self.damage), 'damaged path')}."
        return text
