import itertools
import threading
from types import SimpleNamespace

import pytest

from lowtide_cleaner.runtime import parallel


@pytest.mark.parametrize("waits", [False, True])
def test_only_work_that_waits_goes_to_threads_and_all_of_it_is_done(monkeypatch, waits):
    clock = SimpleNamespace(
        monotonic=itertools.count(0, 10 if waits else 1).__next__, thread_time=itertools.count().__next__
    )
    monkeypatch.setattr(parallel, "time", clock)
    done = list(parallel.in_parallel_if_slow(lambda number: (number, threading.current_thread()), range(2000)))
    assert [number for number, _ in done] == list(range(2000))
    assert (done[-1][1] is not threading.current_thread()) == waits
