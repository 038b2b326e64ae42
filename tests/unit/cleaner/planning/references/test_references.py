import json
import random

import pytest

from lowtide_cleaner.planning.references import References, mentions
from lowtide_cleaner.planning.usage import MAX_USERS, Owner, Usage, Use
from testbed.builders import objects

STORED = dict.fromkeys(["app", "team/web", "team/web/assets", "library/nginx", "my.app"], ())
DIGEST = "sha256:" + "ab" * 32


def found_in(*objs):
    usage = Usage()
    references = References(STORED, usage)
    for obj in objs:
        references.add_object("Pod", obj)
    return usage


def tags_in(**fields):
    return {f"{repository}:{tag}" for repository, tag in found_in(fields).tags}


@pytest.mark.parametrize(
    "text",
    [
        "team/web:v1",
        "registry.example.com/team/web:v1",
        "Registry.Example.com:5000/team/web:v1",
        "registry/team/web:v1",
        "10.0.0.1:5000/team/web:v1",
        "[fd00::1]:5000/team/web:v1",
        "mirror.example.com/cache/of/team/web:v1",
        "docker://registry:5000/team/web:v1",
        "docker://team/web:v1",
        "oci://user@registry.example.com/team/web:v1",
        "oci://user@shared.example.com/team/web:v1",
        "oci://user@example.com:secret@registry.example.com/team/web:v1",
        f"registry/team/web:v1@{DIGEST}",
        "https://registry.example.com/v2/team/web/manifests/v1",
        "--sidecar=registry/team/web:v1",
        "a=registry/missing:v0,b=registry/team/web:v1",
        "$(REGISTRY)/team/web:v1",
        "${IMAGE:-registry/team/web:v1}",
        "set -e\ncrane copy 'registry/team/web:v1' elsewhere",
        "Deploy registry/team/web:v1.",
        r"printf 'first\nteam/web:v1\nlast'",
        r'config = {"from": "registry\/team\/web:v1"}',
        r'config = {"from": "registry\u002fteam\u002fweb\u003av1"}',
        json.dumps({"inner": json.dumps({"from": "team/web:v1"})}),
        "filler " * 1000 + "registry/team/web:v1",
    ],
    ids=lambda text: text[-60:],
)
def test_a_tag_counts_however_it_is_spelled(text):
    assert "team/web:v1" in tags_in(value=text)


@pytest.mark.parametrize(
    "fields",
    [
        {"spec": {"containers": [{"image": "r.example/app:v1"}]}},
        {"spec": {"initContainers": [{"image": "r.example/app:v1"}]}},
        {"spec": {"ephemeralContainers": [{"image": "r.example/app:v1"}]}},
        {"spec": {"volumes": [{"image": {"reference": "r.example/app:v1"}}]}},
        {"spec": {"containers": [{"env": [{"name": "NEXT", "value": "r.example/app:v1"}]}]}},
        {"spec": {"containers": [{"args": ["--run", "r.example/app:v1"]}]}},
        {"metadata": {"annotations": {"next": "r.example/app:v1"}}},
        {"status": {"containerStatuses": [{"image": "r.example/app:v1"}]}},
        {"spec": {"pulled": {"r.example/app:v1": True}}},
    ],
    ids=json.dumps,
)
def test_a_tag_counts_in_any_field(fields):
    assert tags_in(**fields) == {"app:v1"}


@pytest.mark.parametrize("kind", objects.WORKLOAD_KINDS)
def test_every_core_workload_names_its_image(kind):
    assert tags_in(**objects.workload(kind, "a", "registry:5000/team/web:v1")) == {"team/web:v1"}


@pytest.mark.parametrize(
    "text",
    [DIGEST, f"r.example/app@{DIGEST}", f"docker-pullable://r.example/not-stored@{DIGEST}", f"/v2/app/blobs/{DIGEST}"],
)
def test_a_digest_counts_whatever_its_repository_and_keeps_no_tag(text):
    usage = found_in({"status": {"containerStatuses": [{"imageID": text}]}})
    assert set(usage.digests) == {DIGEST}
    assert not usage.tags


@pytest.mark.parametrize(
    ("fields", "tag"),
    [
        ({"image": "app"}, "app:latest"),
        ({"image": "team/web"}, "team/web:latest"),
        ({"image": "registry/team/web"}, "team/web:latest"),
        ({"image": "nginx"}, "library/nginx:latest"),
        ({"image": "my.app"}, "my.app:latest"),
        ({"baseImage": "app"}, "app:latest"),
        ({"images": ["app"]}, "app:latest"),
        ({"image": {"reference": "app"}}, "app:latest"),
        ({"note": '{"image": "app"}'}, "app:latest"),
        ({"note": "spec:\n  image: app\n"}, "app:latest"),
        ({"args": ["--image=app"]}, "app:latest"),
        ({"value": "registry:5000/app"}, "app:latest"),
        ({"value": "r.example/app"}, "app:latest"),
        ({"value": "localhost/app"}, "app:latest"),
        ({"url": "docker://registry/app"}, "app:latest"),
    ],
    ids=str,
)
def test_a_name_without_a_tag_means_latest_in_an_image_field_or_after_a_host(fields, tag):
    assert tags_in(**fields) == {tag}


