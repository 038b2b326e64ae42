"""Who deleted my image?"""

import json

import pytest

from testbed.builders import images
from testbed.servers.processes import wait_for
from testbed.servers.registry import BACK_ENDS

OLD = images.multi_arch("old", created="2026-01-01T00:00:00Z")
LONG_AGO = "lowtide/removed/20200101-000000-0000/images.json.gz"


@pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)
def test_why_names_the_run_the_rule_and_the_way_back(cluster, registry, lowtide):
    def why(name):
        return lowtide("why", name, "-o", "json").expect(0).json["removed"]

    with registry.writing() as root:
        images.write(root, "app:old", OLD)
        (root / LONG_AGO).parent.mkdir(parents=True)
        (root / LONG_AGO).write_text("damaged")
    wait_for(lambda: "app:old" in lowtide("ls").stdout, "a moment between the two pushes")
    images.push(registry, "app:new", images.image("new", created="2026-02-01T00:00:00Z"))
    lowtide.config["policies"] = [{"name": "builds", "repositories": ["app"], "keepLast": 1}]
    lowtide.config["gc"]["undoWindow"] = "1h"
    run = lowtide("gc", "auto-cleanup", "-o", "json").expect(0).json

    told = lowtide("why", f"{registry.host}/app:old").expect(0)
    assert all(words in told.stdout for words in (run["run"], "policy builds: not in the last 1", run["heldUntil"]))
    assert "20200101" not in told.stderr
    lowtide(*told.stdout.split("`")[-2].split()[1:]).expect(0)
    assert why("app:old") == []

    lowtide("delete", "app:old", "--yes").expect(0)
    lowtide("purge", "--yes").expect(0)
    [last] = why(OLD.children[0].digest[:20])
    assert (last["tag"], last["by"], last["heldUntil"]) == ("old", "name", None) and last["run"] != run["run"]
    lowtide("why", "app:never").expect(2)


def test_the_way_back_leads_to_the_image_that_was_asked_about(cluster, registry, lowtide):
    lowtide.config["gc"]["undoWindow"] = "1h"
    first, second, third = map(images.image, ("first", "second", "third"))
    for image in first, second:
        images.push(registry, "app:nightly", image)
        lowtide("delete", "app:nightly", "--yes").expect(0)

    lowtide(*lowtide("why", f"app@{first.digest}").expect(0).stdout.split("`")[-2].split()[1:]).expect(0)

    images.assert_pulls(registry, f"app@{first.digest}", "app:nightly")
    images.assert_gone(registry, f"app@{second.digest}")
    images.push(registry, "app:nightly", third)
    told = lowtide("why", "app:nightly", "-o", "json").expect(0).json
    assert [image["digest"] for image in told["images"] + told["removed"]] == [third.digest, second.digest]


def test_a_held_image_is_found_by_its_journal_alone(registry, lowtide):
    images.write(registry.root, "app", OLD)
    lowtide.config["gc"]["undoWindow"] = "1h"
    run = lowtide("gc", "run", "--offline", "--delete-untagged", "--yes", "-o", "json").json
    next(registry.root.glob("lowtide/removed/*/*")).write_text(json.dumps("damaged"))
    [held] = lowtide("why", f"app@{OLD.digest}", "--root", registry.root, "-o", "json").expect(0).json["removed"]
    assert (held["run"], held["heldUntil"]) == (run["run"], run["heldUntil"])
