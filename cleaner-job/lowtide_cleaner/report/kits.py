"""What became of `lowtide kits prune`, as JSON and as text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lowtide.errors import LowtideError
from lowtide.logs import printable
from lowtide.units import format_count
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.kits.pruning import Pruning
from lowtide_cleaner.kits.tree import UNUSED, Kit
from lowtide_cleaner.report import paragraphs, table
from lowtide_cleaner.report.runs import candidates_text, outcome_json

# A longer chain is drawn no deeper, so that lines stay readable.
_DEEPEST = 20


@dataclass
class Report:
    prunings: list[Pruning]
    dry_run: bool
    remove_images: bool
    tree_shown: bool = False
    error: LowtideError | None = None
    # The run that removed the images, and why it left those that it did.
    run: Outcome | None = None
    still_stored: dict[str, str] | None = None

    @property
    def planned(self) -> int:
        return sum(len(pruning.planned) for pruning in self.prunings)

    @property
    def planned_images(self) -> list[str]:
        return [str(image) for pruning in self.prunings for image in pruning.first.tree.images_of(pruning.planned)]

    @property
    def deleted(self) -> list[Kit]:
        return [kit for pruning in self.prunings for kit in pruning.deleted]

    @property
    def images_left(self) -> dict[str, str]:
        """Each with the cause, if it was meant to go."""
        if self.still_stored is not None:
            return self.still_stored
        left = [str(image) for pruning in self.prunings for image in pruning.images_left()]
        return dict.fromkeys(self.planned_images if self.dry_run and not self.error else left, "")

    @property
    def outcome(self) -> Outcome:
        return Outcome(error=self.error, damage=self.run.damage if self.run else [])

    @property
    def message(self) -> str:
        if self.error:
            return str(self.error)
        total = format_count(sum(len(pruning.first.tree.kits) for pruning in self.prunings), "kit")
        if not self.planned:
            return f"Nothing to prune among {total}."
        if self.dry_run:
            return f"Would delete {self.planned:,} of {total}."
        text = f"Deleted {len(self.deleted):,} of {total}."
        if spared := [f"{kit} ({why})" for pruning in self.prunings for kit, why in pruning.spared.items()]:
            text += f" Spared {', '.join(spared)}."
        return f"{text} {self.run.message}" if self.run else text

    def json(self) -> dict[str, Any]:
        return {
            "result": self.outcome.result,
            "reason": self.outcome.reason,
            "message": self.message,
            "dryRun": self.dry_run,
            "kits": [
                {
                    "namespace": kit.namespace,
                    "name": kit.name,
                    "image": kit.image and str(kit.image.as_pulled()),
                    "parents": [str(parent) for parent in pruning.first.tree.parents[kit]],
                    "action": action,
                    "reason": reason,
                }
                for pruning, kit, _, action, reason in self._rows()
            ],
            "deleted": list(map(str, self.deleted)),
            "imagesLeft": list(self.images_left),
            "run": self.run and outcome_json(self.run),
        }

    def text(self) -> str:
        parts = [
            "" if self.tree_shown else self.tree_text(),
            candidates_text(self.run.removed if self.run else []),
            self._images_text(),
            "" if self.error else printable(self.message),
        ]
        return paragraphs(*parts)

    def tree_text(self) -> str:
        rows = [
            ("   " * (min(depth, _DEEPEST) - 1) + ("`- " if depth else "") + str(kit), action, reason)
            for _, kit, depth, action, reason in self._rows()
        ]
        return table(("KIT", "ACTION", "REASON"), rows) if rows else ""

    def _images_text(self) -> str:
        lines = [printable(cause or image) for image, cause in self.images_left.items()]
        would = "that would go too, unless in use" if self.remove_images else "that would be left behind"
        return "\n  ".join([f"Images {would if self.dry_run else 'left behind'}:", *lines]) if lines else ""

    def _rows(self) -> Iterator[tuple[Pruning, Kit, int, str, str]]:
        for pruning in self.prunings:
            for kit, depth in pruning.first.tree.walk():
                reason = pruning.spared.get(kit) or pruning.first.tree.kept.get(kit)
                yield pruning, kit, depth, "keep" if reason else "delete", reason or UNUSED
