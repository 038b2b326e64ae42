"""`lowtide verify`."""

from lowtide_cleaner.storage.filesystem import FilesystemStorage
from lowtide_cleaner.verify.check import Verification, no_cluster
from testbed.builders import images
from testbed.builders.objects import image_of, pod, virtual_image

APP = images.image("app", layers=2)


def test_a_pod_that_cannot_pull_from_a_stored_repository_misses_its_image_under_any_host(api, registry, lowtide):
    images.push(registry, "app:v1", APP)
    for name, image in ("ours", "outside.invalid/app:v2"), ("foreign", "outside.invalid/other:v2"):
        state = {"name": "main", "image": image, "state": {"waiting": {"reason": "ImagePullBackOff"}}}
        api.put_status(api.create(pod(name, image)), {"containerStatuses": [state]})

    [missing] = lowtide("verify", "-o", "json").expect(4).json["missing"]

    assert missing["users"][0]["name"] == "ours"


def test_it_names_broken_and_missing_images_with_their_users_and_no_others(api, registry, lowtide):
    images.push(registry, "app:v1", APP)
    pinned = images.push(registry, "pinned", untagged := images.image("pinned"))
    images.push(registry, "whole:v1", images.multi_arch("whole"))
    images.blob_path(registry.root, APP.layers[0]).unlink()
    images.layer_link(registry.root, "pinned", untagged.layers[0]).unlink()
    for name, image in {
        "broken": f"{registry.host}/app:v1",
        "pinned": f"{registry.host}/{pinned}",
        "lost": f"{registry.host}/gone:v1",
        "foreign": "elsewhere.invalid/app:v2",
        "foreign-digest": f"elsewhere.invalid/app@{images.digest_of(b'other')}",
    }.items():
        api.create(pod(name, image))
    for name, storage in ("ready", "ContainerRegistry"), ("busy", "ContainerRegistry"), ("claim", "Kubernetes"):
        stored = api.create(virtual_image(name, storage=storage))
        ready = virtual_image(name).ready(f"dvcr.invalid/{image_of(stored)}")
        status = (ready.on_claim() if name == "claim" else ready)["status"]
        api.put_status(stored, status | (virtual_image(name).provisioning()["status"] if name == "busy" else {}))
    before = images.snapshot(registry.root, times=True)

    found = lowtide("verify", "-o", "json").expect(4).json

    def users(entries):
        return {entry["repository"]: [user["name"] for user in entry["users"]] for entry in entries}

    assert users(found["broken"]) == {"app": ["broken"], "pinned": ["pinned"]}
    assert [lack["name"] for lack in found["broken"][0]["lacks"]] == [APP.layers[0].digest]
    assert users(found["missing"]) == {"gone": ["lost"], "vi/default/ready": ["ready"]}
    lowtide("verify", "whole").expect(0)
    assert "no repository" in lowtide("verify", "typo").expect(2).stderr
    assert images.snapshot(registry.root, times=True) == before


def test_deep_finds_altered_data_and_hashes_a_shared_layer_once(registry, lowtide):
    for name in "app:v1", "copy:v1":
        images.push(registry, name, APP)
    images.blob_path(registry.root, APP.layers[1]).write_bytes(bytes(APP.layers[1].size))
    assert "only tags" in lowtide("verify", "--root", registry.root, config=None).expect(0).stdout
    found = lowtide("verify", "--deep", "--root", registry.root, "-o", "json", config=None).expect(4).json
    assert [[lack["name"] for lack in image["lacks"]] for image in found["broken"]] == [[APP.layers[1].digest]] * 2
    assert found["hashedBytes"] == sum(APP.closure.values()) - APP.size


def test_a_push_that_overtakes_the_listing_is_no_damage(registry):
    images.push(registry, "app:v1", APP)
    images.layer_link(registry.root, "app", APP.layers[0]).unlink()

    def push_meanwhile(inventory, held):
        images.push(registry, "app:v1", APP)
        return no_cluster(inventory, held)

    assert not Verification(FilesystemStorage(registry.root), push_meanwhile, [], deep=False).execute().is_damaged
