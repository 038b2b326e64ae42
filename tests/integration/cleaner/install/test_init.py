"""`lowtide init` and the example overlays, as kubectl and the API server take them."""

import shlex
import shutil

import pytest
import yaml

from lowtide.config import load_config
from lowtide.errors import ConfigError
from lowtide.schedule import next_run
from testbed import PROJECT
from testbed.builders import deployments, images
from testbed.builders.custom_kinds import install_crd
from testbed.builders.objects import build
from testbed.servers import released
from testbed.servers.api import ApiError
from testbed.servers.cluster import CRDS
from testbed.servers.registry import Registry
from testbed.servers.tools import LOWTIDE


def built(cluster, folder):
    documents = yaml.safe_load_all(cluster.kubectl("kustomize", folder).stdout)
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in documents}


def cleaner_pod(objects):
    return objects["CronJob", "lowtide-cleaner"]["spec"]["jobTemplate"]["spec"]["template"]["spec"]


def config_in(objects, tmp_path, name="lowtide"):
    (tmp_path / "loaded.yaml").write_text(objects["ConfigMap", name]["data"]["config.yaml"])
    return load_config(tmp_path / "loaded.yaml")


def may(cluster, account, namespace, action):
    user = f"--as=system:serviceaccount:{namespace}:{account}"
    return cluster.kubectl("auth", "can-i", *action.split(), "-n", namespace, user, check=False).stdout.strip() == "yes"


