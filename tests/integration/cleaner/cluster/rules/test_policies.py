"""ImageLifecyclePolicy, from `kubectl apply` to what a run removes."""

import gzip
import json
import re

import pytest
import yaml

from lowtide.config import load_config
from lowtide.policies import read_policy_file
from testbed import PROJECT
from testbed.builders import images
from testbed.builders.objects import pod
from testbed.servers.api import ApiError

KIND = "ImageLifecyclePolicy"


def policy(name="ci", namespace="lowtide", **spec):
    metadata = {"name": name, "namespace": namespace}
    spec = {"repositories": ["ci/**"], **spec}
    return {"apiVersion": "lowtide.dev/v1alpha1", "kind": KIND, "metadata": metadata, "spec": spec}


def test_a_policy_is_previewed_applied_and_carried_out(api, registry, lowtide, scene, proxy, tmp_path):
    images.push(registry, "ci/app:pinned", images.multi_arch("pinned", labels={"lowtide.dev/keep": "true"}))
    images.push(registry, "ci/app:odd", images.image("odd", labels={"lowtide.dev/ttl": "soon"}))
    for tag in ("used", "old", "new"):
        images.push(registry, f"ci/app:{tag}", images.multi_arch(tag))
    api.create(pod("user", "registry.invalid/ci/app:used"))
    applied = api.create(policy(keepLast=1, expireAction="Retain"))
    assert "Expired, and retained by ci:\n  ci/app:old\n" in lowtide("gc", "check").expect(0).stdout

    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(policy(keepLast=1)))
    found = lowtide("gc", "check", "-o", "json", "--policy", tmp_path / "policy.yaml").expect(0).json
    assert {image["tag"]: image["reason"] for image in found["candidates"]}["old"] == "policy ci: not in the last 1"
    assert any("ci/app:odd stays" in warning for warning in found["warnings"])
    assert "status" not in api.get(applied)

    api.patch(applied, {"spec": {"expireAction": "Purge"}})
    assert scene.clean()["freedBytes"] == found["reclaimableBytes"]
    images.assert_gone(registry, "ci/app:old")
    images.assert_pulls(registry, *(f"ci/app:{tag}" for tag in ("pinned", "odd", "used", "new")))
    counts = {"matched": 5, "kept": 4, "expired": 1}
    assert api.get(applied)["status"] == {"state": "Active", "observedGeneration": 2, **counts}

    for _ in range(2):
        scene.clean(kubeconfig=proxy.kubeconfig)
    assert sum(method == "PATCH" and "imagelifecyclepolicies" in path for method, path in proxy.requests) == 1


def test_a_bad_policy_is_refused_when_it_is_applied(api, webhook):
    for bad, field in [
        (policy(keepLast=0), "spec.keepLast"),
        (policy(ttl="0s"), "spec.ttl"),
        (policy(unusedFor="30"), "spec.unusedFor"),
        (policy(keepTags=["^v.*$"]), "spec.keepTags[0]"),
        (policy(repositories=["registry:5000/ci"]), "spec.repositories[0]"),
        (policy(tags=[]), "spec.tags"),
        (policy(tags=None), "`tags:` has no value"),
        (policy(keepLast=1, keepTags=None), "`keepTags:` has no value"),
        (policy(keepTags=[".*"]), "spec.keepTags[0]: '.*' can match no name"),
        (policy(repositories=["ci/"]), "spec.repositories[0]: 'ci/' can match no name"),
        (policy(labels={"team": None}), "spec.labels.team"),
        (policy(keepTag=["v*"]), "'spec.keepTag'; the nearest right one is 'spec.keepTags'"),
        (policy() | {"keepTags": ["v*"]}, "'keepTags'; the nearest right one is 'spec.keepTags'"),
        (policy(namespace="default"), "metadata.namespace must be lowtide"),
    ]:
        with pytest.raises(ApiError, match=re.escape(field)):
            api.create(bad, dry_run=True)
    assert api.create(policy(ttl="1h30m", keepTags=["v*"], labels={"team": "a"}))["spec"]["expireAction"] == "Purge"


def test_a_list_whose_only_entry_is_commented_out_is_refused_however_it_is_applied(cluster, webhook):
    def apply(tags, *how):
        text = yaml.safe_dump(policy(keepLast=1), sort_keys=False) + f"  tags:\n    {tags}\n"
        return cluster.kubectl("apply", *how, "-f", "-", input=text, check=False)

    for how in [], ["--server-side"]:
        assert "`tags:` has no value" in apply("# - pr-*", *how).stderr
    assert "for any ending write 'pr*'" in apply("- pr.*").stderr
    for how in [], ["--server-side", "--force-conflicts"]:
        assert "`tags:` has no value" in apply("# - pr-*", *how).stderr


def test_slips_that_only_the_store_shows_refuse_the_run_and_equal_policies_add_up(api, registry, lowtide, scene):
    for tag in "v1.0", "b1", "b2":
        images.push(registry, f"ci/app:{tag}", images.image(tag))
    api.create(policy("keep-last-10", keepLast=1))
    releases = api.create(policy("keep-releases", keepTags=["v.*"]))
    idle = api.create(policy("idle", keepLast=5, priority=-1))

    assert "'v.*' in keepTags matches nothing that is stored, but 'v*' does" in scene.refused("InvalidPolicy")
    assert api.get(releases)["status"]["state"] == "Invalid"
    assert "That would keep ci/app:v1.0" in lowtide("gc", "check").expect(3).stderr

    api.patch(releases, {"spec": {"keepTags": ["v*"]}})
    assert "The policy idle decides nothing" in lowtide("gc", "auto-cleanup").expect(0).stderr
    assert registry.tags("ci/app") == ["b2", "v1.0"]
    assert "keep-last-10, with a higher priority" in api.get(idle)["status"]["message"]


