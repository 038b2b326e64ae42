"""Races inside one request of the real registry. These need a filesystem."""

import fcntl
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.builders import images
from testbed.faults.racing import WHOLE, Judge, push, tiny_image, tiny_layer
from testbed.faults.stepped_run import LAST_CHECK, PLANNED, RESTORE, SETTLED
from testbed.servers.processes import wait_for

OLD = tiny_image("old", tiny_layer("old"))


class Hold:
    """A file lease: the kernel makes whoever opens the file for writing wait until it is released."""

    def __init__(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        self._descriptor = os.open(path, os.O_RDONLY | os.O_CREAT)
        # The usual signal, SIGIO, would end this process.
        fcntl.fcntl(self._descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)

    def has_caught(self):
        return fcntl.fcntl(self._descriptor, fcntl.F_GETLEASE) == fcntl.F_UNLCK

    def release(self):
        os.close(self._descriptor)


@pytest.mark.parametrize("without", [(), (RESTORE, LAST_CHECK)], ids=["whole", "no restore"])
def test_a_put_that_was_verified_before_the_move_and_lands_after_it(arena, without):
    """Each PUT is held at its manifest link or its tag. Where that is condemned, it writes into the quarantine."""
    registry, arena.without, cases, held = arena.registry, without, {}, []
    for number, (manifest, tag) in enumerate([(OLD, "v1"), (images.index(OLD), "v1"), (images.index(OLD), "v2")]):
        first, second = f"cvi/link{number}", f"cvi/tag{number}"
        cases[f"{first}:{tag}", manifest] = images.revision_link(registry.root, first, manifest)
        cases[f"{second}:{tag}", manifest] = images.tag_link(registry.root, second, tag)
        for home in (first, second):
            push(registry, f"{home}:v1", OLD)
    images.age(registry.root, 60)

    def at(point):
        if point == PLANNED:
            for case, path in cases.items():
                held.append((hold := Hold(path), pool.submit(images.put_manifest, registry, *case)))
                wait_for(hold.has_caught, "the registry to open the link")
        elif point == SETTLED:
            assert not any(images.blob_path(registry.root, blob).exists() for blob in OLD.blobs)
            for hold, put in held:
                assert not put.done()
                hold.release()
                put.result()

    with ThreadPoolExecutor(len(cases)) as pool:
        assert arena.clean(at)["code"] == 0

    assert len(held) == len(cases)
    assert {Judge(registry).state(*case) == WHOLE for case in cases} == {not without}