def test_one_apply_installs_beside_the_registry_and_one_delete_leaves_its_namespace(cluster, init, folder, tmp_path):
    flags = ["--schedule", "30 3 * * *", "--time-zone", "Europe/Berlin", "--image-prefix", "registry.invalid:5000/ops/"]
    result = init(deployments.dvcr(), *flags).expect(0)
    namespace = "d8-virtualization"

    cluster.kubectl(*shlex.split(result.stdout.partition("Next:\n")[2].splitlines()[0])[1:])

    spec = cluster.api.get("CronJob", "lowtide-cleaner", namespace)["spec"]
    assert (spec["suspend"], spec["schedule"], spec["timeZone"]) == (False, "30 3 * * *", "Europe/Berlin")
    pod = spec["jobTemplate"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"].startswith("registry.invalid:5000/ops/lowtide-job:")
    # The namespace lowtide enforces Pod Security `restricted`.
    cluster.api.create(build("v1", "Pod", "a", "lowtide", spec=pod), dry_run=True)
    mounted = {item["key"] for volume in pod["volumes"] for item in volume.get("secret", {}).get("items", [])}
    assert mounted == {"ca.crt", "passwordRW"}
    for account in ("lowtide-cleaner", "lowtide-webhook"):
        assert may(cluster, account, namespace, "patch deployments/dvcr")
        assert may(cluster, account, namespace, "list pods -A")
        assert not may(cluster, account, namespace, "patch deployments/registry")
    assert may(cluster, "lowtide-cleaner", namespace, "patch deployments/dvcr --subresource=status")
    config = config_in(built(cluster, folder), tmp_path)
    assert (config.profiles, config.registry.workload) == (("deckhouse",), "deployment/dvcr")
    assert (config.registry.url, config.registry.username) == (f"https://dvcr.{namespace}.svc:443", "admin")
    written = result.stdout + result.stderr + "".join(path.read_text() for path in folder.rglob("*.*"))
    assert "must-not-leak" not in written and "BEGIN" not in written
    assert cluster.kubectl("diff", "-k", folder, check=False).stdout == ""

    cluster.kubectl("delete", "-k", folder)
    assert "deletionTimestamp" not in cluster.api.get("Namespace", namespace)["metadata"]
    assert cluster.api.find("Deployment", "dvcr", namespace)
    # The install that was there before has lost nothing.
    assert may(cluster, "lowtide-cleaner", "lowtide", "list pods -A")
    assert cluster.api.find("CustomResourceDefinition", "imagelifecyclepolicies.lowtide.dev")


def test_the_uninstall_job_reaches_what_the_cleaner_does(cluster, init, folder, tmp_path):
    objects = [*deployments.helm_chart(), deployments.secret("mine", "ci", username="u", password="p")]
    init(objects, "--credentials-secret", "mine", "--image-prefix", "registry.invalid").expect(0)
    install, uninstall = built(cluster, folder), built(cluster, folder / "uninstall")

    cluster.kubectl("apply", "-k", folder / "uninstall")

    cleaner, job = cleaner_pod(install), uninstall["Job", "lowtide-uninstall"]["spec"]["template"]["spec"]
    for field in ("securityContext", "affinity", "imagePullSecrets"):
        assert job[field] == cleaner[field]
    assert job["containers"][0]["image"] == cleaner["containers"][0]["image"]
    assert {"name": "storage", "persistentVolumeClaim": {"claimName": "hub-docker-registry"}} in job["volumes"]
    assert config_in(uninstall, tmp_path, "lowtide-uninstall") == config_in(install, tmp_path)
    assert may(cluster, "lowtide-uninstall", "ci", "patch deployments/hub-docker-registry")
    assert install["CronJob", "lowtide-cleaner"]["spec"]["suspend"]
    assert "Namespace" not in {kind for kind, _ in [*install, *uninstall]}


def test_an_edited_config_rolls_the_webhook_and_outlives_the_next_init(cluster, init, folder, tmp_path):
    def webhook():
        return built(cluster, folder)["Deployment", "lowtide-webhook"]["spec"]["template"]

    init(deployments.plain()).expect(0)
    before = webhook()
    with (folder / "config.yaml").open("a") as config:
        config.write("gc: {minAge: 72h}  # as agreed\n")
    assert webhook() != before

    init(deployments.plain(), "--schedule", "@daily").expect(0)
    assert "# as agreed" in (folder / "config.yaml").read_text()
    init(deployments.plain(), "--registry-url", "http://other:5000").expect(0)
    config = config_in(built(cluster, folder), tmp_path)
    assert (config.gc.min_age, config.registry.url) == (72 * 3600, "http://other:5000")


def test_profiles_follow_the_crds(cluster, init, folder):
    cluster.kubectl("delete", "-f", CRDS)
    install_crd(cluster, "cdi.kubevirt.io/v1beta1", "DataVolume")
    init(deployments.plain()).expect(0)
    assert load_config(folder / "config.yaml").profiles == ("kubevirt",)
    init(deployments.plain(), "--profile", "deckhouse").expect(0)
    assert load_config(folder / "config.yaml").profiles == ("deckhouse",)


def test_only_a_config_that_prunes_kits_may_delete_them(cluster, init, folder):
    def deletable():
        rules = built(cluster, folder)["ClusterRole", "lowtide-cleaner-registry"]["rules"]
        return {plural for rule in rules if "delete" in rule["verbs"] for plural in rule["resources"]}

    install_crd(cluster, "camel.apache.org/v1", "IntegrationKit")
    init(deployments.plain()).expect(0)
    assert load_config(folder / "config.yaml").profiles == ("camel-k", "deckhouse") and not deletable()
    init(deployments.plain(), "--profile", "camel-k", "--profile", "camel-k-prune").expect(0)
    assert deletable() == {"integrationkits", "builds"}


def test_extra_kinds_and_clusters_get_rights_and_mounts_that_outlive_their_options(cluster, init, folder, tmp_path):
    install_crd(cluster, "example.com/v2", "Widget")
    objects = [*deployments.plain(), deployments.secret("edge-reader", "registry", kubeconfig="must-not-leak")]
    init(objects, "--extra-kind", "widgets.example.com", "--cluster", "edge=edge-reader").expect(0)
    edited = yaml.safe_load((folder / "config.yaml").read_text())
    edited["references"]["extraKinds"].append({"apiVersion": "v1", "kind": "ConfigMap", "plural": "configmaps"})
    (folder / "config.yaml").write_text(yaml.safe_dump(edited))

    init(objects).expect(0)
    cluster.kubectl("apply", "-k", folder)

    for action in ("list widgets.example.com -A", "watch configmaps -A"):
        assert may(cluster, "lowtide-cleaner", "registry", action)
        assert not may(cluster, "lowtide-webhook", "registry", action)
    install = built(cluster, folder)
    [edge], pod = config_in(install, tmp_path).references.clusters, cleaner_pod(install)
    [mount] = [mount for mount in pod["containers"][0]["volumeMounts"] if mount["name"] == "clusters"]
    [[source]] = [volume["projected"]["sources"] for volume in pod["volumes"] if volume["name"] == "clusters"]
    [item] = source["secret"]["items"]
    assert (source["secret"]["name"], item["key"]) == ("edge-reader", "kubeconfig")
    assert str(edge.kubeconfig) == f"{mount['mountPath']}/{item['path']}"
    assert "must-not-leak" not in str(install)
    assert "edge-reader" not in str(built(cluster, folder / "uninstall")["Job", "lowtide-uninstall"])


def test_the_printed_change_turns_the_cache_off(cluster, init, lowtide, tmp_path):
    line = next(line for line in init(deployments.plain()).expect(0).stdout.splitlines() if "set env" in line)
    cluster.kubectl(*shlex.split(line)[1:])
    assert "caches" not in init(deployments.plain()).expect(0).stdout

    name, value = line.split()[-1].split("=")
    with Registry(tmp_path / "store", cache=True) as registry:
        run = ["gc", "run", "--root", registry.root, "--registry-url", registry.url, "--yes"]
        run += ["--min-age", "0s", "--settle", "0s"]
        images.push(registry, "app:1", images.image("a"))
        images.write_blob(registry.root, images.layer("orphan"))
        assert "cache" in lowtide(*run, config=None).expect(3).stderr
        registry.restart(env={name: value})
        lowtide(*run, config=None).expect(0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--workload", "registry/deploy/absent"], "no Deployment registry/absent"),
        (["--workload", "registry/daemonset/registry"], "NS/statefulset/NAME"),
        (["--deployment", "registry/registry"], "either"),
        (["--schedule", "0 0 30 2 *"], "never fires"),
        (["--time-zone", "Berlin"], "Unknown time zone"),
        (["--profile", "dekhouse"], "deckhouse"),
        (["--extra-kind", "widgets.example.com"], "serves no widgets.example.com"),
        (["--cluster", "edge=absent"], "registry/absent"),
        (["--cluster", "edge"], "NAME=SECRET"),
        (["--image-prefix", "https://registry.invalid"], "REGISTRY/PATH"),
    ],
)
def test_bad_input_writes_nothing(init, folder, flags, message):
    assert message in init(deployments.plain(), *flags).expect(2).stderr
    assert not folder.exists()


