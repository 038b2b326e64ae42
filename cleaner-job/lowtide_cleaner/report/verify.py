"""Findings, as JSON and as text."""

from collections.abc import Iterator
from typing import Any

from lowtide.image_names import ImageRef
from lowtide.logs import printable
from lowtide.units import format_bytes, format_count
from lowtide_cleaner.report import table
from lowtide_cleaner.verify.check import Finding, Findings


def findings_json(found: Findings, with_cluster: bool) -> dict[str, Any]:
    def entry(image: ImageRef, finding: Finding) -> dict[str, Any]:
        return {
            **image._asdict(),
            "lacks": [{"name": part.name, "path": part.path, "problem": part.problem} for part in finding.missing],
            "users": [use.user._asdict() | {"field": use.field, "cluster": use.cluster} for use in finding.users],
            "restorable": finding.restorable,
        }

    return {
        "result": "Succeeded",
        "reason": "DamageFound" if found.is_damaged else "",
        "message": _message(found, with_cluster),
        "checkedImages": found.checked,
        "checkedCluster": with_cluster,
        "hashedBytes": found.hashed,
        "broken": [entry(*each) for each in found.broken.items()],
        "missing": [entry(image, each) | {"digest": image.digest or None} for image, each in found.missing.items()],
        "damage": [damage._asdict() for damage in sorted(found.damage)],
    }


def findings_text(found: Findings, with_cluster: bool) -> str:
    entries = [
        *(_lines("Broken", image, finding) for image, finding in found.broken.items()),
        *(_lines("Missing", image, finding) for image, finding in found.missing.items()),
    ]
    parts = ["\n  ".join(map(printable, lines)) for lines in entries]
    if found.damage:
        parts.append(table(("PATH", "PROBLEM"), sorted(found.damage)))
    return "\n\n".join([*parts, _message(found, with_cluster)])


def _lines(state: str, name: ImageRef, finding: Finding) -> Iterator[str]:
    yield f"{state}: {name}"
    yield from (f"{part.problem}: {part.name}" for part in finding.missing)
    yield from (f"used by {use.who} ({use.field})" for use in finding.users)
    if finding.restorable:
        yield f"held in quarantine: run `lowtide restore {name}`"


def _message(found: Findings, with_cluster: bool) -> str:
    text = f"Checked {format_count(found.checked, 'image')}"
    text += f" and hashed {format_bytes(found.hashed)}" if found.hashed else ""
    counts = {"broken image": len(found.broken), "missing image": len(found.missing), "damaged path": len(found.damage)}
    faults = [format_count(count, noun) for noun, count in counts.items() if count]
    text += f". Found {', '.join(faults)}." if faults else ". All are whole."
    return text if with_cluster else f"{text} Without a cluster, only tags were checked."
