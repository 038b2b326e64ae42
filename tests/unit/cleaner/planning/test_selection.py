"""What goes for named images."""

import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lowtide.errors import ConfigError
from lowtide_cleaner.model.layout import BLOB, TAG
from lowtide_cleaner.planning.plan import make_plan
from lowtide_cleaner.planning.selection import NamedRules, Selection, find, parse
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage import survey
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images
from testbed.builders.inventories import Store
from testbed.builders.random_stores import fill

DIGEST = "sha256:" + "a" * 64


def planned(root, *names):
    storage, now = FilesystemStorage(root), time.time_ns()
    inventory = survey.survey(storage)
    selection = Selection(inventory, [find(inventory, name) for name in names], now - 3600 * 10**9, now)
    rules = NamedRules(selection.judge, now, links=selection.links)
    plan = make_plan(inventory, Usage(), rules, lambda digests: storage.stat_blobs(digests, inventory))
    return selection, plan


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("team/app:v1", "team/app:v1"),
        ("localhost:5000/team/app@{}", "team/app@{}"),
        ("docker://r.example/team/app:v1@{}", "team/app:v1"),
        ("other/team/app:v1", None),
        ("app:v1", None),
        ("nginx:v1", None),
    ],
)
def test_only_a_host_is_dropped_from_a_name(name, found):
    store, image = Store(), images.image("app")
    for repository in "team/app", "library/nginx":
        store.push(f"{repository}:v1", image)
    ref = find(store.inventory(), name.format(image.digest))
    assert (ref and str(ref)) == (found and found.format(image.digest))


@pytest.mark.parametrize("name", ["", "app", "host:5000/app", "app:", "app@", "app:v1@sha256:a", "a//b:v1", "app:*"])
def test_a_name_that_leaves_doubt_is_an_error(name):
    with pytest.raises(ConfigError):
        parse(name)


def test_a_tag_that_spells_its_own_digest_is_another_tag(tmp_path):
    image = images.image("app")
    for tag in ("v1", images.referrer_tag(image)):
        images.write(tmp_path, f"app:{tag}", image)

    assert [item[:3] for item in planned(tmp_path, "app:v1")[1].items] == [(TAG, "app", "v1")]


@settings(max_examples=80, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_the_named_images_go_with_their_parts_and_all_that_stays_is_whole(data):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        images.write(root, "app:v1", images.image("first"))
        model, references, _ = fill(data.draw, root, lambda: images.age(root, 7200))
        model.tags.setdefault(("app", "v1"), images.image("first").digest)
        model.manifests["app", images.image("first").digest] = images.image("first")
        names = data.draw(st.lists(st.sampled_from(["app:v1", *references]), min_size=1, max_size=3))
        selection, plan = planned(root, *names)

    named = {images.split(name) for name in names}
    parts = named | {node for node, digest in model.tags.items() if (node[0], digest) in named}
    while True:
        more = {(node[0], model.tags[node]) for node in parts & model.tags.keys()}
        more |= {(node[0], part) for node in parts & model.manifests.keys() for part in model.manifests[node].closure}
        more |= {node for node in (*model.tags, *model.manifests) if (node[0], model.subjects.get(node[1])) in parts}
        if more <= parts:
            break
        parts |= more
    links = {item[1:3] for item in plan.items if item.kind != BLOB}
    blobs = {item.name for item in plan.items if item.kind == BLOB}

    assert links <= parts and blobs <= {name for _, name in links}
    # These stay while their subject does, in whichever repository.
    attached = model.subjects.keys() | {digest for node, digest in model.tags.items() if node[1] in model.subjects}
    for image in selection.images:
        if not selection.obstacle(image) and (image.tag or image.digest) not in attached:
            assert (image.repository, image.tag or image.digest) in links
    for node in model.tags.keys() - links:
        assert (node[0], model.tags[node]) not in links
    for node in model.manifests.keys() - links:
        needs = model.manifests[node].closure
        assert blobs.isdisjoint(needs) and links.isdisjoint((node[0], part) for part in needs)
