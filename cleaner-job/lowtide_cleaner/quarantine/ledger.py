"""What has become of quarantines during one command."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lowtide_cleaner.model.inventory import Damage
from lowtide_cleaner.quarantine.contents import HeldImage


@dataclass
class Ledger:
    # What earlier runs had removed, and this command brought back.
    restored: list[HeldImage] = field(default_factory=list)
    freed: int = 0
    # By all runs, and when the last of it is due.
    held: int = 0
    held_until: float = 0.0
    damage: list[Damage] = field(default_factory=list)

    def note_damage(self, damage: Iterable[Damage]) -> None:
        self.damage = list(dict.fromkeys([*self.damage, *damage]))
