"""SIGKILL before and after every write, and every API fault at every phase."""

import pytest

from testbed.faults.crashes import API_FAULTS, PHASES, STORES, Scenario

pytestmark = [pytest.mark.timeout(1800), pytest.mark.parametrize("backend", STORES)]
each_stage = pytest.mark.parametrize("stage", ["run", "roll-back", "finish"])


def report(capsys, title, killed, failures):
    with capsys.disabled():
        print(f"\n{title}: {killed} crash points, {killed - len(failures)} recovered")
    assert killed and not failures, "\n".join(failures)


@pytest.mark.parametrize("undo", ["0s", "1h"])
@each_stage
def test_every_storage_write(request, capsys, tmp_path, backend, stage, undo):
    with backend.open(request) as store:
        found = Scenario(store, tmp_path, undoWindow=undo).crash_everywhere(stage)
    report(capsys, f"{backend.__name__}, storage writes, {stage}, undoWindow {undo}", *found)


def test_every_storage_write_after_an_undo_window(request, capsys, tmp_path, backend):
    with backend.open(request) as store:
        found = Scenario(store, tmp_path).crash_everywhere("expiry")
    report(capsys, f"{backend.__name__}, storage writes, expiry", *found)


def test_every_storage_write_offline(request, capsys, tmp_path, backend):
    with backend.open(request) as store:
        found = Scenario(store, tmp_path, offline=True).crash_everywhere("run")
    report(capsys, f"{backend.__name__}, storage writes, offline", *found)


@each_stage
def test_every_api_write(request, capsys, cluster, tmp_path, backend, stage):
    with backend.open(request) as store:
        found = Scenario(store, tmp_path, cluster).crash_everywhere(stage)
    report(capsys, f"{backend.__name__}, API writes, {stage}", *found)


@pytest.mark.parametrize("fault", API_FAULTS)
@pytest.mark.parametrize("phase", PHASES)
def test_every_api_fault(request, cluster, proxy, tmp_path, backend, phase, fault):
    with backend.open(request) as store:
        Scenario(store, tmp_path, cluster).assert_survives(proxy, phase, fault)
