"""`lowtide why`, `ls`, `du` and `gc check --html`."""

from testbed.builders import images
from testbed.builders.objects import image_of, pod, virtual_image

BASE = images.layer("base", 5000)


def test_the_answers_change_nothing_and_foretell_the_run(api, registry, lowtide, tmp_path):
    kept, multi = image_of(api.create(virtual_image("kept"))), images.multi_arch("multi")
    images.push(registry, kept, images.image("kept", base=[BASE]))
    images.push(registry, "vi/old/gone:v1", images.image("gone", base=[BASE]))
    images.push(registry, "app:v1", multi)
    api.create(pod("web", f"{registry.host}/app:v1"))
    before = images.snapshot(registry.root, times=True)

    child = lowtide("why", f"docker://{registry.host}/app@{multi.children[0].digest}").expect(0).stdout
    listed = lowtide("ls", "-o", "json").expect(0).json["images"]
    space = lowtide("du", "--by", "namespace", "-o", "json").expect(0).json
    page = lowtide("gc", "check", "--html", "-").expect(0).stdout

    assert [line.strip() for line in child.splitlines()[1:]] == [
        f"it is part of the index app@{multi.digest}",
        "it is tagged app:v1",
        "used by Pod default/web (spec.containers[0].image)",
    ]
    assert {group["name"]: (group["from"], group["sharedBytes"]) for group in space["groups"]} == {
        "default": (["owner", "users"], BASE.size),
        "old": (["owner"], BASE.size),
    }
    assert space["storedBytes"] == sum(space["totals"].values()) == sum(images.stored_blobs(registry.root).values())
    assert page.startswith("<!doctype html>")
    assert page.endswith("</html>\n")
    assert "<td>vi/old/gone:v1</td><td>VirtualImage old/gone</td><td>its owner is gone</td>" in page
    assert images.snapshot(registry.root, times=True) == before

    run = lowtide("gc", "auto-cleanup", "-o", "json").expect(0).json
    assert [(image["repository"], image["uniqueBytes"]) for image in listed if image["goes"]] == [
        ("vi/old/gone", run["freedBytes"])
    ]
    images.assert_pulls(registry, kept, "app:v1")


def test_why_names_the_policy(api, registry, lowtide):
    images.push(registry, "ci/app:1", images.image(1))
    images.age(registry.root, 60)
    images.push(registry, "ci/app:2", images.image(2))
    policies = [{"name": "builds", "repositories": ["ci/*"], "keepLast": 1}]
    old, new = lowtide("why", "ci/app", "-o", "json", policies=policies).expect(0).json["images"]
    assert [(image["goes"], image["chain"][0]["cause"]) for image in (old, new)] == [(True, "garbage"), (False, "rule")]
    assert all("policy builds" in image["chain"][0]["message"] for image in (old, new))


def test_without_a_cluster_they_say_what_they_cannot_see(registry, lowtide):
    images.push(registry, "team/app:v1", images.image("app"))
    for command in ("why", "team/app:v1"), ("ls", "team"), ("du", "t*/app"):
        answer = lowtide(*command, "--root", registry.root, config=None).expect(0)
        assert "team/app" in answer.stdout
        assert "can't see what uses an image" in answer.stderr
    assert "Did you mean team/app?" in lowtide("why", "teem/app", "--root", registry.root, config=None).expect(2).stderr
