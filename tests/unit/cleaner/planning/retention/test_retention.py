import random

import pytest

from lowtide.policies import Policy
from lowtide_cleaner.model.graph import closure
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, TAG
from lowtide_cleaner.planning.plan import make_plan
from lowtide_cleaner.planning.retention import Retention
from lowtide_cleaner.planning.retention.rules import Facts
from lowtide_cleaner.planning.retention.slips import slips
from lowtide_cleaner.planning.rules import Rules
from lowtide_cleaner.storage import survey
from lowtide_cleaner.storage.labels import LabelReader
from testbed.builders import images
from testbed.builders.inventories import Store, delete_unused, too_many, usage_of

DAY = 86400 * 10**9
NOW = 1000 * DAY
KEEP, TTL = "lowtide.dev/keep", "lowtide.dev/ttl"


def policy(name="p", repositories=("**",), **rules):
    return Policy.model_validate({"name": name, "repositories": repositories, **rules})


def profile(inventory, repository):
    return delete_unused(inventory, repository) if repository.name.startswith("vi/") else None


class Shelf(Store):
    def add(self, reference, days, manifest=None, **options):
        return self.push(reference, manifest or images.image(reference, **options), NOW - days * DAY)

    def judged(self, *policies, used=(), seen=None, **facts):
        self.found, self.asked = self.inventory(), set()
        usage = usage_of(self.found, *used)
        survey.read_named_blobs(self.found, usage.digests, self.read)
        reader = LabelReader(self.found, self.read, {KEEP, TTL, "team"})

        def labels(digest):
            self.asked.add(digest)
            return reader.of(digest)

        self.retention = Retention(policies, profile, Facts(usage, labels, seen or {}, NOW, NOW - 1, **facts))
        return make_plan(self.found, usage, Rules(self.retention.judge, NOW - 1), self._stat)

    def to_delete(self, *policies, **facts):
        return {image.tag or image.digest for image in self.judged(*policies, **facts).candidates}


@pytest.fixture
def shelf():
    return Shelf()


@pytest.mark.parametrize(
    ("policies", "to_delete"),
    [
        ([], ""),
        ([policy()], ""),
        ([policy(keepLast=2)], "pr-3 v1"),
        ([policy(keepLast=1, tags=["pr-*"])], "pr-2 pr-3"),
        ([policy(ttl="15d")], "pr-2 pr-3 v1"),
        ([policy(ttl="25d", keepLast=1)], "pr-3 v1"),
        ([policy(ttl="1d", keepLast=3)], "v1"),
        ([policy(ttl="1d", keepTags=["v*", "pr-1"])], "pr-2 pr-3"),
        ([policy(ttl="1d", repositories=["other"])], ""),
        ([policy(ttl="1d", suspend=True)], ""),
        ([policy(ttl="1d", expireAction="Retain")], ""),
        ([policy(ttl="1d", labels={"team": "a"})], "v1"),
        ([policy(unusedFor="1d")], ""),
        ([policy("a", ttl="1d"), policy("b", tags=["pr-*"], priority=1)], "v1"),
        ([policy("b", ttl="1d"), policy("a", tags=["pr-*"])], "v1"),
        ([policy("a", keepLast=1), policy("b", keepTags=["v*"])], "pr-2 pr-3"),
        ([policy("a", keepLast=1), policy("b", tags=["pr-3"])], "pr-2 v1"),
        ([policy("a", keepLast=1), policy("b", ttl="25d")], "pr-3 v1"),
        ([policy("a", keepLast=1), policy("b", keepTags=["pr-1"])], "pr-3 v1"),
        ([policy("a", keepLast=1), policy("b", tags=["v*"], keepLast=1)], "pr-2 pr-3"),
        ([policy("a", keepLast=1), policy("b", deleteUntagged=True)], "pr-2 pr-3 v1 untagged"),
        ([policy("a", keepLast=1), policy("b", ttl="1d", expireAction="Retain")], ""),
        ([policy("a", keepLast=1, priority=1), policy("b", keepTags=["v*"])], "pr-2 pr-3 v1"),
        ([policy(deleteUntagged=True)], "untagged"),
        ([policy(deleteUntagged=True, ttl="45d")], "untagged"),
        ([policy(deleteUntagged=True, ttl="60d")], ""),
    ],
)
def test_what_each_rule_expires(shelf, policies, to_delete):
    for number in (1, 2, 3):
        shelf.add(f"app:pr-{number}", number * 10)
    shelf.add("app:v1", 40, labels={"team": "a"})
    untagged = shelf.add("app", 50)
    assert shelf.to_delete(*policies) == set(to_delete.replace("untagged", untagged.digest).split())