def test_schedules_are_judged_as_the_api_server_does(cluster):
    def passes(check, *args):
        try:
            check(*args)
        except (ApiError, ConfigError):
            return False
        return True

    template = cluster.api.get("CronJob", "lowtide-cleaner", "lowtide")["spec"]["jobTemplate"]
    schedules = [
        *("0 4 * * *", " 0  4 * * * ", "0 4 * * 7", "0 4 L * *", "0 4 * * 1#2", "0 0 4 * * *", "4 * * *", "60 * * * *"),
        *("*/0 * * * *", "*/90 * * * *", "5/2 * ? JAN-mar Sun", "5-1 * * * *", "1-2-3 * * * *", "1,,2 * * * *"),
        *("+5 * * * *", "-5 * * * *", "*/2/2 * * * *", "0 0 0 * *", "0 0 30 2 *", "0 0 * * sunday", "H * * * *"),
        *("@daily", "@DAILY", "@reboot", "@every 1h30m", "@every 1d", "@every .5h", "@every 5", "@every 0", ""),
        *("TZ=UTC 0 4 * * *", "CRON_TZ=UTC 0 4 * * *"),
    ]
    zones = ["UTC", "Etc/GMT+5", "America/Argentina/Ushuaia", "Local", "europe/berlin", "Europe", "", "+02:00"]
    for schedule, zone in [*((each, None) for each in schedules), *(("@daily", each) for each in zones)]:
        spec = {"schedule": schedule, "timeZone": zone, "jobTemplate": template}
        theirs = passes(cluster.api.create, build("batch/v1", "CronJob", "a", "default", spec=spec), True)
        assert passes(next_run, schedule, zone, 0) == theirs, (schedule, zone)


