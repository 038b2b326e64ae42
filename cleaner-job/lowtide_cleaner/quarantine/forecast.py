"""What a run would restore, hold and free, for previews. It takes no lock and changes nothing."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from lowtide_cleaner.model.layout import UPLOAD
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.quarantine import expiry, restoring
from lowtide_cleaner.quarantine.contents import HeldImage
from lowtide_cleaner.quarantine.expiry import Hold, UndoWindow
from lowtide_cleaner.quarantine.journal import Commit, Journal
from lowtide_cleaner.quarantine.needs import Need
from lowtide_cleaner.storage import Storage


class Forecast(NamedTuple):
    # Of the plan's own bytes, and for how many seconds.
    holds: int = 0
    seconds: float = 0.0
    # Of what earlier runs hold.
    frees_earlier: int = 0
    holds_earlier: int = 0
    restores: tuple[HeldImage, ...] = ()
    # Whether it would hold them, but for a full volume.
    too_full: bool = False

    @property
    def earlier(self) -> int:
        """What earlier runs hold now, but for what would be restored."""
        return self.frees_earlier + self.holds_earlier


def forecast(
    storage: Storage, journals: Sequence[Journal], needs: Sequence[Need], plan: Plan, window: UndoWindow, frees: bool
) -> Forecast:
    """`frees` says whether the run may free what earlier ones hold."""
    staying = {run for need in needs if not need.can_be_met for run in need.runs}
    now, needs = time.time(), [need for need in needs if need.can_be_met]
    back = {(part.journal.run, part.number): part.item.size for need in needs for part in need.parts}
    earlier = [
        Hold(each.run, each.commit, each.held_bytes() - sum(size for (run, _), size in back.items() if run == each.run))
        for each in journals
        if each.commit
    ]
    uploads, seconds = sum(item.size for item in plan.items if item.kind == UPLOAD), expiry.length_of(window)
    own = Hold("", Commit(now, now + seconds), plan.bytes - uploads)
    excess = expiry.excess_of(storage, sum(len(journal.held()) for journal in journals)) - uploads
    due = expiry.due([*(hold for hold in earlier if frees and hold.run not in staying), own], window, now, excess)
    is_held = bool(plan.items) and own.run not in due
    return Forecast(
        own.bytes if is_held else 0,
        seconds if is_held else 0.0,
        sum(hold.bytes for hold in earlier if hold.run in due),
        sum(hold.bytes for hold in earlier if hold.run not in due),
        tuple(restoring.without_parts(need.image for need in needs)),
        bool(seconds and own.run in due),
    )
