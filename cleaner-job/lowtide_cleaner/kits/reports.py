"""The tree of kits and what became of it, as JSON and as text."""

from collections.abc import Sequence
from typing import Any

from lowtide_cleaner.kits.pruning import Pruning
from lowtide_cleaner.kits.tree import UNUSED, Kit
from lowtide_cleaner.reports import table

# A longer chain is drawn no deeper, so that lines stay readable.
_DEEPEST = 20


def kits_json(prunings: Sequence[Pruning]) -> list[dict[str, Any]]:
    return [
        {
            "namespace": kit.namespace,
            "name": kit.name,
            "image": kit.image and str(kit.image),
            "parents": [str(parent) for parent in pruning.first.tree.parents[kit]],
            **dict(zip(("action", "reason"), _verdict(pruning, kit), strict=True)),
        }
        for pruning in prunings
        for kit, _ in pruning.first.tree.walk()
    ]


def tree_text(prunings: Sequence[Pruning]) -> str:
    rows = [
        ("   " * (min(depth, _DEEPEST) - 1) + "`- " * bool(depth) + str(kit), *_verdict(pruning, kit))
        for pruning in prunings
        for kit, depth in pruning.first.tree.walk()
    ]
    return table(("KIT", "ACTION", "REASON"), rows) if rows else ""


def _verdict(pruning: Pruning, kit: Kit) -> tuple[str, str]:
    reason = pruning.spared.get(kit) or pruning.first.tree.kept.get(kit)
    return ("keep", reason) if reason else ("delete", UNUSED)