@pytest.mark.parametrize(("example", "objects"), [("registry", deployments.plain), ("dvcr", deployments.dvcr)])
def test_an_example_applies_and_agrees_with_init(cluster, init, folder, tmp_path, example, objects):
    init(objects(), "--image-prefix", "registry.example.com/tools").expect(0)
    path = PROJECT / "manifests/examples" / example
    cluster.kubectl("apply", "--dry-run=server", "-k", path)

    by_hand, generated = built(cluster, path), built(cluster, folder)
    assert by_hand.keys() == generated.keys()
    assert config_in(by_hand, tmp_path).registry == config_in(generated, tmp_path).registry
    for role in (
        ("Role", "lowtide-registry"),
        ("ClusterRole", f"lowtide-webhook-{objects()[0]['metadata']['namespace']}"),
    ):
        assert by_hand[role] == generated[role]
    assert cleaner_pod(by_hand) == cleaner_pod(generated)
    notes = by_hand["Deployment", "lowtide-webhook"]["spec"]["template"]["metadata"]["annotations"]
    assert notes["lowtide.dev/config"] == by_hand["ConfigMap", "lowtide"]["data"]["config.yaml"]


def test_a_second_registry_in_the_namespace_does_not_replace_the_first_ones_install(cluster, init, folder, tmp_path):
    init(deployments.plain()).expect(0)
    cluster.kubectl("apply", "-k", folder)
    assert "would replace" in init(deployments.plain("second"), folder=tmp_path / "second").expect(2).stderr
    cluster.api.delete("Deployment", "registry", "registry")
    init(deployments.plain("second")).expect(0)


def test_the_folder_of_a_running_install_is_not_turned_to_another_registry(cluster, init, folder):
    init(deployments.plain()).expect(0)
    (config := folder / "config.yaml").write_text(
        config.read_text().replace("namespace: registry", "namespace: lowtide")
    )
    assert "the install in the namespace lowtide" in init(deployments.plain("second")).expect(2).stderr


def test_crds_stay_among_the_files_while_a_gitops_tool_would_prune_them(api, cluster, lowtide, init, folder):
    crd = ("CustomResourceDefinition", "imagelifecyclepolicies.lowtide.dev")
    api.patch(api.get(*crd), {"metadata": {"annotations": None, "labels": {"kustomize.toolkit.fluxcd.io/name": "a"}}})
    init(deployments.plain()).expect(0)
    assert crd not in built(cluster, folder)
    shutil.rmtree(folder)
    lowtide.program = released.program()
    lowtide("init", "--deployment", "registry/registry", "-o", folder, config=None, kubeconfig=cluster.kubeconfig)
    lowtide.program = (LOWTIDE,)
    assert "CRDs stay" in init(deployments.plain()).expect(0).stdout
    assert built(cluster, folder)[crd]["metadata"]["annotations"]["kustomize.toolkit.fluxcd.io/prune"] == "disabled"
    cluster.kubectl("apply", "-k", folder)
    init(deployments.plain()).expect(0)
    assert crd not in built(cluster, folder)
