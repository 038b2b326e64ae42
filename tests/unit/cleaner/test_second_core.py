"""The forked worker. It runs in a process of its own, as the test runner may have threads."""

import subprocess
import sys

import pytest

from benchmarks import stores
from testbed import images
from testbed.tools import LOWTIDE

# The run's own process waits until the worker is halfway, so that both take part.
PROGRAM = """
import os, signal, sys, time
from lowtide_cleaner.second_core import share

os.sched_getaffinity = lambda _: {0, 1}
run, lock, fate = os.getpid(), os.open(sys.argv[1], os.O_RDONLY), sys.argv[2]

def read(batch):
    if os.getpid() == run:
        while not os.listdir(sys.argv[1]):
            time.sleep(0.001)
    elif 500 in batch:
        holds_lock = os.path.exists(f"/proc/self/fd/{lock}")
        os.mkdir(f"{sys.argv[1]}/{holds_lock=}")
        if fate == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if fate == "hangs":
            time.sleep(600)
        if fate == "fails":
            raise OSError
    return [(number, os.getpid()) for number in batch]

numbers, pids = zip(*share(read, range(1000), least=2))
assert sorted(numbers) == list(range(1000))
[worker] = set(pids) - {run}
assert not os.path.exists(f"/proc/{worker}")
"""


@pytest.mark.parametrize("fate", ["lives", "killed", "hangs", "fails"])
def test_each_result_comes_once_whatever_becomes_of_the_worker(tmp_path, fate):
    done = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path, fate], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert [path.name for path in tmp_path.iterdir()] == ["holds_lock=False"]


def test_a_store_large_enough_to_share_keeps_what_is_live_or_damaged(tmp_path):
    store = stores.store_a(tmp_path, 0.11)
    damaged = [images.image(f"damaged {number}") for number in range(8)]
    for number, image in enumerate(damaged):
        images.write(tmp_path, f"cvi/damaged-{number}:v1", image)
        path = (
            images.blob_path(tmp_path, image)
            if number % 2
            else images.tag_link(tmp_path, f"cvi/damaged-{number}", "v1")
        )
        path.write_text("")
    command = [LOWTIDE, "gc", "run", "--root", tmp_path, "--offline", "--delete-untagged", "--min-age", "0s", "--yes"]
    assert subprocess.run(command, capture_output=True, timeout=60).returncode == 4
    assert stores.stored_blobs(tmp_path) == store.live_blobs.union(*(image.closure for image in damaged))
