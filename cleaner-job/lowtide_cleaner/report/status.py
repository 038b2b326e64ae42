"""`lowtide status`, as text."""

from collections import Counter

from lowtide import names
from lowtide.logs import printable
from lowtide.resources import Object
from lowtide.units import format_bytes, format_duration, parse_time
from lowtide_cleaner.report import table

_SHOWN_ROWS = 20


def status_text(status: Object) -> str:
    window, postponed, runs = status["window"], status["postponed"], status["runs"]
    until = f", until {window['endsBy']} at the latest" if window["endsBy"] else ""
    facts = {
        "Namespace": status["namespace"],
        "Window": f"open{until}" if window["open"] else "closed",
        "Holder": window["holder"] and f"{window['holder']} ({window['phase']}) since {window['since']}",
        "Waiting for": window["waitingFor"],
        "Postponed": str(len(postponed) or "nothing") + (", of what could be read" if status["unread"] else ""),
        "Next run": _next_run_text(status),
        "Last run": (runs[0]["message"] or runs[0]["phase"]) if runs else "none",
        "Datasets": _datasets_text(status["datasets"]),
    }
    parts = ["\n".join(f"{key + ':':<13}{printable(value)}" for key, value in facts.items() if value)]
    if postponed:
        rows = [[value or "" for value in entry.values()] for entry in postponed]
        parts.append(_first_rows(("KIND", "NAMESPACE", "NAME", "POSTPONED"), rows))
    if unready := [each for each in status["datasets"] if each["phase"] not in ("Ready", "Expired")]:
        rows = [[each[key] for key in ("name", "phase", "sources", "nodes", "message")] for each in unready]
        parts.append(_first_rows(("DATASET", "PHASE", "SOURCES", "NODES", "MESSAGE"), rows))
    if runs:
        parts.append(table(("RUN", "PHASE", "REMOVED", "FREED", "WINDOW", "REASON"), list(map(_run_row, runs))))
    return "\n\n".join(parts)


def _first_rows(heading: tuple[str, ...], rows: list[list[str]]) -> str:
    more = len(rows) - _SHOWN_ROWS
    return table(heading, rows[:_SHOWN_ROWS]) + (f"\nand {more:,} more, which -o json lists" if more > 0 else "")


def _datasets_text(datasets: list[Object]) -> str:
    counts = ", ".join(f"{count:,} {phase}" for phase, count in Counter(d["phase"] for d in datasets).most_common())
    return counts and f"{counts} ({format_bytes(sum(each['bytes'] for each in datasets))})"


def _run_row(run: Object) -> list[object]:
    window = None if run["windowSeconds"] is None else format_duration(run["windowSeconds"])
    cells = (run["name"], run["phase"], run["imagesRemoved"], run["freed"], window, run["reason"])
    return ["" if cell is None else cell for cell in cells]


def _next_run_text(status: Object) -> str:
    plan = status["schedule"]
    if plan["suspended"]:
        return f"none, as the CronJob {names.CRON_JOB} is suspended"
    zone = plan["timeZone"] or "the control plane's zone, taken as UTC"
    source = f"{plan['schedule']!r} in {zone}"
    if not plan["nextRun"]:
        return f"never ({source})"
    left = format_duration(parse_time(plan["nextRun"]) - parse_time(status["time"]))
    return f"{plan['nextRun']}, in {left} ({source})"
