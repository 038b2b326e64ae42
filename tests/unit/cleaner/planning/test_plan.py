import errno

import pytest

from lowtide_cleaner.model import layout
from lowtide_cleaner.model.inventory import Link, Stat
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, REMOVAL_ORDER, TAG, UPLOAD
from lowtide_cleaner.model.manifests import MAX_INDEX_DEPTH
from lowtide_cleaner.planning.rules import SUBJECT_GOES, UNTAGGED, delete_untagged, manage_nothing
from testbed.builders.images import image, index, layer, multi_arch, referrer, referrer_tag
from testbed.builders.inventories import CUTOFF, OLD, YOUNG, Store, names


@pytest.fixture
def store():
    return Store()


def going(plan):
    return {candidate.name: candidate.reason for candidate in plan.candidates}


def nested(depth):
    manifest = image("innermost")
    for _ in range(depth):
        manifest = index(manifest)
    return manifest


def test_an_unused_image_goes_whole_and_tags_first(store):
    store.push("app:kept", image("kept"))
    gone = store.push("app:gone", image("gone", 2))
    plan = store.plan("app:kept")
    assert going(plan) == {"app:gone": "unused"}
    assert names(plan.items) == set(gone.closure)
    assert names(plan.items, LAYER) == {blob.digest for blob in gone.blobs}
    assert list(dict.fromkeys(item.kind for item in plan.items)) == [k for k in REMOVAL_ORDER if k != UPLOAD]
    assert (len(plan.candidates), sum(plan.owned.values()), plan.emptied) == (1, 2, [])


@pytest.mark.parametrize("depth", [1, 3, MAX_INDEX_DEPTH])
def test_an_index_stays_or_goes_with_its_children_at_any_depth(store, depth):
    top = store.push("app:v1", nested(depth))
    assert store.plan("app:v1").items == []
    plan = store.plan()
    assert (list(going(plan)), names(plan.items), plan.emptied) == (["app:v1"], set(top.closure), ["app"])


def test_an_index_that_is_nested_too_deep_is_damage(store):
    store.push("app:v1", nested(MAX_INDEX_DEPTH + 1))
    plan = store.plan()
    assert plan.items == []
    assert ["nested deeper" in damage.problem for damage in plan.damage] == [True]


def test_a_used_child_outlives_its_index(store):
    top = store.push("app:v1", multi_arch("a"))
    used = top.children[0]
    assert names(store.plan(f"app@{used.digest}").items) == top.closure.keys() - used.closure.keys()


def test_a_sparse_index_is_no_damage(store):
    top = store.push("app:v1", multi_arch("a"))
    absent = top.children[0].digest
    del store.data[absent], store.links["app", MANIFEST, absent]
    plan = store.plan("app:v1")
    assert plan.damage == []
    assert names(plan.items).isdisjoint(top.children[1].closure)


def test_a_digest_keeps_its_manifest_in_every_repository_but_no_tag(store):
    shared = store.push("a:v1", image("shared"))
    store.push("b", shared)
    assert [item[:3] for item in store.plan(f"elsewhere@{shared.digest}").items] == [(TAG, "a", "v1")]


def test_links_are_kept_by_repository_and_data_globally(store):
    store.push("a:v1", store.push("b:v1", image("shared")))
    plan = store.plan("a:v1")
    assert {item.repository for item in plan.items} == {"b"}
    assert (plan.bytes, plan.emptied) == (0, ["b"])


def test_a_manifest_that_is_linked_only_as_a_layer_keeps_what_it_needs(store):
    served = store.push("app", image("a"))
    store.links["app", LAYER, served.digest] = store.links.pop(("app", MANIFEST, served.digest))
    assert store.plan(f"app@{served.digest}").items == []


def test_naming_a_layer_by_its_digest_is_no_damage(store):
    blob = store.upload(layer("a"), "app")
    plan = store.plan(f"app@{blob.digest}")
    assert (plan.items, plan.damage) == ([], [])


def test_a_layer_that_was_pushed_by_sha512_keeps_its_data(store):
    blob, alias = store.upload(layer("a"), "app"), "sha512:" + "a" * 128
    store.links["app", LAYER, alias] = Link(blob.digest, OLD)
    assert store.plan(f"app@{alias}").items == []


def test_shared_layers_count_once_and_only_if_they_are_freed(store):
    kept_base, lost_base = layer("kept"), layer("lost", 5000)
    store.push("app:kept", image("kept", base=[kept_base]))
    one = store.push("app:one", image("one", base=[kept_base, lost_base]))
    two = store.push("web:two", image("two", base=[lost_base]))
    plan = store.plan("app:kept")
    sizes = [sum(one.closure.values()) - kept_base.size, sum(two.closure.values()) - lost_base.size]
    assert [candidate.bytes for candidate in plan.candidates] == sizes
    assert plan.bytes == sum(sizes)


def attach(store, repository, subject, how):
    if how == "subject":
        return store.push(repository, referrer(subject))
    if how == "fallback":
        return store.push(f"{repository}:{referrer_tag(subject)}", index(referrer(subject)))
    return store.push(f"{repository}:{referrer_tag(subject, '.sig')}", image(f"signature of {subject.digest}"))


