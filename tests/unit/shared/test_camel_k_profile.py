import pytest

from lowtide.profiles import load_profiles

CAMEL_K, PRUNE = load_profiles(["camel-k", "camel-k-prune"])


@pytest.mark.parametrize("phase", ["", "Initialization", "Scheduling", "Pending", "Running", "Failed"])
def test_an_unfinished_build_holds_up_both_a_run_and_pruning(phase):
    assert verdicts(phase) == (True, True)


@pytest.mark.parametrize("phase", ["Succeeded", "Error", "Interrupted"])
def test_a_finished_build_holds_up_nothing(phase):
    assert verdicts(phase) == (False, False)


def test_a_bare_kit_is_neither_removable_nor_settled():
    bare = {"metadata": {"name": "a"}}
    assert (PRUNE.kits.kit.removable(bare), PRUNE.kits.kit.settled(bare)) == (False, False)


@pytest.mark.parametrize("image", ["10.0.0.1:5000/org/k@sha256:1", "registry/org/k:7", "org/k:7@sha256:1", "org/k"])
def test_a_kit_owns_its_images_repository_under_any_organization(image):
    kit = {"metadata": {"name": "a", "namespace": "apps"}, "status": {"image": image}}
    assert {"apps/camel-k-a", "org/k"} <= set(CAMEL_K.kinds[0].owns.repositories_of(kit))


def test_pruning_is_never_chosen_by_installed_crds():
    assert (CAMEL_K.kits, PRUNE.kinds) == (None, ())


def verdicts(phase):
    build = {"metadata": {"name": "a"}, "status": {"phase": phase}}
    (kind,) = (kind for kind in CAMEL_K.kinds if kind.kind == "Build")
    return kind.provisioning(build), PRUNE.kits.builds[0].active(build)
