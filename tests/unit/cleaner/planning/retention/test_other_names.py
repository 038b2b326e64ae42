"""Images that are known under more than the one name that expires."""

import pytest

from lowtide.policies import Policy
from lowtide_cleaner.planning import rescue
from lowtide_cleaner.planning.plan import make_plan
from lowtide_cleaner.planning.retention import Retention
from lowtide_cleaner.planning.retention.rules import Facts
from lowtide_cleaner.planning.rules import Rules
from lowtide_cleaner.storage import survey
from lowtide_cleaner.storage.labels import LabelReader
from testbed.builders import images
from testbed.builders.inventories import Store, delete_unused, too_many, usage_of

DAY = 86400 * 10**9
NOW = 1000 * DAY
KEEP = "lowtide.dev/keep"


def planned(store, rules, *used):
    def profile(inventory, repository):
        return delete_unused(inventory, repository) if repository.name == "owned" else None

    found = store.inventory()
    usage = usage_of(found, *used)
    survey.read_named_blobs(found, usage.digests, store.read)
    policies = [Policy.model_validate({"name": "p", "repositories": ["**"], **rules})] if rules else []
    retention = Retention(policies, profile, Facts(usage, LabelReader(found, store.read, {KEEP}).of, {}, NOW, NOW - 1))
    return found, retention, make_plan(found, usage, Rules(retention.judge, NOW - 1), store._stat)


@pytest.mark.parametrize(
    ("repository", "labels", "rules"),
    [
        ("owned", {KEEP: "true"}, {}),
        ("owned", {}, {"ttl": "1d", "expireAction": "Retain"}),
        ("owned", {}, {"ttl": "30d"}),
        ("app", {}, {"ttl": "1d", "keepTags": ["sha256-*"]}),
        ("app", {}, {"ttl": "1d", "tags": ["v*"]}),
    ],
)
def test_a_tag_that_spells_its_own_digest_is_protected_like_any_other(repository, labels, rules):
    store, image = Store(), images.image("app", labels=labels)
    tag = images.referrer_tag(image, ".imgpkg")
    for each in [tag] if repository == "owned" else [tag, "v1"]:
        store.push(f"{repository}:{each}", image, NOW - 9 * DAY)
    assert {item.name for item in planned(store, rules)[2].items} <= {"v1"}


@pytest.mark.parametrize(("repository", "rules"), [("owned", {}), ("app", {"ttl": "1d"})])
def test_a_tag_that_spells_its_own_digest_expires_and_counts_for_the_brake(repository, rules):
    store, image = Store(), images.image("app")
    store.push(f"{repository}:{images.referrer_tag(image)}", image, NOW - 9 * DAY)
    assert "every managed image (1)" in str(too_many(planned(store, rules)[2], 50))


@pytest.mark.parametrize("how", ["tag", "digest", "platform"])
@pytest.mark.parametrize("tagged", [True, False])
def test_what_comes_into_use_during_a_run_stays_as_if_it_had_been_in_use_before(how, tagged):
    store, index = Store(), images.multi_arch("app")
    store.push("app:other", images.image("other"), NOW - 9 * DAY)
    for reference in ["app:v1", "app:stable"] if tagged else ["app"]:
        store.push(reference, index, NOW - 9 * DAY)
    store.push("app:v1-arm", index.children[1], NOW - 9 * DAY)
    store.push(f"app:{images.referrer_tag(index, '.sig')}", images.image("signature"), NOW - 9 * DAY)
    used = {"tag": "app:stable", "digest": f"app@{index.digest}", "platform": f"app@{index.children[0].digest}"}[how]
    rules = {"ttl": "1d", "deleteUntagged": True}
    found, retention, plan = planned(store, rules)

    usage, items = usage_of(found, used), dict(enumerate(plan.items))
    needed = rescue.needed_after_all(found, retention.widen(found, usage), items, set(items))

    assert [item for number, item in items.items() if number not in needed] == planned(store, rules, used)[2].items
