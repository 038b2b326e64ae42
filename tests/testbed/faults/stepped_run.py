"""The real `gc auto-cleanup`, forked, and stopped at each point where a race can differ.

The stops are added from outside, around the storage interface and the last list of the cluster.
"""

import json
import multiprocessing
import os
from collections import Counter
from itertools import pairwise

from lowtide_cleaner.cli import main
from lowtide_cleaner.cluster.usage import ClusterView
from lowtide_cleaner.gc import sweep
from lowtide_cleaner.model.layout import REMOVAL_ORDER
from lowtide_cleaner.storage import opening

LOCKED, PLANNED, SETTLED, LOOKED = "locked", "planned", "settled", "looked"
MOVES = tuple(f"{kind}s moved" for kind in REMOVAL_ORDER)
MOVED = MOVES[-1]
# In their order. The last look at the cluster and the store begins after SETTLED, and the commit follows LOOKED.
POINTS = (LOCKED, PLANNED, *MOVES, SETTLED, LOOKED)
# On S3, PLANNED lies between the copy and the delete, and manifest links go between two looks.
LINKS_JUDGED, LINKS_DELETED = "manifest links judged", "manifest links deleted"
S3_POINTS = (*POINTS[:-1], LINKS_JUDGED, LINKS_DELETED, LOOKED)
RESTORE, LAST_CHECK = "restore", "last check"

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        "pytest",
        "kubernetes",
        "lowtide_cleaner.cli.gc",
        "lowtide_cleaner.cli.wiring",
        "lowtide_cleaner.storage.opening",
        "lowtide_cleaner.storage.s3",
    ]
)


class Stopping:
    """A storage that calls `stop(point)`. Its quarantines count in `restored` what they put back, by kind."""

    def __init__(self, storage, stop):
        self._inner, self._stop, self.restored = storage, stop, Counter()

    def __getattr__(self, name):
        return getattr(self._inner, name)

    def quarantine(self, folder):
        stopping = _StoppingQuarantine if self._inner.renames else _StoppingCopies
        return stopping(self._inner.quarantine(folder), self._stop, self.restored)

    def now(self):
        now = self._inner.now()
        self._stop(LOCKED)
        return now


class _StoppingQuarantine:
    def __init__(self, quarantine, stop, restored):
        self._inner, self._stop, self._restored = quarantine, stop, restored

    def __getattr__(self, name):
        return getattr(self._inner, name)

    def move_in(self, items, guard, advance):
        assert all(REMOVAL_ORDER.index(a.kind) <= REMOVAL_ORDER.index(b.kind) for a, b in pairwise(items.values()))
        moved, damage = set(), []
        self._stop(PLANNED)
        for kind, point in zip(REMOVAL_ORDER, MOVES, strict=True):
            done, failed = self._inner.move_in({n: i for n, i in items.items() if i.kind == kind}, guard, advance)
            moved, damage = moved | done, damage + failed
            self._stop(point)
        return moved, damage

    def move_out(self, items, guard):
        self._restored.update(item.kind for item in items.values())
        return self._inner.move_out(items, guard)

    def sync(self):
        self._stop(LOOKED)
        return self._inner.sync()


class _StoppingCopies(_StoppingQuarantine):
    def move_in(self, items, guard, advance):
        # It reports its progress once for each kind that it deletes. Uploads wait for the purge.
        stops = iter([MOVES[:1], MOVES[1:2], MOVES[2:4], MOVES[4:]])
        self._stop(PLANNED)
        return self._inner.move_in(items, guard, lambda _: list(map(self._stop, next(stops))))

    def finish_move(self, items, guard):
        self._stop(LINKS_JUDGED)
        staying = self._inner.finish_move(items, guard)
        self._stop(LINKS_DELETED)
        return staying


def take_out(steps, patch=setattr):
    """Cripples the engine, to show that a test notices."""
    if RESTORE in steps:
        patch(sweep.Sweep, "_restore", lambda self: None)
    if LAST_CHECK in steps:
        patch(sweep, "check_before_purge", lambda *_: [])


def run_stepped(folder, config, kubeconfig, at, without=()):
    """Calls `at(point)` while the run waits there. Returns its JSON result, with `code`, `log` and `restored`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.yaml").write_text(json.dumps(config))
    ours, theirs = _forks.Pipe()
    child = _forks.Process(target=_clean, args=(folder, str(kubeconfig), theirs, without), daemon=True)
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
    from testbed.servers.processes import environment

    variables = environment(KUBECONFIG=kubeconfig, LOWTIDE_CONFIG=folder / "config.yaml")
    os.environ.clear()
    os.environ.update(variables)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    passed, opened, open_storage, refresh = set(), [], opening.open_storage, ClusterView.refresh_usage

    def stop(point):
        if point not in passed:
            passed.add(point)
            pipe.send(point)
            pipe.recv()

    def open_stopping(*args):
        opened.append(Stopping(open_storage(*args), stop))
        return opened[-1]

    def refresh_after_stop(self, thorough):
        if thorough and MOVED in passed:
            stop(SETTLED)
        refresh(self, thorough)

    opening.open_storage, ClusterView.refresh_usage = open_stopping, refresh_after_stop
    take_out(without)
    try:
        main(["gc", "auto-cleanup", "--max-delete-percent", "100", "-o", "json"])
    except SystemExit as end:
        pipe.send({"code": end.code, "restored": opened[0].restored})
