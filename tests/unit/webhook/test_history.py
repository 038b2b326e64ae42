import pytest

from lowtide.units import format_time, parse_time
from lowtide.window import Window
from lowtide_webhook import history

MIDNIGHT = parse_time("2027-01-10T00:00:00Z")
ALIVE = Window(holder="job", phase="Sweeping", expires=MIDNIGHT + 100 * 3600)


def at(hour):
    return MIDNIGHT + hour * 3600


def record(hour, phase, **status):
    metadata = {"name": str(hour), "creationTimestamp": format_time(at(hour))}
    return {"metadata": metadata, "spec": {"holder": "job"}, "status": {"phase": phase, **status}}


@pytest.mark.parametrize(
    ("window", "result"),
    [(ALIVE, ""), (Window(holder="job"), "Interrupted"), (Window("next", expires=at(99)), "Interrupted")],
)
def test_a_run_lives_by_its_lease_and_no_refusal_for_it_hides_it(window, result):
    records = [record(2, "Sweeping"), record(3, "Refused", reason="LeaseHeld"), record(1, "Failed")]
    assert [run.result for run in history.runs(records, window, at(4))] == [result, "Failed"]


@pytest.mark.parametrize(
    ("records", "edited", "spec", "due"),
    [
        ([], 0, {}, 4),
        ([record(4, "Succeeded") | {"spec": {"selective": True}}], 0, {}, 4),
        ([record(4, "Failed")], 0, {}, 28),
        ([record(4, "Refused", reason="LeaseHeld")], 0, {}, 4),
        ([record(4, "Succeeded", completionTime=format_time(at(29)))], 0, {}, 52),
        ([record(4, "Draining")], 0, {}, 52),
        ([], 29, {}, 52),
        ([], 0, {"timeZone": "Europe/Berlin"}, 3),
        ([], 0, {"suspend": True}, None),
    ],
)
def test_the_run_that_is_due(records, edited, spec, due):
    managers = [{"time": format_time(at(edited))}, {"time": format_time(at(28)), "subresource": "status"}]
    metadata = {"creationTimestamp": format_time(at(-100)), "managedFields": managers}
    cron_job = {"metadata": metadata, "spec": {"schedule": "0 4 * * *", **spec}}
    assert history.due(cron_job, history.runs(records, ALIVE, at(30)), at(30)) == (due and at(due))