def test_signatures_and_children_are_not_counted_and_follow_their_parent(shelf):
    parts = {}
    for tag, days in (("new", 10), ("old", 20)):
        index = shelf.add(f"app:{tag}", days, images.multi_arch(tag))
        shelf.add(f"app:{tag}-amd64", 2, index.children[0])
        signature = shelf.add(f"app:{images.referrer_tag(index, '.sig')}", 1)
        attached = shelf.add("app", 1, images.referrer(index.children[1]))
        parts[tag] = {each.digest for each in (index, *index.children, signature, attached)}
    plan = shelf.judged(policy(keepLast=1))
    assert {item.name for item in plan.items if item.kind == MANIFEST} == parts["old"]
    assert {image.tag for image in plan.candidates if not image.is_referrer} == {"old", "old-amd64"}


def test_images_pushed_at_one_time_stay_together_and_tags_of_one_image_count_once(shelf):
    shelf.add("app:latest", 1, shelf.add("app:c", 1))
    for tag, days in (("b1", 2), ("b2", 2), ("a", 3)):
        shelf.add(f"app:{tag}", days)
    assert shelf.to_delete(policy(keepLast=2)) == {"a"}


def test_labels_override_and_a_doubt_keeps_and_is_reported(shelf):
    shelf.add("app:keep", 20, labels={KEEP: "true"})
    shelf.add("app:annotated", 20, annotations={KEEP: "true"})
    shelf.add("app:platform", 20, images.index(images.image("a"), images.image("b", labels={KEEP: "true"})))
    shelf.add("app:longer", 20, labels={TTL: "30d"})
    shelf.add("app:shorter", 2, labels={TTL: "1d"})
    shelf.add("app:not-kept", 20, labels={KEEP: "false"})
    shelf.add("app:typo", 20, labels={TTL: "soon"})
    shelf.add("app:yes", 20, labels={KEEP: "yes"})
    shelf.data[shelf.add("app:unreadable", 20).config.digest] = PermissionError(13, "Permission denied")
    assert shelf.to_delete(policy(ttl="10d")) == {"shorter", "not-kept"}
    assert sorted(doubt.split()[0] for doubt in shelf.retention.doubts) == ["app:typo", "app:unreadable", "app:yes"]
    because = shelf.retention.judge(shelf.found, shelf.found.repositories["app"]).kept_because
    assert because("longer") == "policy p keeps it until 1972-10-07T00:00:00Z (lowtide.dev/ttl: 30d)"


def test_labels_are_read_only_for_images_that_might_go(shelf):
    old = shelf.add("app:old", 3)
    for reference in ("app:new", "app:used", "unmanaged:a", "vi/a:owned"):
        shelf.add(reference, 1 + 2 * ("used" in reference))
    shelf.judged(policy(repositories=["app"], ttl="2d"), used=["app:used", "vi/a:owned"])
    assert shelf.asked == {old.digest, images.image("app:new").digest}
    shelf.judged(policy(repositories=["app"], keepLast=3), used=["app:used", "vi/a:owned"])
    assert not shelf.asked


def test_unused_for_counts_from_the_last_sighting_or_a_later_push(shelf):
    ages = {"long": (30, 20), "lately": (30, 5), "pushed-again": (5, 20)}
    seen = {shelf.add(f"app:{tag}", pushed).digest: (1000 - days) * 86400 for tag, (pushed, days) in ages.items()}
    shelf.add("app:never-seen", 30)
    assert shelf.to_delete(policy(unusedFor="10d"), seen={"app": seen}) == {"long"}


def test_use_lingers_unless_the_policy_has_a_time_of_its_own(shelf):
    used = {shelf.add(f"app:{days}", 30).digest: (1000 - days) * 86400 for days in (2, 8)}
    back = {shelf.add("app:restored", 30).digest: 999 * 86400}
    shelf.add("app:never", 30)
    facts = {"keep_after_use": 7 * 86400, "last_used": {"app": used}, "restored": {"app": back}}
    assert shelf.to_delete(policy(ttl="1d"), **facts) == {"8", "never"}
    assert shelf.to_delete(policy(unusedFor="36h"), seen={"app": used | dict.fromkeys(back, 0)}, **facts) == {"2", "8"}


