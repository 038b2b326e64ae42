"""The order in which a run calls its ports, and what a failure at each leaves."""

import pytest

from lowtide.errors import Reason, Refused
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.gc.run import Run
from lowtide_cleaner.gc.standalone import FixedRules
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images
from testbed.builders.inventories import delete_unused
from testbed.faults.ports import before
from testbed.stand_ins import ports

KEPT, GARBAGE = images.image("kept"), images.image("garbage")
UNTIL_THE_COMMIT = "identify check_alone preflight read rules approve prune window reapprove check_alone"


@pytest.fixture
def root(tmp_path):
    for reference, manifest in {"other/app:v1": KEPT, "web:v1": GARBAGE}.items():
        images.write(tmp_path, reference, manifest)
    images.age(tmp_path, 7200)
    return tmp_path


def run(root, on_call):
    usage, rules, barrier = ports.Pods(), FixedRules(delete_unused), ports.Writers(running=True)
    for port in usage, rules, barrier:
        for name in {*UNTIL_THE_COMMIT.split(), "finish"}.intersection(dir(port)):
            before(port, name, lambda *_, name=name, **__: on_call(name))
    Run(FilesystemStorage(root), usage, rules, barrier, Options(settle=0), Outcome()).execute()


def test_the_ports_are_called_in_the_documented_order(root):
    run(root, (calls := []).append)
    assert calls == [*UNTIL_THE_COMMIT.split(), "finish"]
    assert images.stored_blobs(root) == KEPT.closure


@pytest.mark.parametrize("place", range(len(UNTIL_THE_COMMIT.split())))
def test_a_refusal_by_any_port_before_the_commit_leaves_the_store_as_it_was(root, place):
    stored, calls = images.snapshot(root / "docker"), []

    def refuse(name):
        if len(calls) == place:
            raise Refused(Reason.OTHER_COLLECTOR, name)
        calls.append(name)

    with pytest.raises(Refused):
        run(root, refuse)
    assert images.snapshot(root / "docker") == stored
    assert not list(root.glob("lowtide/runs/*"))