@pytest.mark.parametrize("how", ["subject", "fallback", "cosign"])
class TestReferrers:
    def test_they_stay_with_their_subject_at_any_depth(self, store, how):
        top = store.push("app:v1", multi_arch("a"))
        attach(store, "app", attach(store, "app", top.children[0], how), how)
        assert store.plan("app:v1").items == []

    def test_they_go_with_an_untagged_subject_and_are_no_images(self, store, how):
        subject = store.push("app", image("a"))
        attach(store, "app", subject, how)
        plan = store.plan(judge=delete_untagged)
        assert list(going(plan).values()) == [UNTAGGED, SUBJECT_GOES]
        assert (names(plan.items), sum(plan.owned.values())) == (set(store.data), 1)
        assert sum(not image.is_referrer for image in plan.candidates) == 1

    @pytest.mark.parametrize("step", [1, -1])
    def test_they_stay_in_a_repository_of_their_own(self, store, how, step):
        attach(store, "signatures", store.push("app:v1", image("a")), how)
        store.links = dict(list(store.links.items())[::step])
        assert store.plan("app:v1").items == []

    def test_they_stay_if_their_subject_may_be_in_a_repository_that_cannot_be_listed(self, store, how):
        attach(store, "signatures", image("out of sight"), how)
        inventory = store.inventory()
        inventory.listing_incomplete = True
        assert store.plan(inventory=inventory).items == []


def test_a_signature_tag_of_an_image_kept_elsewhere_is_not_untagged(store):
    attach(store, "signatures", image("in another registry"), "cosign")
    assert store.plan(judge=delete_untagged).items == []


@pytest.mark.parametrize("at", [CUTOFF, YOUNG])
@pytest.mark.parametrize("kind", [TAG, MANIFEST])
def test_a_young_link_keeps_an_old_image(store, kind, at):
    old = store.push("app:v1", multi_arch("a"))
    store.links["app", kind, "v1" if kind == TAG else old.digest] = Link(old.digest, at)
    assert [item.kind for item in store.plan().items] == ([] if kind == TAG else [TAG])


def test_young_layers_and_blobs_stay_without_a_manifest(store):
    store.upload(store.upload(layer("mounted just now")), "app", YOUNG)
    store.upload(layer("not linked yet"), at=YOUNG)
    assert store.plan().items == []


def test_only_old_uploads_go(store):
    inventory = store.inventory()
    inventory.repository("app").edit_anomalies().uploads.update(old=Stat(7, OLD), young=Stat(9, YOUNG))
    plan = store.plan(inventory=inventory)
    assert (names(plan.items, UPLOAD), plan.bytes, plan.emptied) == ({"old"}, 7, [])


def test_outside_the_scope_only_leftovers_go(store):
    store.push("app:v1", image("tagged"))
    store.push("app", image("untagged"))
    stale, orphan = store.upload(layer("stale"), "app"), store.upload(layer("orphan"))
    del store.data[(lost := store.push("app", index()).digest)]
    plan = store.plan(judge=manage_nothing)
    assert {(item.kind, item.name) for item in plan.items} == {
        (MANIFEST, lost),
        (LAYER, stale.digest),
        (BLOB, stale.digest),
        (BLOB, orphan.digest),
    }
    assert (plan.candidates, plan.damage, plan.leftover_bytes[BLOB]) == ([], [], stale.size + orphan.size)


@pytest.mark.parametrize("data", [b"", b"{}", OSError(errno.EIO, "Input/output error")], ids=str)
def test_an_unreadable_manifest_keeps_its_repository_and_the_rest_is_cleaned(store, data):
    damaged = store.push("app:v1", image("damaged"))
    store.push("app", image("perhaps its child"))
    gone = store.push("web:v1", image("gone"))
    store.data[damaged.digest] = data
    plan = store.plan()
    assert [damage.path for damage in plan.damage] == [layout.blob_file(damaged.digest)]
    assert {item.repository for item in plan.items} == {"web", ""}
    assert names(plan.items) == set(gone.closure)


def test_a_manifest_that_is_surely_gone_is_damage_and_keeps_only_the_layers_that_may_be_its_own(store):
    lost, gone = store.push("app:v1", image("lost")), store.push("app:v2", image("gone"))
    del store.data[lost.digest]
    plan = store.plan("app:v1")
    assert [damage.path for damage in plan.damage] == [layout.blob_file(lost.digest)]
    assert names(plan.items) == set(gone.closure)


def test_a_damaged_manifest_keeps_the_blobs_that_it_mentions(store):
    damaged = store.push("app:v1", image("a"))
    store.data[damaged.digest] += b"junk"
    del store.links["app", LAYER, damaged.layers[0].digest]
    assert store.plan().items == []


def test_an_empty_tag_link_might_name_any_manifest_of_its_repository(store):
    store.push("app", image("a"))
    store.links["app", TAG, "v1"] = Link("", OLD)
    assert store.plan().items == []


def test_an_empty_manifest_link_keeps_only_its_image(store):
    pinned, gone = store.push("app", image("pinned")), store.push("app", image("gone"))
    store.links["app", MANIFEST, pinned.digest] = Link("", OLD)
    assert names(store.plan().items) == set(gone.closure)


def test_no_blob_goes_while_some_links_cannot_be_listed(store):
    store.upload(layer("orphan"))
    inventory = store.inventory()
    inventory.listing_incomplete = True
    assert store.plan(inventory=inventory).items == []
