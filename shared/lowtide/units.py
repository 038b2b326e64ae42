"""Durations, sizes, times and lists, as people and Kubernetes write them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|[wdhms]) ?"
_NAMED = 5
_LONGEST = 100 * 365 * 86400  # Keeps every deadline within what a date and a thread's timer can hold.


def parse_duration(value: object) -> float:
    """Seconds in `90s`, `1h30m` or `7d`. A bare number other than 0 is refused, as its unit would be a guess."""
    text = str(value).strip()
    if text == "0":
        return 0.0
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{text[:40]!r} is not a duration: write a number and a unit, such as 30s, 10m, 1h30m or 7d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    if seconds > _LONGEST:
        raise ValueError(f"{text[:40]!r} is longer than 100 years: write a shorter duration")
    return seconds


def format_duration(seconds: float) -> str:
    """The two largest units, such as `1h30m`; tenths below ten seconds."""
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    rest = round(seconds)
    parts: list[str] = []
    for unit in "dhms":
        count, rest = divmod(rest, int(_SECONDS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024 or unit == "TiB":
            break
        count /= 1024
    return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"


def first_few(entries: Sequence[str]) -> str:
    more = f" and {len(entries) - _NAMED:,} more" if len(entries) > _NAMED else ""
    return ", ".join(entries[:_NAMED]) + more


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_micro_time(moment: float) -> str:
    """A Lease's times need all six decimals, even when they are zeros."""
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
