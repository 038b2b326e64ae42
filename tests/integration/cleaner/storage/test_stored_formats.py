"""What each format version stored still opens. docs/development.md says what the samples hold."""

import pytest
import yaml

from testbed import PROJECT
from testbed.builders import images, objects
from testbed.servers.processes import run
from testbed.servers.product import Webhook
from testbed.servers.registry import BACK_ENDS

pytestmark = pytest.mark.parametrize("sample", sorted((PROJECT / "tests/formats").iterdir()), ids=lambda at: at.name)


@pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)
def test_a_held_run_is_undone_and_an_interrupted_one_rolled_back(sample, cluster, registry, lowtide):
    run("tar", "-xzf", sample / f"{'s3' if registry.bucket else 'filesystem'}.tar.gz", "-C", registry.root)
    sightings = (registry.root / "lowtide/last-seen.json.gz").read_bytes()
    if registry.bucket:
        registry.bucket.upload(registry.root)
    lowtide.config["policies"] = [{"name": "idle", "repositories": ["ci/*"], "unusedFor": "5000w"}]
    lowtide.use_defaults()
    cluster.api.create(objects.pod("user", f"{registry.host}/cvi/interrupted:v1"))
    images.assert_gone(registry, "cvi/held:v1", "cvi/interrupted:v1")

    assert lowtide("gc", "auto-cleanup", "-o", "json").expect(3).json["reason"] == "OtherCluster"
    result = lowtide("gc", "auto-cleanup", "--adopt", "-o", "json").expect(0).json
    assert (result["removed"], result["heldBytes"]) == ([], 2562)
    lowtide("restore", "cvi/held:v1").expect(0)

    images.assert_pulls(registry, "cvi/held:v1", "cvi/interrupted:v1", "ci/idle:v1")
    if registry.bucket:
        registry.bucket.download(registry.root)
    # A run that could not read them would have written its own time.
    assert (registry.root / "lowtide/last-seen.json.gz").read_bytes() == sightings


def test_resources_are_whole_and_marks_come_off(sample, cluster, registry, lowtide, tmp_path):
    api, stored = cluster.api, list(yaml.safe_load_all((sample / "objects.yaml").read_text()))
    record, policy, disk, pod, deployment = map(api.create, stored)
    for found, written in zip((record, policy), stored, strict=False):
        assert (found["spec"], found["status"]) == (written["spec"], written["status"])
    assert record["metadata"]["name"] in lowtide("status", kubeconfig=cluster.kubeconfig).expect(0).stdout
    assert [each["name"] for each in lowtide("gc", "check", "-o", "json").expect(0).json["policies"]] == ["builds"]

    with Webhook(cluster, tmp_path / "webhook", registry={"workload": "deployment/registry"}):
        api.wait(disk, lambda now: not objects.is_annotated(now) and not now["status"].get("conditions"), "to resume")
        api.wait(pod, lambda now: not objects.gates(now), "to lose its gate")
        api.wait(deployment, lambda now: "READONLY" not in str(now["spec"]), "to be writable")
