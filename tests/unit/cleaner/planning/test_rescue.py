import pytest

from lowtide_cleaner.model.inventory import Link
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, TAG
from lowtide_cleaner.planning import rescue
from lowtide_cleaner.storage import survey
from testbed.builders.images import image, index, layer, referrer
from testbed.builders.inventories import OLD, YOUNG, Store, names, usage_of

BASE = layer("base")
DOOMED = image("doomed", base=[BASE])
SIGNATURE = referrer(DOOMED)


class Race:
    """A plan to remove a signed image, and a second look at it before or after the move."""

    def __init__(self, moved):
        self.store = Store()
        self.store.push("app:v1", DOOMED)
        self.store.push("app", SIGNATURE)
        self.items = dict(enumerate(self.store.plan().items))
        links = {n: (item.repository, item.kind, item.name) for n, item in self.items.items() if item.kind != BLOB}
        self.held = {number: self.store.links.pop(key) for number, key in links.items()} if moved else None

    def needed(self, *used, blind=False):
        inventory = self.store.scan()
        inventory.listing_incomplete = blind
        if self.held:
            unchanged = rescue.overlay(inventory, self.items, self.held)
        else:
            unchanged = rescue.unchanged_in_place(inventory, self.items)
        survey.read_manifests(inventory, self.store.read)
        numbers = rescue.needed_after_all(inventory, usage_of(inventory, *used), self.items, unchanged)
        return [self.items[number] for number in sorted(numbers)]

    def all_but(self, kind):
        return [item for item in self.items.values() if item.kind != kind]


@pytest.fixture(params=[False, True], ids=["before the move", "after the move"])
def race(request):
    return Race(request.param)


def test_nothing_is_needed_if_nothing_happened(race):
    assert race.needed() == []


def test_an_image_that_came_into_use_is_needed_with_its_signature(race):
    assert race.needed("app:v1") == list(race.items.values())
    assert race.needed(f"app@{DOOMED.digest}") == race.all_but(TAG)


def test_a_new_tag_needs_the_image_whatever_its_clock_says(race):
    race.store.links["app", TAG, "v2"] = Link(DOOMED.digest, OLD - 50)
    assert race.needed() == race.all_but(TAG)


def test_a_new_index_needs_its_child(race):
    top = race.store.upload(index(DOOMED))
    race.store.links["app", MANIFEST, top.digest] = Link(top.digest, YOUNG)
    assert race.needed() == race.all_but(TAG)


def test_a_push_that_skipped_a_layer_needs_its_link_and_data(race):
    new = race.store.upload(image("new", 0, base=[BASE]))
    race.store.links["app", MANIFEST, new.digest] = Link(new.digest, YOUNG)
    assert [(item.kind, item.name) for item in race.needed()] == [(LAYER, BASE.digest), (BLOB, BASE.digest)]


def test_a_mount_into_another_repository_needs_only_the_data(race):
    race.store.upload(BASE, "web", YOUNG)
    assert [(item.kind, item.name) for item in race.needed()] == [(BLOB, BASE.digest)]


def test_a_tag_that_was_pushed_again_is_needed(race):
    race.store.links["app", TAG, "v1"] = Link(DOOMED.digest, YOUNG)
    assert race.needed() == list(race.items.values())


def test_every_blob_is_needed_once_some_links_cannot_be_listed(race):
    assert names(race.needed(blind=True)) == {*DOOMED.closure, *SIGNATURE.closure}


@pytest.mark.parametrize("target", [DOOMED.digest, ""], ids=["whole", "half written"])
def test_a_write_into_a_moved_tag_is_noticed(target):
    race = Race(moved=True)
    race.held[0] = Link(target, YOUNG)
    assert race.needed() == list(race.items.values())