def test_a_bad_or_unlisted_policy_refuses_the_run_and_a_suspended_one_does_not(api, scene, proxy):
    bad = api.create(policy(ttl="1s", keepTag=["v*"]))
    assert f"{KIND} lowtide/ci: unknown key 'spec.keepTag'" in scene.refused("InvalidPolicy")
    assert api.get(bad)["status"]["state"] == "Invalid"
    api.patch(bad, {"spec": {"suspend": True}})
    proxy.fail("/imagelifecyclepolicies", status=403)
    scene.refused("ClusterUnreadable", kubeconfig=proxy.kubeconfig)
    scene.clean()
    scene.assert_cleaned()


def test_a_policy_applied_during_a_run_keeps_what_it_protects(api, scene):
    with scene.settling() as run:
        api.create(policy(repositories=["vi/**"], expireAction="Retain"))
    assert run.result().expect(3).json["reason"] == "PolicyChanged"
    scene.assert_untouched()


def test_unused_for_counts_from_a_runs_last_sighting_and_needs_no_crd(api, registry, lowtide, scene):
    api.delete("CustomResourceDefinition", "imagelifecyclepolicies.lowtide.dev")
    lowtide.config["policies"] = [{"name": "idle", "repositories": ["ci/*"], "unusedFor": "1d"}]
    scene.store("ci/app:idle", "ci/app:used")
    images.age(registry.root, 9 * 86400)
    api.create(pod("user", "registry.invalid/ci/app:used"))
    record = registry.root / "lowtide/last-seen.json.gz"

    def seen():
        return json.loads(gzip.decompress(record.read_bytes()))["seen"]["ci/app"]

    record.parent.mkdir(exist_ok=True)
    record.write_bytes(b"damaged")
    scene.clean()
    images.assert_pulls(registry, "ci/app:idle", fast=True)

    earlier = {digest: moment - 2 * 86400 for digest, moment in seen().items()}
    record.write_bytes(gzip.compress(json.dumps({"version": 1, "seen": {"ci/app": earlier}}).encode()))
    assert [image["tag"] for image in scene.clean()["removed"]] == ["idle"]
    used = images.image("ci/app:used").digest
    assert seen()[used] > earlier[used] + 2 * 86400

    lowtide("uninstall", "--local").expect(0)
    assert not record.parent.exists()


def test_the_examples_in_the_docs_are_valid(api, tmp_path):
    manifest, config = re.findall(r"```yaml\n(.*?)```", (PROJECT / "docs/policies.md").read_text(), re.DOTALL)
    (tmp_path / "policy.yaml").write_text(manifest)
    (tmp_path / "config.yaml").write_text(config)
    api.create(yaml.safe_load(manifest), dry_run=True)
    assert read_policy_file(tmp_path / "policy.yaml")[0]["spec"]["keepLast"] == 10
    assert load_config(tmp_path / "config.yaml").policies[0].delete_untagged


def test_a_preview_takes_kubectls_list_and_no_policy_that_runs_would_not_read(api, cluster, lowtide, tmp_path, scene):
    api.create(policy(keepLast=1))
    saved = cluster.kubectl("get", "imagelifecyclepolicies", "-n", "lowtide", "-o", "yaml").stdout

    def preview(text):
        (file := tmp_path / "saved.yaml").write_text(text)
        return lowtide("gc", "check", "--policy", file, "-o", "json")

    found = preview(saved.replace("name: ci", "name: copy")).expect(0).json["policies"]
    assert [each["name"] for each in found] == ["ci", "copy"]
    assert "namespace to lowtide" in preview(saved.replace("namespace: lowtide", "namespace: ci")).expect(2).stderr
    assert "!!set" in preview(saved.replace("keepLast: 1", "keepTags: !!set {v1}")).expect(2).stderr


@pytest.mark.parametrize("namespace", [None, "team"], ids=["the context's", "named"])
def test_no_command_decides_from_a_namespace_in_which_the_installs_policies_go_unseen(
    cluster, registry, lowtide, namespace
):
    images.push(registry, "cvi/held:1", images.image("held"))
    cluster.api.create(policy(repositories=["cvi/**"], ttl="1s", expireAction="Retain"))
    del lowtide.config["namespace"]
    where = ("-n", namespace) if namespace else ()

    for command in (
        ("gc", "auto-cleanup", "--max-delete-percent", "100"),
        ("gc", "check"),
        ("why", "cvi/held:1"),
        ("delete", "cvi/held:1", "--yes"),
    ):
        error = lowtide(*command, *where, kubeconfig=cluster.kubeconfig).expect(2).stderr
        assert f"installed in the namespace lowtide, and not in {namespace or 'default'}" in error

    images.assert_pulls(registry, "cvi/held:1")
    assert not cluster.api.list("CleanupRun")