@pytest.mark.parametrize("created", ["by build", "1980-01-01T00:00:00Z", None, "yesterday"])
def test_the_newest_stay_though_a_copy_has_lost_their_push_times(shelf, created):
    for place, number in enumerate(sorted(range(1, 21), key=str)):
        shelf.add(
            f"app:b{number}", 30 - place, created=f"2026-01-{number:02}T00:00:00Z" if created == "by build" else created
        )
    first = {} if created == "by build" else {"app": {f"b{number}": number for number in range(1, 21)}}
    to_delete = shelf.to_delete(policy(keepLast=10), first_pushes=first)
    assert to_delete and to_delete <= {f"b{number}" for number in range(1, 11)}


def test_images_of_one_age_rank_by_push_and_each_artifact_type_counts_apart(shelf):
    for tag, days in ("c", 9), ("a", 8):
        shelf.add(f"app:{tag}", days, created="1980-01-01T00:00:00Z", docker=tag == "c")
    for days in 1, 2:
        shelf.add(f"app:chart-{days}", days, images.chart("app", days))
    assert shelf.to_delete(policy(keepLast=1)) == {"c", "chart-2"}


def test_a_signature_goes_under_delete_untagged_once_its_subject_is_nowhere_and_unused(shelf):
    subjects = {name: images.image(name) for name in ("gone", "elsewhere", "running", "unsure")}
    tags = {
        name: images.referrer_tag(subject, "" if name == "unsure" else ".sig") for name, subject in subjects.items()
    }
    for tag in tags.values():
        shelf.add(f"app:{tag}", 9)
    shelf.add("other:v1", 9, subjects["elsewhere"])
    used = [f"outside@{subjects['running'].digest}"]
    assert shelf.to_delete(policy(repositories=["app"], ttl="1d"), used=used) == set()
    assert shelf.to_delete(policy(repositories=["app"], deleteUntagged=True), used=used) == {tags["gone"]}
    assert shelf.to_delete(policy("a", deleteUntagged=True), policy("b", tags=["*.sig"]), used=used) == set()


@pytest.mark.parametrize(
    ("guard", "meant"),
    [
        ({"keepTags": ["v.*"]}, "'v*'"),
        ({"keepTags": ["V1*"]}, "'v1*'"),
        ({"keepTags": ["1.*"]}, "'v1.*'"),
        ({"keepTags": ["latest", "release-"]}, "'release-*'"),
        ({"tags": ["release.*"], "priority": 1}, "'release*'"),
        ({"repositories": ["registry.example.com/ci/app"], "priority": 1}, "'ci/app'"),
        ({"repositories": ["ci"]}, "'ci/**'"),
        ({"repositories": ["ci/app/**"]}, "'ci/app'"),
        ({"repositories": ["localhost/ci/*"], "keepTags": ["v.*"]}, "'v*'"),
        ({"keepTags": ["v"]}, "'v*'"),
        ({"keepTags": ["v1.x"]}, "'v1.*'"),
        ({"keepTags": ["v2.*", "stable"]}, None),
        ({"keepTags": ["*.*.*", "b2.*", "release"]}, None),
        # A kept tag takes no place of keepLast, so this would save release-1.
        ({"keepTags": ["b.*"]}, "'b*'"),
        ({"repositories": ["ci"], "priority": -1}, None),
        ({"repositories": ["prod/**"]}, None),
    ],
    ids=str,
)
def test_a_pattern_is_a_slip_if_it_matches_nothing_but_as_meant_would_keep_what_goes(shelf, guard, meant):
    for tag, days in ("v1.0", 9), ("release-1", 8), ("b2", 1):
        shelf.add(f"ci/app:{tag}", days)
    shelf.judged(policy("last", keepLast=1), policy("guard", **guard))
    facts = shelf.retention._facts
    found = dict(slips(shelf.found, shelf.retention, lambda policies: Retention(policies, profile, facts)))
    assert list(found) == ["guard"] * bool(meant)
    assert not meant or f"but {meant} does" in found["guard"]


def test_a_policy_that_decides_nothing_is_pointed_out(shelf):
    shelf.add("app:v1", 9)
    shelf.judged(policy("top", ttl="99d", priority=1), policy("low", keepTags=["v*"]), policy("far", ["other"]))
    assert {name: tally.remark.partition(": ")[2] for name, tally in shelf.retention.tallies.items()} == {
        "top": "",
        "low": "top, with a higher priority, takes all that it selects.",
        "far": "it selects no stored image.",
    }


