"""Kinds that nobody listed, and names that are split, packed or mirrored, under `keepLast: 1`."""

import gzip
import re
import shlex

import pytest

from lowtide_cleaner.planning.references.packed import MAX_BYTES
from testbed.builders import deployments, images, spellings
from testbed.builders.custom_kinds import install_crd
from testbed.builders.objects import build, cron_job, image_of, pod, virtual_image
from testbed.builders.spellings import b64
from testbed.servers.processes import wait_for
from testbed.servers.registry import BACK_ENDS

KEEP_LAST = {"name": "last", "repositories": ["**"], "keepLast": 1}


@pytest.fixture
def collect(cluster, registry, lowtide):
    lowtide.use_defaults()
    lowtide.config |= {"profiles": [], "policies": [KEEP_LAST]}
    flags = "--max-delete-percent", "100", "-o", "json"
    return lambda code=0, **options: lowtide("gc", "auto-cleanup", *flags, **options).expect(code).json


def store(registry, repositories, tags=("1.0.0", "2.0.0")):
    """The last tag is the newest."""
    for some in tags[:-1], tags[-1:]:
        with registry.writing() as root:
            for name in repositories:
                for tag in some:
                    images.write(root, f"{name}:{tag}", images.image(f"{name}:{tag}", 0))


def wait_for_right(cluster, kind, account="lowtide:lowtide-cleaner"):
    question = ("auth", "can-i", "list", kind, "-A", f"--as=system:serviceaccount:{account}")
    wait_for(lambda: not cluster.kubectl(*question, check=False).returncode, "the right to arrive")


@pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)
def test_every_spelling_keeps_its_image_with_the_rights_that_init_grants(
    api, cluster, registry, lowtide, collect, tmp_path
):
    task = install_crd(cluster, "tekton.dev/v1", "Task")
    for number, (name, (spec, tags)) in enumerate(spellings.CASES.items()):
        api.create(task(f"case-{number}", spec=spec))
        store(registry, [name], (*tags.split(), "unused", "newest"))
    store(registry, others := ["by/configmap", "hub/acme/cron", "by/signed"])
    api.create(build("v1", "ConfigMap", "a", "default", data={"values.yaml": "chart: configmap\nversion: 1.0.0"}))
    api.create(cron_job("backup", "docker.io/acme/cron:1.0.0"))
    api.create(pod("user", "registry.invalid/by/signed:1.0.0"))
    signature = "by/signed:team-" + images.referrer_tag(images.image("by/signed:1.0.0", 0), ".sig")
    images.push(registry, signature, images.image("signature"))

    for obj in deployments.plain():
        api.create(obj)
    init = ("init", "--deployment", "registry/registry", "-o", tmp_path / "overlay")
    lowtide(*init, config=None, kubeconfig=cluster.kubeconfig).expect(0)
    # Lowtide's own config names what is to go, and must not keep it.
    with (tmp_path / "overlay/config.yaml").open("a") as config:
        config.write("policies: [{name: a, repositories: [ops/step], tags: [unused], keepLast: 1}]\n")
    cluster.kubectl("apply", "-k", tmp_path / "overlay")
    wait_for_right(cluster, "tasks.tekton.dev", "registry:lowtide-cleaner")
    found = collect(kubeconfig=cluster.kubeconfig_for("lowtide-cleaner", "registry"), namespace="registry")

    assert {(image["repository"], image["tag"]) for image in found["removed"]} == {
        (name, "unused") for name in spellings.CASES
    }
    used = [f"{name}:{tag}" for name, (_, tags) in spellings.CASES.items() for tag in tags.split()]
    images.assert_pulls(registry, *used, *(f"{name}:1.0.0" for name in others), signature, fast=True)


def test_an_unreadable_kind_refuses_policies_and_deletes_until_the_named_command_is_run(
    api, cluster, registry, lowtide, scene
):
    api.create(install_crd(cluster, "example.com/v1", "Widget")("a", spec={"image": "ci/app:1.0.0"}))
    store(registry, ["ci/app"], ("0.9.0", "1.0.0", "2.0.0"))
    assert "Cannot read widgets.example.com" in lowtide("gc", "auto-cleanup").expect(0).stderr
    scene.assert_cleaned()

    lowtide.config["policies"] = [KEEP_LAST | {"repositories": ["ci/*"]}]
    assert "widgets.example.com" in lowtide("delete", "--yes", "ci/app:2.0.0").expect(3).stderr
    [command] = re.findall(r"`kubectl (.*?)`", scene.refused("ClusterUnreadable"))
    cluster.kubectl(*shlex.split(command))
    wait_for_right(cluster, "widgets.example.com")

    size = sum(images.image("ci/app:1.0.0", 0).closure.values())
    assert {"kind": "Widget", "bytes": size} in lowtide("gc", "check", "-o", "json").expect(0).json["keptBy"]
    assert [image["tag"] for image in scene.clean()["removed"]] == ["0.9.0"]


