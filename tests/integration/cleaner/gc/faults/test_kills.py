"""SIGKILL at a seeded sample of writes. tests/soak/test_crashes.py tries them all."""

import os

import pytest

from testbed.faults.crashes import STORES, BucketStore, FileStore, Scenario


@pytest.mark.parametrize("undo", ["0s", "1h"])
@pytest.mark.parametrize("stage", ["run", "roll-back", "finish"])
@pytest.mark.parametrize("backend", STORES)
def test_a_kill_at_a_storage_write(request, tmp_path, backend, stage, undo):
    in_run, in_recovery = (10, 4) if backend is FileStore else (3, 1)
    with backend.open(request) as store:
        scenario = Scenario(store, tmp_path, undoWindow=undo)
        killed, failures = scenario.crash_everywhere(stage, in_run if stage == "run" else in_recovery)
    assert killed and not failures, "\n".join(failures)


@pytest.mark.parametrize("backend", STORES)
def test_a_kill_while_an_expired_quarantine_is_freed(request, tmp_path, backend):
    with backend.open(request) as store:
        killed, failures = Scenario(store, tmp_path).crash_everywhere("expiry", 4 if backend is FileStore else 1)
    assert killed and not failures, "\n".join(failures)


def test_a_kill_of_a_run_that_copies_nothing(request, tmp_path):
    with BucketStore.open(request) as store:
        killed, failures = Scenario(store, tmp_path, offline=True).crash_everywhere("run", 3)
    assert killed and not failures, "\n".join(failures)


@pytest.mark.parametrize("backend", STORES)
def test_a_kill_at_an_api_write(request, cluster, tmp_path, backend):
    with backend.open(request) as store:
        killed, failures = Scenario(store, tmp_path, cluster).crash_everywhere("run", 4 if backend is FileStore else 1)
    assert killed and not failures, "\n".join(failures)


def test_a_folder_gets_its_mode_though_the_run_that_made_it_died(tmp_path):
    with FileStore.open() as store:
        scenario = Scenario(store, tmp_path)
        clean = scenario.clean_state()
        scenario.reset()
        for number, write in enumerate(scenario.trace().writes):
            if write.call == "mkdir" and write.paths[0].endswith(("/lowtide", "/runs", "/reserve")):
                scenario.reset()
                scenario.trace(kill_at=(number, "after")).expect(-9)
                scenario.assert_recovers(clean)


def test_each_step_is_synced_before_the_next_relies_on_it(tmp_path):
    with FileStore.open() as store:
        writes = Scenario(store, tmp_path).trace().expect(0).writes

    def renames(side, part):
        return [n for n, write in enumerate(writes) if write.call == "rename" and part in write.paths[side]]

    def synced(path, after, before):
        return ("fsync", (path,)) in [write[:2] for write in writes[after:before]]

    [journal], [commit] = renames(1, "journal.json"), renames(1, "commit.json")
    moves, restores = renames(1, "/quarantine/"), renames(0, "/quarantine/")
    purge = next(n for n, write in enumerate(writes) if n > commit and write.call in ("unlink", "rmdir"))
    assert journal < moves[0] <= moves[-1] < restores[0] <= restores[-1] < commit
    for record, relied_on in ((journal, moves[0]), (commit, purge)):
        draft, final = writes[record].paths
        assert synced(draft, 0, record)
        assert synced(os.path.dirname(final), record, relied_on)
    for number, write in enumerate(writes[: moves[0]]):
        if write.call == "mkdir" and "/store/lowtide" in write.paths[0]:
            assert synced(os.path.dirname(write.paths[0]), number, moves[0]), write
    for number in moves + restores:
        assert synced(os.path.dirname(writes[number].paths[1]), number, commit), writes[number]
