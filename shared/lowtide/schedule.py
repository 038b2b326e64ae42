"""A schedule and its time zone, read as a CronJob reads them.

croniter's dialect differs, so it gets only plain lists of numbers, and walks a wall clock that has no zone.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from croniter import CroniterBadDateError, croniter

from lowtide.errors import ConfigError

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_AMOUNT = rf"([0-9]+\.?[0-9]*|\.[0-9]+)({'|'.join(_UNITS)})"
# How far ahead the CronJob controller looks.
_YEARS = 5
# No clock change is larger, so a wall clock orders any two times that are further apart.
_CLOCK_CHANGE = timedelta(hours=3)


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    words: str = ""


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("weekday", 0, 6, "sun mon tue wed thu fri sat"),
)


def check_zone(zone: str | None) -> tzinfo:
    """Without a zone a CronJob goes by the controller manager's clock, which is taken to be UTC."""
    try:
        return UTC if zone is None else ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigError(f"Unknown time zone {zone!r}. Give an IANA name, such as Europe/Berlin or Etc/UTC.") from None


def next_run(text: str, zone: str | None, after: float) -> float | None:
    """The first run later than `after`, or None if it never fires. `@every` counts from `after`.

    A time that daylight saving skips is left out, and one that it repeats fires twice. Raises a ConfigError for what
    the API server would refuse in a CronJob.
    """
    place, parsed = check_zone(zone), _parse(text)
    if isinstance(parsed, int):
        return float(int(after) + parsed)
    return min((moment for expression in parsed for moment in _soonest(expression, place, after)), default=None)


def _soonest(expression: str, place: tzinfo, after: float) -> Iterator[float]:
    start = datetime.fromtimestamp(int(after), place).replace(tzinfo=None)
    clock, end = croniter(expression, start - _CLOCK_CHANGE), datetime(start.year + _YEARS + 1, 1, 1)
    try:
        while (wall := clock.get_next(datetime)) < end:
            for fold in (0, 1):
                moment = wall.replace(tzinfo=place, fold=fold).timestamp()
                if moment > after and datetime.fromtimestamp(moment, place).replace(tzinfo=None) == wall:
                    end = min(end, wall + _CLOCK_CHANGE)
                    yield moment
    except CroniterBadDateError:
        return


def _parse(text: str) -> int | list[str]:
    """The seconds of an `@every`, or expressions of which any may match."""
    try:
        if "TZ" in text:
            raise ValueError("the time zone is a setting of its own")
        if text.startswith("@every "):
            return _interval(text.removeprefix("@every "))
        parts = _MACROS.get(text, text).split()
        if len(parts) != len(_FIELDS):
            raise ValueError("it needs five fields: minute, hour, day of the month, month and weekday")
        (minutes, _), (hours, _), (days, any_day), (months, _), (weekdays, any_weekday) = map(_values, parts, _FIELDS)
    except ValueError as error:
        raise ConfigError(
            f"A CronJob refuses the schedule {text!r}: {error}. Write one such as '0 4 * * *', for 04:00 each day."
        ) from None
    pairs = [(days, "*")] if any_weekday else [("*", weekdays)] if any_day else [(days, "*"), ("*", weekdays)]
    return [f"{minutes} {hours} {day} {months} {weekday}" for day, weekday in pairs]


def _interval(text: str) -> int:
    if not re.fullmatch(rf"[-+]?(0|({_AMOUNT})+)", text):
        raise ValueError("@every needs a duration such as 12h or 1h30m")
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, text))
    if seconds * 1e9 >= 2**63:
        raise ValueError("the duration is too long")
    return 1 if text.startswith("-") else max(1, int(seconds))


def _values(text: str, field: _Field) -> tuple[str, bool]:
    """The field as a list of numbers, and whether it has a star with no step, which leaves the day to the other."""
    values: set[int] = set()
    star = False
    for item in filter(None, text.split(",")):
        span, stepped, step_text = item.partition("/")
        first, ranged, last = span.partition("-")
        step = _number(step_text, _Field(f"{field.name}'s step", 1, 2**63 - 1)) if stepped else 1
        if first in ("*", "?"):
            low, high, star = field.low, field.high, star or step == 1
        else:
            low = _number(first, field)
            high = _number(last, field) if ranged else field.high if stepped else low
        if low > high:
            raise ValueError(f"the {field.name} range {span!r} runs backwards")
        values.update(range(low, high + 1, step))
    if not values:
        raise ValueError(f"the {field.name} is empty")
    return ",".join(map(str, sorted(values))), star


def _number(text: str, field: _Field) -> int:
    if text.lower() in (words := field.words.split()):
        return field.low + words.index(text.lower())
    if re.fullmatch(r"\+?[0-9]{1,19}", text) and field.low <= int(text) <= field.high:
        return int(text)
    limit = f"from {field.low} to {field.high}" if field.high < 60 else "above 0"
    raise ValueError(f"the {field.name} must be a number {limit}, not {text!r}")
