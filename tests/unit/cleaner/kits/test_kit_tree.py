import random

import pytest

from lowtide_cleaner.kits.tree import Kit, Tree, image_of


def image(name):
    return name and image_of(f"registry:5000/org/camel-k-{name}@sha256:{name}")


def kit(name, base=None, *, same_as=None, removable=True, created=0):
    return Kit("ns", name, name, "1", created, removable, image(same_as or name), image(base))


def tree(*kits, used=()):
    return Tree(kits, {each: "used" for each in kits if each.name in used}, cutoff=10)


def going(*kits, used=()):
    return [each.name for each in tree(*kits, used=used).to_delete()]


def test_ancestors_of_a_used_kit_stay_and_children_go_first():
    kits = kit("root"), kit("mid", "root"), kit("used", "mid"), kit("old", "root"), kit("older", "old")
    assert going(*kits, used=["used"]) == ["older", "old"]


@pytest.mark.parametrize("keeper", [{"removable": False}, {"created": 11}])
def test_a_users_own_or_young_kit_stays_with_its_ancestors(keeper):
    assert going(kit("root"), kit("child", "root", **keeper), kit("other")) == ["other"]


def test_each_kit_with_the_base_image_is_a_parent():
    assert going(kit("a"), kit("twin", same_as="a"), kit("child", "a"), used=["child"]) == []


def test_an_image_that_a_kept_kit_shares_is_not_left_behind():
    found = tree(kit("a"), kit("twin", same_as="a"), kit("b"), used=["a"])
    assert len(found.to_delete()) == 2
    assert found.images_of(found.to_delete()) == [image("b")]


def test_a_cycle_stays_or_goes_whole():
    kits = kit("a", "b"), kit("b", "a"), kit("own", "own"), kit("leaf", "a")
    assert sorted(going(*kits)) == ["a", "b", "leaf", "own"]
    assert going(*kits, used=["leaf"]) == ["own"]


@pytest.mark.parametrize(
    ("base", "same"),
    [
        ("other.example/mirror/x@sha256:a", True),
        ("10.0.0.1/org/camel-k-a:123", True),
        ("org/camel-k-a", True),
        ("registry:5000/org/camel-k-a@sha256:b", False),
        ("registry:5000/org/camel-k-ab:123", False),
    ],
)
def test_a_base_is_found_under_any_host_and_by_tag(base, same):
    child = Kit("elsewhere", "child", "child", "1", 0, True, None, image_of(base))
    assert going(kit("a"), child, used=["child"]) == ([] if same else ["a"])


def test_a_long_chain_needs_no_recursion():
    chain = tree(*(kit(f"k{n}", f"k{n - 1}") for n in range(3000)))
    assert [each.name for each in chain.to_delete()] == [f"k{n}" for n in reversed(range(3000))]
    assert max(depth for _, depth in chain.walk()) == 2999


@pytest.mark.parametrize("seed", range(100))
def test_exactly_what_no_used_kit_descends_from_goes(seed):
    rng, names = random.Random(seed), [f"k{n}" for n in range(12)]
    kits = [kit(name, rng.choice([None, *names]), same_as=rng.choice([name] * 40 + names)) for name in names]
    used = rng.sample(names, rng.randrange(4))
    needed = {each for each in kits if each.name in used}
    for _ in kits:
        needed |= {parent for parent in kits for child in needed if child.base == parent.image}

    found = tree(*kits, used=used)

    assert sorted(found.to_delete(), key=str) == sorted(set(kits) - needed, key=str)
    assert sorted((each for each, _ in found.walk()), key=str) == found.kits
    assert going(*reversed(kits), used=used) == going(*kits, used=used)
