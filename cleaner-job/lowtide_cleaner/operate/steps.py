"""What `uninstall` and `doctor` report: a list of steps, of which one that fails stops no other."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from lowtide.errors import LowtideError
from lowtide.logs import printable
from lowtide_cleaner.runtime.interrupts import Interrupted


class State(StrEnum):
    OK = "OK"
    SKIPPED = "Skipped"
    FAILED = "Failed"


class Skipped(Exception):
    """The step cannot be done from here, or not yet. The message says how it can."""


@dataclass(frozen=True)
class Step:
    name: str
    state: State
    message: str

    def __str__(self) -> str:
        return f"{self.state:<8} {self.name:<16} {printable(self.message)}"


def attempt(name: str, action: Callable[[], str]) -> Step:
    try:
        return Step(name, State.OK, action())
    except Interrupted:
        raise
    except Skipped as reason:
        return Step(name, State.SKIPPED, str(reason))
    except LowtideError as error:
        return Step(name, State.FAILED, str(error))
    except OSError as error:
        return Step(name, State.FAILED, str(LowtideError.of(error)))


def names_in(steps: list[Step], state: State) -> list[str]:
    return [step.name for step in steps if step.state == state]
