"""The real `gc auto-cleanup`, forked, and stopped at each point where a race can differ.

The stops are added from outside, at the run's ports and its quarantine.
"""

import json
from collections import Counter
from itertools import pairwise

from lowtide_cleaner.gc import sweep
from lowtide_cleaner.model.layout import REMOVAL_ORDER
from lowtide_cleaner.storage.filesystem.quarantine import RenameQuarantine
from testbed.faults.ports import after, before, run_command
from testbed.servers.forks import FORKS, isolate
from testbed.servers.processes import environment

LOCKED, PLANNED, SETTLED, LOOKED = "locked", "planned", "settled", "looked"
MOVES = tuple(f"{kind}s moved" for kind in REMOVAL_ORDER)
MOVED = MOVES[-1]
# In their order. The recheck of the cluster and the store begins after SETTLED, and the commit follows LOOKED.
POINTS = (LOCKED, PLANNED, *MOVES, SETTLED, LOOKED)
# On S3, PLANNED lies between the copy and the delete, and manifest links go between two rescans.
LINKS_JUDGED, LINKS_DELETED = "manifest links judged", "manifest links deleted"
S3_POINTS = (*POINTS[:-1], LINKS_JUDGED, LINKS_DELETED, LOOKED)
RESTORE, LAST_CHECK = "restore", "last check"


def add_stops(quarantine, stop, restored):
    """`restored` counts what is put back, by kind."""
    move_in = quarantine.move_in

    def rename_each_kind(items, guard, advance):
        assert all(REMOVAL_ORDER.index(a.kind) <= REMOVAL_ORDER.index(b.kind) for a, b in pairwise(items.values()))
        moved, damage = set(), []
        for kind, point in zip(REMOVAL_ORDER, MOVES, strict=True):
            done, failed = move_in({n: i for n, i in items.items() if i.kind == kind}, guard, advance)
            moved, damage = moved | done, damage + failed
            stop(point)
        return moved, damage

    def delete_each_kind(items, guard, advance):
        # It reports its progress once for each kind that it deletes. Uploads wait for the purge.
        stops = iter([MOVES[:1], MOVES[1:2], MOVES[2:4], MOVES[4:]])
        return move_in(items, guard, lambda _: list(map(stop, next(stops))))

    if isinstance(quarantine, RenameQuarantine):
        quarantine.move_in = rename_each_kind
    else:
        quarantine.move_in = delete_each_kind
        before(quarantine, "finish_move", lambda *_: stop(LINKS_JUDGED))
        after(quarantine, "finish_move", lambda *_: stop(LINKS_DELETED))
    before(quarantine, "move_in", lambda *_: stop(PLANNED))
    before(quarantine, "move_out", lambda items, _: restored.update(item.kind for item in items.values()))
    before(quarantine, "sync", lambda: stop(LOOKED))


def take_out(steps, patch=setattr):
    """Cripples the engine, to show that a test notices."""
    if RESTORE in steps:
        patch(sweep.Sweep, "_put_back_needed", lambda self: None)
    if LAST_CHECK in steps:
        patch(sweep, "check_before_purge", lambda *_: [])


def run_stepped(folder, config, kubeconfig, at, without=()):
    """Calls `at(point)` while the run waits there. Returns its JSON result, with `code`, `log` and `restored`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(json.dumps(config))
    ours, theirs = FORKS.Pipe()
    child = FORKS.Process(target=_clean, args=(folder, str(kubeconfig), theirs, without), daemon=True)
    child.start()
    theirs.close()
    try:
        while True:
            assert ours.poll(120), f"The run hangs:\n{(folder / 'stderr').read_text()}"
            if isinstance(message := ours.recv(), dict):
                break
            at(message)
            ours.send(None)
    except EOFError:
        raise AssertionError(f"The run crashed:\n{(folder / 'stderr').read_text()}") from None
    finally:
        child.kill()
        child.join()
        ours.close()
    return json.loads((folder / "stdout").read_text()) | message | {"log": (folder / "stderr").read_text()}


def _clean(folder, kubeconfig, pipe, without):
    passed, restored = set(), Counter()

    def stop(point):
        if point not in passed:
            passed.add(point)
            pipe.send(point)
            pipe.recv()

    def tap(storage, usage, barrier):
        before(usage, "identify", lambda: stop(LOCKED))
        before(usage, "refresh", lambda relist: relist and MOVED in passed and stop(SETTLED))
        after(storage, "new_quarantine", lambda quarantine, *_: add_stops(quarantine, stop, restored))

    take_out(without)
    isolate(environment(KUBECONFIG=kubeconfig, LOWTIDE_CONFIG=folder / "config.yaml"), folder)
    try:
        run_command(["gc", "auto-cleanup", "--max-delete-percent", "100", "-o", "json"], tap)
    except SystemExit as end:
        pipe.send({"code": end.code, "restored": restored})
