from datetime import datetime

import pytest

from lowtide.errors import ConfigError
from lowtide.schedule import next_run


@pytest.mark.parametrize(
    ("schedule", "zone", "after", "expected"),
    [
        ("0 4 * * *", None, "2026-03-03T04:00Z", "2026-03-04T04:00Z"),
        ("@daily", "Asia/Tokyo", "2026-03-03T00:00Z", "2026-03-03T15:00Z"),
        ("@every 1h30m", None, "2026-03-03T00:00Z", "2026-03-03T01:30Z"),
        ("0 5-5 * * *", None, "2026-03-03T05:00Z", "2026-03-04T05:00Z"),
        ("50/5 * ? * *", None, "2026-03-03T05:55Z", "2026-03-03T06:50Z"),
        # 2026-03-03 is a Tuesday. A star leaves the day to the other field; else either one matches.
        ("0 0 */1 * 1", None, "2026-03-03T00:00Z", "2026-03-09T00:00Z"),
        ("0 0 */2 * MON", None, "2026-03-03T00:00Z", "2026-03-05T00:00Z"),
        ("0 0 1-31 * 1", None, "2026-03-03T00:00Z", "2026-03-04T00:00Z"),
        ("0 0 30 feb 1", None, "2026-03-03T00:00Z", "2027-02-01T00:00Z"),
        ("0 0 29 2 *", None, "2026-03-03T00:00Z", "2028-02-29T00:00Z"),
        ("0 0 30 2 *", None, "2026-03-03T00:00Z", None),
        # Skipped in spring, and twice in autumn.
        ("30 2 * * *", "Europe/Berlin", "2026-03-28T12:00Z", "2026-03-30T02:30+02:00"),
        ("30 2 * * *", "Europe/Berlin", "2026-10-25T02:30+02:00", "2026-10-25T02:30+01:00"),
        ("15,45 2 * * *", "Europe/Berlin", "2026-10-25T02:15+02:00", "2026-10-25T02:45+02:00"),
    ],
)
def test_next_run(schedule, zone, after, expected):
    found = next_run(schedule, zone, datetime.fromisoformat(after).timestamp())
    assert found == (expected and datetime.fromisoformat(expected).timestamp())


@pytest.mark.parametrize(
    ("schedule", "zone", "cause"),
    [
        ("0 4 * * 7", None, "weekday must be a number from 0 to 6"),
        ("0 0 4 * * *", None, "five fields"),
        ("TZ=UTC 0 4 * * *", None, "time zone"),
        ("0 4 * * *", "Berlin", "Unknown time zone"),
        ("0 4 * * *", "../etc/passwd", "Unknown time zone"),
    ],
)
def test_the_error_names_the_cause(schedule, zone, cause):
    with pytest.raises(ConfigError, match=cause):
        next_run(schedule, zone, 0)
