"""Plans and outcomes, as JSON and as text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lowtide.logs import printable
from lowtide.units import format_bytes, format_count, format_duration, format_time
from lowtide_cleaner.gc.outcome import Outcome, purge_command
from lowtide_cleaner.gc.preview import Preview
from lowtide_cleaner.model.inventory import Damage
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, TAG, UPLOAD
from lowtide_cleaner.planning.plan import Candidate, Plan
from lowtide_cleaner.quarantine.contents import HeldImage
from lowtide_cleaner.quarantine.expiry import TOO_FULL
from lowtide_cleaner.quarantine.forecast import Forecast
from lowtide_cleaner.report import paragraphs, table
from lowtide_cleaner.storage import Capacity

if TYPE_CHECKING:
    from lowtide_cleaner.planning.retention import Tally

_LEFTOVERS = {
    BLOB: "unused blob",
    UPLOAD: "abandoned upload",
    LAYER: "stale layer link",
    MANIFEST: "stale manifest link",
    TAG: "empty tag folder",
}
_LISTED_UNKNOWN = 10
_LISTED_RETAINED = 20


def candidate_json(candidate: Candidate) -> dict[str, Any]:
    fields = {key: getattr(candidate, key) for key in ("repository", "tag", "digest", "reason", "bytes")}
    return fields | {"owner": candidate.owner and candidate.owner._asdict()}


def plan_json(found: Preview) -> dict[str, Any]:
    plan, ahead = found.plan, found.forecast
    return {
        "candidates": [candidate_json(candidate) for candidate in plan.candidates],
        "leftovers": [
            {"kind": kind, "count": plan.leftovers[kind], "bytes": plan.leftover_bytes[kind]}
            for kind in _LEFTOVERS
            if plan.leftovers[kind]
        ],
        "reclaimableBytes": plan.bytes,
        "freedBytes": plan.bytes - ahead.holds + ahead.frees_earlier,
        "heldBytes": ahead.holds + ahead.holds_earlier,
        "restored": [image._asdict() for image in ahead.restores],
        "keptBy": [{"kind": kind, "bytes": size} for kind, size in found.kept_by.items()],
        "damage": [damage._asdict() for damage in plan.damage],
        "unknown": plan.unknown,
        "storage": found.capacity and found.capacity.as_json(),
        "warnings": found.warnings,
    }


def policies_json(tallies: Sequence["Tally"]) -> list[dict[str, Any]]:
    return [
        {
            "name": tally.policy.name,
            "expireAction": tally.policy.expire_action,
            **tally.counts,
            "retained": _retained(tally),
        }
        for tally in tallies
    ]


def policies_text(tallies: Sequence["Tally"]) -> str:
    rows = [(tally.policy.name, tally.policy.expire_action, *tally.counts.values()) for tally in tallies]
    parts = [table(("POLICY", "ACTION", "MATCHED", "KEPT", "EXPIRED"), rows)] if rows else []
    for tally in tallies:
        if images := _retained(tally):
            parts.append(_first_of(f"Expired, and retained by {tally.policy.name}:", images, _LISTED_RETAINED))
    return "\n\n".join(parts)


def _retained(tally: "Tally") -> list[str]:
    return sorted(tally.expired) if tally.policy.expire_action == "Retain" else []


def _first_of(heading: str, lines: Sequence[str], count: int) -> str:
    more = [f"and {len(lines) - count:,} more"] if len(lines) > count else []
    return "\n  ".join([heading, *map(printable, lines[:count]), *more])


def outcome_json(outcome: Outcome) -> dict[str, Any]:
    return {
        "run": outcome.run,
        "result": outcome.result,
        "reason": outcome.reason,
        "message": outcome.message,
        "removed": [candidate_json(candidate) for candidate in outcome.removed],
        "spared": [candidate_json(candidate) for candidate in outcome.spared],
        "freedBytes": outcome.freed,
        "heldBytes": outcome.held,
        "heldUntil": format_time(outcome.held_until) if outcome.held else None,
        "restored": [image._asdict() for image in outcome.restored],
        "windowSeconds": round(outcome.window_seconds, 3),
        "damage": [damage._asdict() for damage in outcome.damage],
        "unknown": outcome.unknown,
        "storage": outcome.capacity and outcome.capacity.as_json(),
    }


def forecast_text(plan: Plan, ahead: Forecast) -> str:
    """What follows "would remove…"."""
    freed = f"free {format_bytes(plan.bytes - ahead.holds)}"
    if not ahead.seconds:
        return f"and {freed}." + (f" {TOO_FULL}, so nothing is held for undo." if ahead.too_full else "")
    return (
        f"{freed}, and hold {format_bytes(ahead.holds)} for undo for {format_duration(ahead.seconds)}. "
        f"{purge_command()} frees that sooner."
    )


def plan_text(
    plan: Plan, ahead: Forecast, capacity: Capacity | None = None, kept_by: Mapping[str, int] | None = None
) -> str:
    keepers = [(kind, format_bytes(size)) for kind, size in (kept_by or {}).items()]
    leftovers = [
        format_count(count, noun) + (f" ({format_bytes(size)})" if (size := plan.leftover_bytes[kind]) else "")
        for kind, noun in _LEFTOVERS.items()
        if (count := plan.leftovers[kind])
    ]
    to_delete = [format_count(len(plan.candidates), "image"), *leftovers] if plan.candidates else leftovers
    named = ", ".join(to_delete)
    total = f"A run would remove {named}, {forecast_text(plan, ahead)}" if named else "Nothing to remove."
    if ahead.frees_earlier:
        total += f"\nIt would free {format_bytes(ahead.frees_earlier)} that earlier runs hold."
    if ahead.holds_earlier:
        total += f"\nEarlier runs hold {format_bytes(ahead.holds_earlier)} for undo; {purge_command()} frees it now."
    parts = [
        capacity_text(capacity),
        candidates_text(plan.candidates),
        table(("USED BY", "ALONE KEEPS"), keepers) if keepers else "",
        _restores_text(ahead.restores),
        *_findings(plan.damage, plan.unknown),
        total,
    ]
    return paragraphs(*parts)


def _restores_text(images: Sequence[HeldImage]) -> str:
    names = [image.name for image in images]
    return _first_of("Needed, so a run would restore from quarantine:", names, _LISTED_RETAINED) if names else ""


def outcome_text(outcome: Outcome) -> str:
    parts = [candidates_text(outcome.removed), *_findings(outcome.damage, outcome.unknown), outcome.message]
    return paragraphs(*parts)


def capacity_text(capacity: Capacity | None) -> str:
    if not capacity or not capacity.total:
        return ""
    share = capacity.used / max(capacity.used + capacity.available, 1)
    return table(("TOTAL", "USED", "AVAIL", "USE%"), [(*map(format_bytes, capacity), f"{share:.0%}")])


def candidates_text(candidates: Sequence[Candidate]) -> str:
    if not candidates:
        return ""
    # Without a cluster nothing has an owner.
    first = 0 if any(candidate.owner for candidate in candidates) else 3
    rows = [
        (*(part or "-" for part in image.owner or ("", "", "")), image.name, image.reason, format_bytes(image.bytes))
        for image in candidates
    ]
    return table(("KIND", "NAMESPACE", "NAME", "IMAGE", "REASON", "FREES")[first:], [row[first:] for row in rows])


def _findings(damage: Sequence[Damage], unknown: Sequence[str]) -> Iterator[str]:
    if damage:
        yield "Damage. All that it might refer to is kept:\n" + table(("PATH", "PROBLEM"), damage)
    if unknown:
        yield _first_of("Not the registry's, and left alone:", unknown, _LISTED_UNKNOWN)