def test_a_keep_list_that_is_outranked_is_pointed_out(shelf):
    for tag, days in ("v1", 9), ("b2", 1):
        shelf.add(f"app:{tag}", days)
    assert shelf.to_delete(policy("top", keepLast=1, priority=1), policy("low", keepTags=["v*"])) == {"v1"}
    assert "has app:v1 in keepTags, to no effect: top has a higher priority" in shelf.retention.tallies["low"].remark


def test_no_policy_expires_a_pause_image(shelf):
    for name in "k8s/pause:a", "rancher/mirrored-pause:b", "pause-arm64:c", "shop/menopause:d", "pause/web:e":
        shelf.add(name, 9)
    assert shelf.to_delete(policy("all", ttl="1d")) == {"d", "e"}


def test_in_a_profiles_repository_a_policy_or_a_label_only_holds_images_back(shelf):
    for tag, days in (("plain", 1), ("r-1", 9), ("t-young", 1), ("t-old", 9), ("t-owned", 9)):
        shelf.add(f"vi/a:{tag}", days)
    shelf.add("vi/a:keep", 9, labels={KEEP: "true"})
    policies = policy("r", tags=["r-*"], ttl="1d", expireAction="Retain"), policy("t", tags=["t-*"], ttl="5d")
    assert shelf.to_delete(*policies, used=["vi/a:t-owned"]) == {"plain", "t-old"}


def test_the_brake_counts_what_policies_might_remove_and_is_not_diluted_by_them(shelf):
    for number in range(30):
        shelf.add(f"app:v{number}", 9)
    shelf.add("app:pr-1", 9)
    assert "every managed image (1)" in str(too_many(shelf.judged(policy(tags=["pr-*"], ttl="1d")), 50))
    shelf.add("vi/a:gone", 9)
    assert "every profile-managed" in str(too_many(shelf.judged(policy(repositories=["app"], ttl="99d")), 50))


def random_policy(rng, name):
    choices = {
        "tags": [["a*"], ["b*", "a1"]],
        "labels": [{"team": "a"}, {"team": "b"}],
        "keepLast": [1, 2],
        "ttl": ["1s", "5d"],
        "unusedFor": ["1s", "5d"],
        "keepTags": [["*1"]],
        "deleteUntagged": [True],
        "expireAction": ["Retain", "Purge"],
        "priority": [-1, 1],
        "suspend": [True, False, False],
    }
    rules = {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.35}
    return policy(name, rng.choice([["**"], ["app"], ["vi/*", "lib"]]), **rules)


def test_no_set_of_policies_removes_an_image_in_use_and_their_order_does_not_matter():
    labels = [{}, {}, {"team": "a"}, {"team": "b"}, {TTL: "1s"}, {KEEP: "true"}]
    pool = [images.image(number, labels=labels[number % 6]) for number in range(12)]
    pool += [images.index(*pool[number : number + 2]) for number in range(0, 12, 3)]
    pool.append(images.index(pool[-1], pool[0]))
    removed = 0
    for seed in range(300):
        rng, shelf, seen = random.Random(seed), Shelf(), {}
        for _ in range(14):
            name, image = rng.choice(["app", "lib", "vi/a"]), rng.choice(pool)
            shelf.add(name + rng.choice(["", ":a1", ":a2", ":a3", ":b1", ":b2"]), rng.randrange(1, 10), image)
            seen.setdefault(name, {})[image.digest] = (1000 - rng.randrange(10)) * 86400
            if rng.random() < 0.3:
                shelf.add(name, 1, images.referrer(image))
        links = rng.sample(sorted(key for key in shelf.links if key[1] != LAYER), 4)
        used = [f"{name}{':' if kind == TAG else '@'}{version}" for name, kind, version in links]
        policies = [random_policy(rng, f"p{number}") for number in range(rng.randrange(1, 5))]

        plan = shelf.judged(*policies, used=used, seen=seen)

        gone = {(item.repository, item.kind, item.name) for item in plan.items}
        for link in links:
            needed = set(closure(shelf.found, shelf.links[link].target, set()))
            for digest, manifest in shelf.found.manifests.items():
                if manifest.subject in needed and (link[0], MANIFEST, digest) in shelf.links:
                    needed |= {digest, *manifest.blobs}
            places = ((link[0], MANIFEST), (link[0], LAYER), ("", BLOB))
            assert gone.isdisjoint({link, *((*place, digest) for place in places for digest in needed)}), seed
        rng.shuffle(policies)
        assert shelf.judged(*policies, used=used, seen=seen) == plan, seed
        removed += any(image.reason.startswith("policy") for image in plan.candidates)
    assert removed > 50