@pytest.mark.parametrize("path", [r"/apis/example.com/v1$", r"/widgets\?limit"])
def test_a_kind_that_fails_late_rolls_the_run_back(api, cluster, registry, lowtide, scene, proxy, path):
    install_crd(cluster, "example.com/v1", "Widget")
    rule = {"apiGroups": ["example.com"], "resources": ["*"], "verbs": ["list", "watch"]}
    api.patch(api.get("ClusterRole", "lowtide-cleaner"), [{"op": "add", "path": "/rules/-", "value": rule}])
    wait_for_right(cluster, "widgets.example.com")
    store(registry, ["ci/app"])
    lowtide.config["policies"] = [KEEP_LAST | {"repositories": ["ci/*"]}]
    with scene.settling(kubeconfig=proxy.kubeconfig) as run:
        proxy.fail(path, status=400)
    assert run.result().expect(3).json["reason"] == "ClusterUnreadable"
    images.assert_pulls(registry, "ci/app:1.0.0", fast=True)


def test_reports_keep_nothing_and_an_object_past_the_limits_refuses(api, cluster, registry, collect):
    store(registry, ["ci/app"])
    api.create(install_crd(cluster, "aquasecurity.github.io/v1alpha1", "Report")("a", spec={"image": "ci/app:1.0.0"}))
    api.create(build("v1", "Event", "a", "default", involvedObject={"namespace": "default"}, message="ci/app:1.0.0"))
    api.create(build("v1", "Secret", "a", "default", stringData={"image": "ci/app:1.0.0"}))
    api.create(build("v1", "ConfigMap", "a", "default", binaryData={"a": b64(gzip.compress(bytes(MAX_BYTES + 1)))}))

    assert "ConfigMap default/a unpacks to more than 32 MiB" in collect(3)["message"]

    ignoring = {"ignoreKinds": ["configmaps"]}
    secrets = {"extraKinds": [{"apiVersion": "v1", "kind": "Secret", "plural": "secrets"}]}
    assert collect(references=ignoring | secrets, kubeconfig=cluster.kubeconfig)["removed"] == []
    assert len(collect(references=ignoring, gc={"keepAfterUse": "0s"})["removed"]) == 1


@pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)
def test_what_was_in_use_stays_for_a_rollback(api, registry, lowtide, collect):
    store(registry, ["ci/app"], ("0.9.0", "1.0.0", "2.0.0"))
    user = api.create(cron_job("report", "registry.invalid/ci/app:1.0.0"))
    assert [image["tag"] for image in collect()["removed"]] == ["0.9.0"]
    api.delete(user)

    assert collect()["removed"] == []
    assert "as it was in use lately (gc.keepAfterUse: 7d)" in lowtide("why", "ci/app:1.0.0").expect(0).stdout
    assert [image["tag"] for image in collect(gc={"keepAfterUse": "1ms"})["removed"]] == ["1.0.0"]


@pytest.mark.parametrize("registry", BACK_ENDS, indirect=True)
def test_only_a_copy_that_has_reached_its_claim_is_a_staging_copy(api, registry, collect):
    names = {}
    for name in "edited", "staged":
        stored = api.create(virtual_image(name, storage="PersistentVolumeClaim"))
        names[name], url = image_of(stored), f"dvcr.invalid/{image_of(stored)}"
        ready = virtual_image(name).ready(url)
        api.put_status(stored, (ready.on_claim() if name == "staged" else ready)["status"])
        with registry.writing() as root:
            images.write(root, names[name], images.image(name))
    notes = {
        "cdi.kubevirt.io/storage.import.endpoint": f"docker://{url}",
        "cdi.kubevirt.io/storage.pod.phase": "Succeeded",
    }
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    api.create(build("v1", "PersistentVolumeClaim", "staged", "default", spec=claim).annotated(notes))

    collect(profiles=["deckhouse"], policies=[])

    images.assert_gone(registry, names["staged"])
    images.assert_pulls(registry, names["edited"])
