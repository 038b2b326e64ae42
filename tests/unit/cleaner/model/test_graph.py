from lowtide_cleaner.model import graph
from testbed.builders import images
from testbed.builders.previews import store_of

APP = images.multi_arch("app")
ATTACHED, SIGNATURE = images.referrer(APP), images.image("signature")
SIGNED = images.referrer_tag(APP, ".sig")


def test_referrers_are_found_by_field_and_by_tag_and_follow_their_subject():
    pushed = {"app:v1": APP, "app": ATTACHED, f"app:{SIGNED}": SIGNATURE, "app:v2": images.image("other")}
    inventory = store_of(pushed).inventory()
    app = inventory.repositories["app"]
    assert graph.referrers_in(inventory, app) == {APP.digest: [("", ATTACHED.digest), (SIGNED, SIGNATURE.digest)]}
    followers = {each.digest for each in (APP, *APP.children, ATTACHED, SIGNATURE)}
    assert graph.with_followers(inventory, app, {APP.digest}) == followers
    assert set(graph.closure(inventory, APP.digest, set())) == APP.closure.keys()
    assert graph.follows_subject(app, SIGNED)


def test_a_tag_that_spells_its_own_digest_or_a_foreign_one_follows_nothing():
    own = images.referrer_tag(APP)
    inventory = store_of({f"app:{own}": APP, f"signatures:{SIGNED}": SIGNATURE}).inventory()
    assert graph.subject_of(inventory, own, APP.digest) == ""
    assert graph.subject_of(inventory, SIGNED, SIGNATURE.digest) == APP.digest
    assert not any(graph.follows_subject(each, tag) for each in inventory.repositories.values() for tag in each.tags)