@pytest.mark.parametrize(
    "fields",
    [
        {"metadata": {"name": "app", "labels": {"app": "app"}}},
        {"spec": {"containers": [{"name": "app", "workingDir": "/app", "command": ["app"]}]}},
        {"value": "team/web"},
        {"image": "r.example/myapp:v1"},
        {"image": "r.example/app2:v1"},
        {"image": "r.example/app/other:v1"},
        {"image": "r.example/team:v1"},
        {"image": f"app@{DIGEST}"},
        {"image": ""},
        {"image": None, "replicas": 3, "paused": False},
        {"metadata": {"managedFields": [{"fieldsV1": {"app:v1": {}}}]}},
        {"value": "[" * 5000},
        {"value": "a@" * 5000},
    ],
    ids=lambda fields: str(fields)[:70],
)
def test_what_names_no_stored_tag_does_not_count(fields):
    assert tags_in(**fields) == set()


def test_a_reference_keeps_only_its_own_tag_and_repository():
    assert tags_in(image="r.example/team/web/assets:v1.2") == {"team/web/assets:v1.2"}


def test_a_use_names_the_object_and_the_field():
    uses = found_in(objects.pod("a", "r.example/app:v1", namespace="shop")).tags["app", "v1"]
    assert uses == [Use(Owner("Pod", "shop", "a"), "spec.containers[0].image")]


def test_many_users_of_one_image_take_bounded_room_and_are_one_change():
    usage = found_in(*(objects.pod(f"p{n}", "r.example/app:v1") for n in range(MAX_USERS * 3)))
    assert (len(usage.tags["app", "v1"]), usage.version) == (MAX_USERS, 1)


def test_every_namespace_that_uses_an_image_is_known():
    pods = (objects.pod(f"p{n}", "r.example/app:v1", namespace=f"team-{n // 20}") for n in range(600))
    uses = found_in(*pods).tags["app", "v1"]
    assert (len({use.user.namespace for use in uses}), len(uses)) == (30, MAX_USERS + 29)


def test_every_kind_that_uses_an_image_is_known():
    usage = Usage()
    references = References(STORED, usage)
    for number, kind in enumerate(["Pod"] * 3 * MAX_USERS + ["Widget"]):
        references.add_object(kind, objects.pod(f"p{number}", "r.example/app:v1"))
    assert {use.user.kind for use in usage.tags["app", "v1"]} == {"Pod", "Widget"}


@pytest.mark.parametrize("cached", [3, 1000])
def test_the_shortcuts_find_all_that_a_plain_search_does(monkeypatch, cached):
    monkeypatch.setattr(mentions, "_CACHED_STRINGS", cached)
    stored = dict.fromkeys(STORED, ("v1", "1.2.3", "42", "main", "1.2.3-slim"))
    pieces = [*STORED, *stored["app"], "nginx", "other", "r.example/", "/v2/", "/manifests/v1", ":v1", "image", "tag"]
    pieces += [DIGEST, r"\u0061pp", "x" * 600, "YXBwOnYx", "^1", "slim", "--", *"./-@=: \n\\"]
    chance, spelling = random.Random(1), 0

    def value(texts, depth):
        shape = chance.randrange(4) if depth else 0
        if shape == 1:
            return [value(texts, depth - 1) for _ in range(2)]
        if shape == 2:
            keys = chance.sample(["image", "version", "reference", "name", "value", *texts], 3)
            return {key: value(texts, depth - 1) for key in keys}
        return json.dumps(value(texts, depth - 1)) if shape == 3 else chance.choice(texts)

    def found(objs, shortcuts):
        usage = Usage()
        references = References(stored, usage)
        for obj in objs:
            if not shortcuts:
                references = References(stored, usage)
                references._scanner._is_plain = lambda text: False
            references.add_object("Pod", obj)
        return {*usage.tags, *usage.digests}

    for _ in range(1000):
        # Few strings, so that each comes again in another field.
        texts = ["".join(chance.choices(pieces, k=chance.randint(1, 3))) for _ in range(4)]
        objs = [{"spec": value(texts, 3)} for _ in range(3)]
        expected = found(objs, False)
        assert found(objs, True) == expected, objs
        spelling += bool(expected)
    assert spelling > 200
