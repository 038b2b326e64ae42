import pytest

from lowtide.profiles import Profile, load_profiles
from lowtide_cleaner.planning import brake
from lowtide_cleaner.planning.ownership import Ownership, missing_owners
from lowtide_cleaner.planning.plan import Candidate, Plan
from lowtide_cleaner.planning.usage import Owner, Usage
from testbed.builders.images import image, layer
from testbed.builders.inventories import YOUNG, Store, too_many


def plan_of(going, managed, referrers=0):
    candidate = Candidate("app", "v1", "", "unused")
    candidates = [candidate] * going + [candidate._replace(is_referrer=True)] * referrers
    return Plan(candidates=candidates, owned={"app": managed})


@pytest.mark.parametrize(
    ("going", "managed", "percent"), [(0, 0, 50), (0, 5, 0), (10, 11, 50), (11, 22, 50), (1, 1, 100), (99, 99, 100)]
)
def test_a_modest_or_permitted_plan_passes(going, managed, percent):
    assert too_many(plan_of(going, managed), percent) is None


@pytest.mark.parametrize(("going", "managed", "percent"), [(1, 1, 50), (5, 5, 99), (11, 21, 50), (11, 1000, 1)])
def test_all_images_or_too_large_a_share_are_refused(going, managed, percent):
    refusal = too_many(plan_of(going, managed), percent)
    assert (refusal.reason, refusal.exit_code) == ("TooManyDeletions", 3)
    assert "--max-delete-percent 100" in str(refusal)


def test_each_kind_counts_alone_and_staging_copies_and_pruned_kits_do_not_count():
    names = {kind: [f"{kind}/{number}" for number in range(count)] for kind, count in (("cvi", 20), ("vd/a", 14))}
    candidates = [Candidate(name, "uid", "", "") for name in names["vd/a"]]
    plan, usage = Plan(candidates=candidates, owned=dict.fromkeys(names["cvi"] + names["vd/a"], 1)), Usage()

    def refusal(excused=()):
        return brake.too_many(plan, 50, Ownership(load_profiles(["deckhouse"]), usage), excused)

    assert "14 of 14 VirtualDisk images" in str(refusal())
    assert refusal(excused=names["vd/a"]) is None
    usage.owners = {name: Owner("VirtualDisk", "a", name) for name in names["vd/a"]}
    assert refusal() is None


def test_referrers_do_not_count():
    assert too_many(plan_of(1, 2, referrers=50), 50) is None


def test_unmanaged_images_do_not_dilute_the_share():
    store = Store()
    store.push("app:v1", image("managed"))
    store.push("other/app:v1", image("unmanaged"))
    assert "every managed image (1)" in str(too_many(store.plan(), 50))


def test_old_blobs_without_any_repository_are_refused():
    store = Store()

    def refusal():
        return brake.no_repositories(store.inventory(), store.plan())

    store.upload(layer("first push under way"), at=YOUNG)
    assert refusal() is None
    store.upload(layer("old"))
    assert refusal().reason == "NoRepositories"
    store.push("app:v1", image("a"))
    assert refusal() is None


@pytest.mark.parametrize(
    ("profile", "absent", "repository", "refused"),
    [
        ("deckhouse", "VirtualDisk", "vd/team/disk", True),
        ("deckhouse", "VirtualDisk", "cvi/image", False),
        ("deckhouse", "VirtualDisk", "ci/app", False),
        ("deckhouse", "ClusterVirtualImage", "vi/from-a-snapshot", True),
        ("camel-k", "IntegrationKit", "camel-k-kit-implies-no-owner", True),
        ("camel-k", "Build", "org/camel-k-kit-a", True),
        ("camel-k", "Build", "ci/app", False),
    ],
)
def test_images_whose_owners_kind_is_not_served(profile, absent, repository, refused):
    profiles = load_profiles([profile])
    served = {str(kind.resource) for kind in profiles[0].kinds if kind.kind != absent}
    assert bool(missing_owners(profiles, served, [repository])) == refused


@pytest.mark.parametrize(
    ("owns", "refused"),
    [
        (None, True),
        ({"repository": "releases/{name}", "keepsRepository": "true", "repositoryOfImage": "object.spec.image"}, True),
        ({"repository": "releases/{name}", "keepsRepository": "true"}, False),
    ],
)
def test_a_second_kind_that_may_keep_the_image_is_needed_too(owns, refused):
    kinds = [
        {"kind": "App", "plural": "apps", "owns": {"repository": "apps/{name}", "keepsRepository": "true"}},
        {"kind": "Release", "plural": "releases", "owns": owns},
    ]
    document = {"name": "a", "repositories": ["*/*"], "kinds": [{"apiVersion": "a.example/v1"} | k for k in kinds]}
    assert bool(missing_owners([Profile.model_validate(document)], {"apps.a.example"}, ["apps/web"])) == refused
