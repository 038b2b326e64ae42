"""Images as crane, oras, cosign and skopeo make them, checked by those clients after Lowtide has been at work."""

import pytest

from testbed.builders import images
from testbed.builders.objects import pod
from testbed.servers.registry import BACK_ENDS

pytestmark = pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)


def test_a_run_keeps_used_images_signed_as_the_answers_foretold(cluster, registry, lowtide, clients, tmp_path):
    kept = clients.release(clients.build_multi_arch("cvi/app:kept"))
    copied = clients.release(clients.copy("cvi/app:kept", "cvi/copy:kept"))
    before = registry.stored_blobs()
    gone = clients.release(clients.build_multi_arch("cvi/app:gone"))
    cluster.api.create(pod("by-tag", clients.at("cvi/app:kept")))
    cluster.api.create(pod("by-digest", clients.at(copied[0])))

    [why] = lowtide("why", clients.at(kept[1]), "-o", "json").expect(0).json["images"]
    assert not why["goes"] and "Pod default/by-tag" in why["chain"][-1]["message"]
    listed = lowtide("ls", "-o", "json").expect(0).json["images"]
    going = {f"{image['repository']}@{image['digest']}" for image in listed if image["goes"]}
    assert gone[0] in going and going.isdisjoint([*kept, copied[1]])
    # The Pod names the copy by digest, so only its tag goes.
    assert [image["goes"] for image in listed if image["tag"] == "kept"] == [False, True]
    space = lowtide("du", "-o", "json").expect(0).json
    assert space["storedBytes"] == sum(registry.stored_blobs().values())
    lowtide("gc", "check", "--html", tmp_path / "page.html").expect(0)
    assert "cvi/copy" in (tmp_path / "page.html").read_text()

    assert lowtide("gc", "auto-cleanup", "-o", "json").expect(0).json["freedBytes"] == space["reclaimableBytes"]

    clients.assert_whole(*kept)
    clients.assert_whole(*copied)
    clients.assert_gone(*gone)
    assert registry.stored_blobs().keys() <= before.keys()
    assert lowtide("gc", "check", "-o", "json").expect(0).json["reclaimableBytes"] == 0


def test_delete_takes_an_images_signatures_along_and_leaves_its_copy_whole(cluster, registry, lowtide, clients):
    gone = clients.release(clients.build_multi_arch("app:v1"))
    copied = clients.release(clients.copy("app:v1", "app:docker"))

    lowtide("delete", clients.at("app:v1"), "--yes", gc={"minAge": "1h"}).expect(0)

    clients.assert_gone(*gone)
    clients.assert_whole(*copied)


def test_a_policy_keeps_the_last_build_and_one_that_is_labelled(cluster, registry, lowtide, clients):
    labelled = clients.build("ci/app:1", "--label", "lowtide.dev/keep=true")
    expired = clients.release(clients.build("ci/app:2"))
    last = clients.release(clients.build_multi_arch("ci/app:3"))

    lowtide("gc", "auto-cleanup", policies=[{"name": "builds", "repositories": ["ci/*"], "keepLast": 1}]).expect(0)
    assert "lowtide.dev/keep" in lowtide("delete", "ci/app:1", "--yes").expect(3).stderr

    clients.assert_gone(*expired)
    clients.assert_whole(*last)
    images.assert_pulls(registry, labelled, "ci/app:1", "ci/app:3")
