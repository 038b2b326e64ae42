"""The chart, and `lowtide init --helm`."""

import json
import shlex

import pytest
import yaml

from testbed import PROJECT
from testbed.builders import deployments
from testbed.builders.custom_kinds import install_crd
from testbed.servers.processes import run
from testbed.servers.product import Webhook
from testbed.servers.tools import tool

POLICY = {"repositories": ["ci/**"], "keepLast": 10}
PROFILE = "name: mine\nkinds: [{apiVersion: example.com/v2, kind: Widget, plural: widgets}]\n"


@pytest.fixture
def helm(cluster, tmp_path):
    env = {"HOME": tmp_path, "KUBECONFIG": cluster.kubeconfig}
    return lambda *args, check=True: run(tool("helm"), *args, env=env, check=check)


def comparable(value):
    """The two order a Pod's named entries differently, and lay the config out differently."""
    if isinstance(value, list):
        return sorted(map(comparable, value), key=str) if all(isinstance(each, dict) for each in value) else value
    if not isinstance(value, dict):
        return value
    if "helm.sh/hook" in value.get("annotations", ()):
        value = {key: inner for key, inner in value.items() if key != "annotations"}
    texts = ("config.yaml", "lowtide.dev/config")
    return {key: yaml.safe_load(inner) if key in texts else comparable(inner) for key, inner in sorted(value.items())}


def by_name(*texts):
    objects = (obj for text in texts for obj in yaml.safe_load_all(text) if obj)
    return {(obj["kind"], obj["metadata"]["name"]): comparable(obj) for obj in objects}


def edit(file, **fields):
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | fields))


@pytest.mark.parametrize(
    ("objects", "flags"),
    [
        (deployments.plain, []),
        (deployments.dvcr_1_10, ["--schedule", "0 4 * * *", "--time-zone", "UTC", "--image-prefix", "a.invalid:1/b"]),
        (
            lambda: deployments.as_stateful_set(deployments.plain()),
            ["--image-pull-secret", "a", "--user", "1000660000"],
        ),
        (deployments.dvcr_1_10, ["--datasets", "--image-pull-secret", "a", "--image-prefix", "a.invalid/b"]),
    ],
    ids=["root", "dvcr", "statefulset", "datasets"],
)
def test_the_chart_and_the_overlay_render_the_same_objects(cluster, init, helm, tmp_path, objects, flags):
    install_crd(cluster, "example.com/v2", "Widget")
    namespace = objects()[0]["metadata"]["namespace"]
    objects = [*objects(), deployments.secret("edge", namespace, kubeconfig="x")]
    overlay, chart, flags = tmp_path / "overlay", tmp_path / "helm", [*flags, "--cluster", "edge=edge"]

    def write_both():
        init(objects, *flags, folder=overlay).expect(0)
        init(objects, *flags, "--helm", folder=chart).expect(0)

    write_both()
    own = {"profiles": ["deckhouse", "mine.yaml"], "gc": {"minAge": "2h", "maxDeletePercent": 0}}
    edit(overlay / "config.yaml", **own)
    edit(chart / "values.yaml", config=own, policies={"builds": POLICY})
    policy = {"apiVersion": "lowtide.dev/v1alpha1", "kind": "ImageLifecyclePolicy", "metadata": {"name": "builds"}}
    (overlay / "policies.yaml").write_text(json.dumps(policy | {"spec": POLICY}))
    for folder in overlay, chart:
        (folder / "mine.yaml").write_text(PROFILE)
    write_both()

    rendered = by_name(helm("template", "-n", namespace, chart / "chart", "-f", chart / "values.yaml").stdout)
    assert rendered == by_name(
        *(cluster.kubectl("kustomize", each).stdout for each in (overlay, overlay / "uninstall"))
    )
    assert ("ImageLifecyclePolicy", "builds") in rendered
    assert (("Deployment", "lowtide-datasets") in rendered) == ("--datasets" in flags)
    if "--datasets" in flags:
        # Its Jobs get the registry's CA and password, and not its storage. A later `init` keeps them.
        volumes = rendered["PodTemplate", "lowtide-datasets"]["template"]["spec"]["volumes"]
        assert {volume["name"] for volume in volumes} == {"config", "registry-ca", "registry-credentials"}
        assert "datasets" in init(objects, "--cluster", "edge=edge", folder=overlay).expect(0).stdout
    assert "Give --helm" in init(objects, folder=chart).expect(2).stderr


def test_the_printed_command_installs_and_a_running_webhook_causes_no_drift(cluster, init, helm, folder, tmp_path):
    printed = init(deployments.plain(), "--helm").expect(0).stdout.partition("Next:\n")[2].splitlines()[0]
    edit(folder / "values.yaml", policies={"builds": POLICY})
    helm(*shlex.split(printed)[1:])
    with Webhook(cluster, tmp_path / "webhook", namespace="registry", instance="registry") as webhook:
        template = ("template", "-n", "registry", folder / "chart", "-f", folder / "values.yaml", "--no-hooks")
        wanted = helm(*template).stdout
        assert helm(*template).stdout == wanted
        # Flux compares by a dry run on the server, and so does Argo CD if told to.
        assert (
            cluster.kubectl("diff", "--server-side", "--field-manager=gitops", "-f-", input=wanted, check=False).stdout
            == ""
        )
        helm(*shlex.split(printed)[1:])
        assert webhook.request("GET", "/readyz").status == 200


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"shedule": "@daily"}, "shedule"),
        ({"config": {"gc": {"minage": "1h"}}}, "minage"),
        ({"config": {"datasets": {"maxJobs": 1}}}, "datasets.enabled"),
        ({"config": {"namespace": "another"}}, "namespace another"),
        ({"policies": {"a": POLICY | {"keeptags": ["v*"]}}}, "keeptags"),
        ({"policies": {"a": POLICY | {"tags": None}}}, "tags"),
    ],
)
def test_a_mistake_in_the_values_is_named(helm, tmp_path, values, named):
    (file := tmp_path / "values.yaml").write_text(json.dumps(values))
    done = helm("template", PROJECT / "manifests/chart", "-f", file, check=False)
    assert done.returncode and named in done.stderr
