"""`why`, `ls` and `du`, on stores that are plain data."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lowtide.errors import ConfigError
from lowtide_cleaner.explain.causes import Causes
from lowtide_cleaner.explain.listing import Listing
from lowtide_cleaner.explain.names import find, select
from lowtide_cleaner.explain.space import measure
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.model.inventory import Link
from lowtide_cleaner.model.layout import TAG
from lowtide_cleaner.planning.rules import Verdict
from lowtide_cleaner.planning.usage import Owner
from lowtide_cleaner.report import explain as reports
from lowtide_cleaner.report.page import tiles_of
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images
from testbed.builders.inventories import YOUNG, delete_unused
from testbed.builders.previews import look, store_of
from testbed.builders.random_stores import fill
from testbed.stand_ins import ports

APP, MULTI = images.image("app"), images.multi_arch("multi")


def why(found, text):
    causes = Causes(found)
    [name] = find(causes, text)
    return causes.explain(name)


def chain(found, text):
    return [step.cause for step in why(found, text).chain]


@pytest.mark.parametrize(("used", "root"), [(["app:v1"], "use"), ([], "garbage")])
def test_a_chain_leads_from_a_layer_to_its_root(used, root):
    found, _ = look(store_of({"app:v1": MULTI}), *used)
    assert chain(found, MULTI.children[0].layers[0].digest) == ["manifest", "index", "tag", root]


def test_a_signature_leads_to_the_user_of_its_subject_in_any_repository():
    signature = f"signatures:{images.referrer_tag(APP, '.sig')}"
    attached = images.referrer(APP)
    found, _ = look(store_of({"app:v1": APP, "app": attached, signature: images.image("signature")}), "app:v1")
    assert chain(found, signature) == chain(found, attached.digest) == ["subject", "tag", "use"]
    assert why(found, signature).chain[-1].text == "used by Pod default/user (spec.containers[0].image)"


def test_it_tells_a_rule_from_age_no_management_and_damage():
    def judge(inventory, repository):
        if repository.name == "ruled":
            return Verdict({}, {}, {"v1": "policy ci keeps the last 3"}.get)
        return delete_unused(inventory, repository)

    store = store_of(dict.fromkeys(["ruled:v1", "other/app:v1", "hurt:v1"], APP))
    store.push("young:v1", APP, YOUNG)
    store.links["hurt", TAG, "empty"] = Link("", 1)
    found, _ = look(store, judge=judge)
    roots = {"ruled:v1": "rule", "other/app:v1": "unmanaged", "hurt:v1": "damage", "young:v1": "age"}
    assert {name: chain(found, name) for name in roots} == {name: [root] for name, root in roots.items()}
    assert why(found, "ruled:v1").chain[0].text == "policy ci keeps the last 3"


def test_signatures_and_children_that_no_rule_names_lead_to_the_rule_of_their_image():
    signature = f"app:{images.referrer_tag(MULTI, '.sig')}"
    verdict = Verdict({}, {}, {MULTI.digest: "policy ci keeps it"}.get, selected=0)
    found, _ = look(store_of({signature: APP, "app": MULTI}), judge=lambda *_: verdict)
    for name, link in (signature, "subject"), (MULTI.children[0].digest, "index"):
        assert chain(found, name) == [link, "rule"]
        assert why(found, name).chain[-1].text == "policy ci keeps it"


def test_a_tag_that_goes_says_that_its_manifest_stays():
    found, storage = look(store_of({"app:v1": APP}), f"app@{APP.digest}")
    text = reports.why_text([why(found, "app:v1")])
    assert text.startswith("app:v1 goes:")
    assert f"app@{APP.digest} stays:\n  used by Pod default/user" in text
    assert [(image.tag, image.goes) for image in Listing(found, storage).images] == [("v1", True), (None, False)]


def test_a_link_that_the_storage_cannot_remove_stays():
    found, _ = look(store_of({"app": APP, "web:v1": APP}), "web:v1", only_with_data=True)
    assert chain(found, f"app@{APP.digest}") == ["storage"]


@pytest.mark.parametrize("host", ["", "localhost/", "registry:5000/", "docker://r.example.com/", "https://[::1]:80/"])
def test_a_name_is_found_as_people_type_it(host):
    causes = Causes(look(store_of({"team/app:v1": APP, "team/app:v2": MULTI, "library/db:1": MULTI}))[0])
    by_digest = [f"team/app@{APP.digest}"]
    for text, expected in {
        "team/app:v1": ["team/app:v1"],
        "team/app": ["team/app:v1", "team/app:v2"],
        f"team/app:v2@{APP.digest}": by_digest,
        f"team/app@{APP.digest[:19]}": by_digest,
        "db:1": ["library/db:1"],
    }.items():
        assert list(map(str, find(causes, host + text))) == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("teem/app:v1", "Did you mean team/app?"),
        ("app", "Did you mean team/app?"),
        ("team/app:v11", "Did you mean team/app:v1?"),
        ("team/app@v1", "not a digest"),
        (MULTI.digest, "no manifest or layer"),
        ("", "no repository"),
        ("a" * 2000, "limit"),
    ],
)
def test_an_unknown_name_gets_the_nearest(text, said):
    with pytest.raises(ConfigError) as error:
        why(look(store_of({"team/app:v1": APP}))[0], text)
    assert said in str(error.value)


def test_a_shared_layer_counts_once_and_a_filter_does_not_make_it_unique():
    base = images.layer("base", 4000)
    one, two = (images.image(seed, base=[base]) for seed in "12")
    owners = {"team/one": Owner("VirtualImage", "prod", "one")}
    store = store_of({"team/one:v1": one, "teams:v1": two})
    found, storage = look(store, "team/one:v1", "teams:v1", owner_of=lambda name, tag: owners.get(name))
    listing, own = Listing(found, storage), [sum(each.closure.values()) - base.size for each in (one, two)]

    space = measure(listing, "namespace", found.inventory.repositories)
    assert {group.name: (group.unique, group.shared, group.sources) for group in space.groups} == {
        "prod": (own[0], base.size, ["owner"]),
        "default": (own[1], base.size, ["users"]),
    }
    filtered = measure(listing, "repository", select(found.inventory, ["team"]))
    assert filtered.totals == (own[0], base.size, own[1], 0, 0)


@settings(max_examples=40, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_answers_agree_with_the_oracle_and_add_up_on_random_stores(data):
    with tempfile.TemporaryDirectory() as folder:
        storage = FilesystemStorage(Path(folder))
        model, references, uploads = fill(data.draw, Path(folder), lambda: images.age(folder, 7200))
        used = data.draw(st.lists(st.sampled_from(references), max_size=4)) if references else []
        found = ports.check(storage, Options(min_age=3600), used)
        listing = Listing(found, storage)

    kept, causes = model.kept(used), Causes(found)
    for node in (*model.tags, *model.manifests, *model.layers):
        [name] = find(causes, (":" if node in model.tags else "@").join(node))
        root = causes.explain(name).chain[-1].cause
        assert root in (("use", "age", "unmanaged") if node in kept else ("garbage",))
    assert {image[:3] for image in listing.images if image.goes} == {image[:3] for image in found.plan.candidates}
    stored = sum(model.sizes.values()) + 5 * len(uploads[False] + uploads[True])
    for by in "repository", "namespace":
        assert measure(listing, by, found.inventory.repositories).stored == stored
    tiles = tiles_of(listing, stored)
    assert min(tile.size for tile in tiles) >= 0
    assert sum(tile.size for tile in tiles) == pytest.approx(stored)
    assert sum(tile.size for tile in tiles if tile.state == "garbage") == found.plan.bytes
