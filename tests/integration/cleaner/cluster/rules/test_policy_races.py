"""An expired image that comes into use while the run removes it."""

from testbed.builders import images
from testbed.builders.objects import pod


def test_an_index_stays_whole_if_one_platform_comes_into_use_during_the_run(api, registry, lowtide, scene):
    lowtide.config["policies"] = [{"name": "old", "repositories": ["ci/*"], "ttl": "1d", "keepTags": ["kept-*"]}]
    index = images.multi_arch("late")
    signature = f"ci/app:{images.referrer_tag(index, '.sig')}"
    images.push(registry, "ci/app:late", index)
    scene.store("ci/app:idle", "ci/app:kept-1", signature)
    images.age(registry.root, 9 * 86400)

    with scene.settling() as run:
        api.create(pod("user", f"registry.invalid/ci/app@{index.children[0].digest}"))

    run.result().expect(0)
    images.assert_pulls(registry, "ci/app:late", signature)
    images.assert_gone(registry, "ci/app:idle")
