import pytest

from lowtide.profiles import load_profiles

CAMEL_K, PRUNE = load_profiles(["camel-k", "camel-k-prune"])


@pytest.mark.parametrize("phase", [None, "Initialization", "Scheduling", "Pending", "Running", "Failed"])
def test_an_unfinished_build_holds_up_both_a_run_and_pruning(phase):
    assert verdicts(phase) == (True, True)


@pytest.mark.parametrize("phase", ["Succeeded", "Error", "Interrupted"])
def test_a_finished_build_holds_up_nothing(phase):
    assert verdicts(phase) == (False, False)


def test_a_bare_kit_is_neither_removable_nor_settled():
    bare = {"metadata": {"name": "a"}}
    assert (PRUNE.kits.kit.removable(bare), PRUNE.kits.kit.settled(bare)) == (False, False)


def test_pruning_is_never_chosen_by_installed_crds():
    assert (CAMEL_K.kits, PRUNE.kinds) == (None, ())


def verdicts(phase):
    build = {"metadata": {"name": "a"}, "status": {"phase": phase}}
    (kind,) = (kind for kind in CAMEL_K.kinds if kind.kind == "Build")
    return kind.provisioning(build), PRUNE.kits.builds[0].active(build)
