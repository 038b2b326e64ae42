"""What `lowtide init` makes of registries as people deploy them."""

import base64
import json

import pytest
import yaml

from lowtide.errors import ConfigError
from lowtide_cleaner.install import overlay
from lowtide_cleaner.install.config import config_for, instance_for
from lowtide_cleaner.install.discovery import Installs, RegistryObjects
from lowtide_cleaner.install.folder import Folder
from lowtide_cleaner.install.site import Options
from lowtide_cleaner.install.survey import survey
from testbed.builders.deployments import (
    as_stateful_set,
    configured,
    dvcr,
    dvcr_1_10,
    env,
    helm_chart,
    mount,
    plain,
    pod_of,
    secret,
    tls_secret,
)
from testbed.builders.objects import build, cron_job

S3 = {"REGISTRY_STORAGE": "s3", "REGISTRY_STORAGE_S3_BUCKET": "images", "REGISTRY_STORAGE_S3_REGION": "eu-west-1"}
REDIS = {"REGISTRY_STORAGE_CACHE_BLOBDESCRIPTOR": "redis", "REGISTRY_REDIS_ADDR": "redis:6379"}


class Install:
    def __init__(self, objects, **flags):
        named = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}

        def lookup(kind, name):
            decode = base64.b64decode if kind == "Secret" else str.encode
            return (obj := named.get((kind, name))) and {key: decode(value) for key, value in obj["data"].items()}

        services = [obj for obj in objects if obj["kind"] == "Service"]
        jobs = [obj for obj in objects if obj["kind"] == "CronJob"]
        found = RegistryObjects(
            objects[0], services, lookup, lambda name: named["PersistentVolumeClaim", name], [], jobs
        )
        meta = objects[0]["metadata"]
        options = Options(meta["namespace"], objects[0]["kind"].lower(), meta["name"], **flags)
        site = survey(found, options)
        config = config_for(site, options, {}, None)
        files = overlay.render(site, options, config, "lowtide init")
        self.registry, self.notes = config["registry"], "".join(site.notes)
        self.root = self.registry["storage"].get("filesystem", {}).get("rootdirectory")
        self.pod = yaml.safe_load(files["cleaner.yaml"])["spec"]["jobTemplate"]["spec"]["template"]["spec"]
        self.container = self.pod["containers"][0]
        self.secrets = {
            (volume["secret"]["secretName"], item["key"])
            for volume in self.pod.get("volumes", [])
            if "secret" in volume
            for item in volume["secret"]["items"]
        }
        assert "must-not-leak" not in "".join(files.values()) + repr(site)


def on(**volume):
    return plain(pod={"volumes": [{"name": "data", **volume}]})


def with_tls(host, ca=True):
    objects = plain(env=env(REGISTRY_HTTP_TLS_CERTIFICATE="/certs/tls.crt"))
    return [*mount(objects, "/certs", {"secret": {"secretName": "tls"}}), tls_secret("tls", "registry", host, ca)]


def storing_in(root):
    return {"storage": {"filesystem": {"rootdirectory": root}}}


def secret_keys(install):
    return {entry["name"]: tuple(entry["valueFrom"]["secretKeyRef"].values()) for entry in install.container["env"]}


def from_secret(variable, name, key):
    return {"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}


def pull_secret(*hosts):
    auths = {host: {"username": host, "password": "must-not-leak"} for host in hosts}
    return secret("pull", "registry", **{".dockerconfigjson": json.dumps({"auths": auths})})


def test_dvcr_from_1_10_is_reached_as_its_admin():
    install = Install(dvcr_1_10())
    assert install.registry == Install(dvcr()).registry
    assert install.secrets == {("dvcr-tls", "ca.crt"), ("dvcr-secrets", "passwordRW")}


def test_a_stateful_sets_claim_comes_from_its_template():
    install = Install(as_stateful_set(plain()))
    assert install.registry["workload"] == "statefulset/registry"
    assert install.pod["volumes"] == [{"name": "storage", "persistentVolumeClaim": {"claimName": "data-registry-0"}}]


@pytest.mark.parametrize("place", ["docker", "docker/registry/v2"])
def test_a_volume_below_the_root_is_mounted_as_the_registry_has_it(place):
    mounts = [{"name": "data", "mountPath": f"/srv/{place}"}]
    install = Install(plain(env=env(REGISTRY_STORAGE_FILESYSTEM_ROOTDIRECTORY="/srv"), volumeMounts=mounts))
    assert install.container["volumeMounts"][0]["mountPath"] == f"{install.root}/{place}"


@pytest.mark.parametrize(
    ("image", "stated", "path_style"),
    [("registry:2.8.3", "false", True), ("registry:3.0.0", "", False), ("registry:3", "true", True), ("own", "", None)],
)
def test_addressing_is_that_of_the_registrys_version(image, stated, path_style):
    more = env(REGISTRY_STORAGE_S3_REGIONENDPOINT="http://s3:9000", REGISTRY_STORAGE_S3_FORCEPATHSTYLE=stated)
    install = Install(plain(image=image, env=[*env(**S3, REGISTRY_STORAGE_S3_V4AUTH="true"), *more]))
    assert install.registry["storage"]["s3"].get("forcepathstyle") == path_style


def test_redis_is_reached_with_the_registrys_secret_unless_it_is_in_its_pod():
    variables = [*env(**REDIS, REGISTRY_REDIS_DB="2"), from_secret("REGISTRY_REDIS_PASSWORD", "cache", "pass")]
    install = Install([*plain(env=variables), secret("cache", "registry", **{"pass": "must-not-leak"})])
    redis = {"addrs": ["redis:6379"], "db": 2, "passwordFile": "/etc/lowtide-redis/password/password"}
    assert (install.registry["redis"], install.secrets, install.notes) == (redis, {("cache", "pass")}, "")
    beside = Install(plain(env=env(**REDIS | {"REGISTRY_REDIS_ADDR": "localhost:6379"})))
    assert "redis" not in beside.registry and "must restart" in beside.notes


def test_proxy_variables_come_along_but_no_password():
    variables = env(NO_PROXY=".svc,10.0.0.0/8", http_proxy="http://me:must-not-leak@proxy:3128")
    theirs = from_secret("HTTPS_PROXY", "proxy", "url")
    install = Install([*plain(env=[*variables, theirs]), secret("proxy", "registry", url="http://a:must-not-leak@b")])
    assert install.container["env"] == [theirs, variables[0]]
    assert "http_proxy holds a password" in install.notes and "must-not-leak" not in install.notes


def test_a_pull_secret_serves_as_credentials_and_for_the_images():
    objects = [*plain(pod={"imagePullSecrets": [{"name": "theirs"}]}), pull_secret("hub.example.com")]
    install = Install(objects, credentials_secret="pull", image_pull_secrets=("pull", "theirs"))
    assert install.registry["dockerConfigFile"] and install.secrets == {("pull", ".dockerconfigjson")}
    assert install.pod["imagePullSecrets"] == [{"name": "theirs"}, {"name": "pull"}]


def test_the_charts_own_collector_is_named_until_it_is_suspended():
    job = cron_job("hub-garbage-collector")
    container = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]
    container["command"] = ["/bin/registry", "garbage-collect", "config.yml"]
    assert "garbageCollect.enabled=false" in Install([*plain(), job, cron_job("backup")]).notes
    assert "collector" not in Install([*plain(), job.with_(spec={"suspend": True}), cron_job("backup")]).notes


@pytest.mark.parametrize(
    ("earlier", "owner", "instance"),
    [
        ({}, None, "ours"),
        ({}, "theirs", "ours"),
        ({}, "ours", None),
        ({"namespace": "ours"}, None, None),
        ({"namespace": "ours"}, "theirs", "ours"),
        ({"namespace": "ours", "instance": "chosen"}, "ours", "chosen"),
        ({"namespace": "copied", "instance": "copied"}, None, "ours"),
    ],
)
def test_only_the_install_that_has_the_shipped_names_keeps_them(earlier, owner, instance):
    assert instance_for(Installs(owner), Options("ours", "deployment", "registry"), earlier) == instance


def test_policies_stay_as_written_and_a_strangers_file_is_not_applied_unasked(tmp_path):
    Folder(tmp_path).write({"a.yaml": "1"})
    (tmp_path / "policies.yaml").write_text("a draft")
    with pytest.raises(ConfigError, match="now applies that file"):
        Folder(tmp_path).write({"policies.yaml": "# none"})
    (tmp_path / "policies.yaml").unlink()
    Folder(tmp_path).write({"policies.yaml": "# none"})
    (tmp_path / "policies.yaml").write_bytes(b"mine \xe9\r\n")
    Folder(tmp_path).write({"policies.yaml": "# none"})
    assert (tmp_path / "policies.yaml").read_bytes() == b"mine \xe9\r\n"


def test_a_bucket_is_reached_with_the_registrys_secret_and_no_volume():
    key = {"name": "REGISTRY_STORAGE_S3_SECRETKEY", "valueFrom": {"secretKeyRef": {"name": "s3", "key": "theirs"}}}
    objects = plain(env=[*env(**S3), key], envFrom=[{"secretRef": {"name": "s3"}}])
    install = Install([*objects, secret("s3", "registry", theirs="must-not-leak", AWS_ACCESS_KEY_ID="must-not-leak")])
    assert install.registry["storage"] == {"s3": {"bucket": "images", "region": "eu-west-1"}}
    assert secret_keys(install) == {
        "AWS_ACCESS_KEY_ID": ("s3", "AWS_ACCESS_KEY_ID"),
        "AWS_SECRET_ACCESS_KEY": ("s3", "theirs"),
    }
    assert install.pod.keys() == {"containers"}


def test_s3_keys_in_the_config_file_need_a_secret_of_their_own():
    objects = configured(plain(), {"storage": {"s3": {"bucket": "images", "secretkey": "must-not-leak"}}})
    ours = secret("ours", "registry", AWS_ACCESS_KEY_ID="must-not-leak", AWS_SECRET_ACCESS_KEY="must-not-leak")
    assert {name for name, _ in secret_keys(Install([*objects, ours], s3_secret="ours")).values()} == {"ours"}


def test_the_official_image_caches_and_runs_as_root():
    install = Install(plain())
    assert install.registry["url"] == "http://registry.registry.svc:5000"
    assert "REGISTRY_STORAGE_CACHE_BLOBDESCRIPTOR=none" in install.notes
    assert install.pod["securityContext"] == {"runAsNonRoot": False, "runAsUser": 0, "runAsGroup": 0}
    assert install.container["securityContext"]["capabilities"]["add"] == ["CHOWN", "DAC_OVERRIDE"]
    assert "securityContext" not in Install(plain(securityContext={"capabilities": {"drop": ["ALL"]}})).container


def test_the_helm_chart():
    objects = [*helm_chart(), secret("mine", "ci", password="x")]
    install = Install(objects, credentials_secret="mine")
    assert install.registry["url"] == "https://hub-docker-registry.ci.svc.cluster.local:5000"
    assert install.registry["username"] == "builder"
    assert install.secrets == {("hub-tls", "tls.crt"), ("mine", "password")}
    assert install.pod["securityContext"]["supplementalGroups"] == [1000]
    assert "fsGroup" not in install.pod["securityContext"]


def test_variables_override_the_file_in_the_kubelets_order():
    root = "REGISTRY_STORAGE_FILESYSTEM_ROOTDIRECTORY"
    objects = configured(plain(), storing_in("/var/lib/registry/file"))
    objects.append(secret("vars", "registry", STORAGE_FILESYSTEM_ROOTDIRECTORY="/var/lib/registry/from", dir="ref"))
    container = pod_of(objects)["containers"][0]
    assert (Install(objects).root, Install(objects).notes) == ("/var/lib/registry/file", "")
    container["envFrom"] = [{"prefix": "REGISTRY_", "secretRef": {"name": "vars"}}]
    container["env"] = [{"name": root, "valueFrom": {"secretKeyRef": {"name": "no", "key": "a", "optional": True}}}]
    assert Install(objects).root == "/var/lib/registry/from"
    container["env"] = [{"name": "DIR", "valueFrom": {"secretKeyRef": {"name": "vars", "key": "dir"}}}]
    container["env"] += env(**{root: "/var/lib/registry/$(DIR)/"})
    assert Install(objects).root == "/var/lib/registry/ref"


@pytest.mark.parametrize(
    "fields",
    [
        {"args": ["/conf/config.yml"]},
        {"command": ["sh", "-c", "exec registry serve '/conf/config.yml'"]},
        {"command": ["registry", "serve"], "env": env(REGISTRY_CONFIGURATION_PATH="/conf/config.yml")},
        {"args": ["serve", "$(FILE)"], "env": env(FILE="config.yml"), "workingDir": "/conf"},
    ],
)
def test_the_configs_path(fields):
    assert Install(configured(plain(**fields), storing_in("/var/lib/registry/a"), "/conf")).root.endswith("/a")


def test_version_3_ignores_a_file_at_version_2s_path():
    config = storing_in("/var/lib/registry/a")
    assert Install(configured(plain(image="registry:3"), config)).root == "/var/lib/registry"
    assert Install(configured(plain(image="registry:3"), config, "/etc/distribution")).root.endswith("/a")


def test_a_config_in_a_projected_secret_by_sub_path():
    text = yaml.safe_dump(storing_in("/var/lib/registry/a") | {"http": {"prefix": "/hub/", "secret": "must-not-leak"}})
    volume = {"projected": {"sources": [{"secret": {"name": "conf", "items": [{"key": "k", "path": "d/f"}]}}]}}
    objects = mount(plain(), "/etc/docker/registry/config.yml", volume, subPath="d/f")
    install = Install([*objects, secret("conf", "registry", k=text)])
    assert (install.root, install.registry["url"]) == ("/var/lib/registry/a", "http://registry.registry.svc:5000/hub")


def test_a_root_below_a_mount_with_a_sub_path_and_a_sidecar():
    objects = plain(
        env=env(REGISTRY_STORAGE_FILESYSTEM_ROOTDIRECTORY="/data/store"),
        volumeMounts=[{"name": "data", "mountPath": "/data/", "subPath": "team"}],
    )
    pod_of(objects)["containers"].insert(0, {"name": "registry-ui", "image": "joxit/docker-registry-ui"})
    install = Install(objects)
    assert install.container["volumeMounts"] == [
        {"name": "storage", "mountPath": "/var/lib/registry", "subPath": "team"}
    ]
    assert install.root == "/var/lib/registry/store"


@pytest.mark.parametrize(
    ("objects", "pinned"),
    [
        (plain(), True),
        (on(hostPath={"path": "/srv"}), True),
        (plain(mode="ReadWriteMany"), False),
        (on(nfs={"server": "nas", "path": "/srv"}), False),
    ],
)
def test_only_a_volume_on_one_node_pins_the_cleaner(objects, pinned):
    assert ("podAffinity" in Install(objects).pod.get("affinity", {})) == pinned


def test_a_headless_service_is_the_last_choice_and_has_the_pods_port():
    deployment, service, claim = plain(port=80)
    headless = build("v1", "Service", "all", "registry", spec=service["spec"] | {"clusterIP": "None"})
    assert Install([deployment, headless, service, claim]).registry["url"] == "http://registry.registry.svc:80"
    assert Install([deployment, headless, claim]).registry["url"] == "http://all.registry.svc:5000"


def test_the_url_is_one_that_the_certificate_covers():
    assert Install(with_tls("*.registry.svc")).secrets == {("tls", "ca.crt")}
    assert Install(with_tls("registry")).registry["url"] == "https://registry:5000"
    outside = Install(with_tls("hub.example.com"), registry_url="https://hub.example.com")
    assert outside.secrets == {("tls", "ca.crt")}


@pytest.mark.parametrize(
    ("objects", "flags", "message"),
    [
        (plain(mode="ReadWriteOncePod"), {}, "ReadWriteOncePod"),
        (on(emptyDir={}), {}, "emptyDir volume"),
        (plain(volumeMounts=[]), {}, "on no volume"),
        (mount(plain(), "/var/lib/registry/docker", {"emptyDir": {}}), {}, "emptyDir volume"),
        (mount(plain(), "/var/lib/registry/docker/registry/v2/blobs", {"emptyDir": {}}), {}, "only part of"),
        (as_stateful_set(plain(), replicas=2), {}, "claim 'data' of its own"),
        (plain(env=env(**REDIS, REGISTRY_REDIS_PASSWORD="must-not-leak")), {}, "--redis-secret"),
        (plain(env=env(**REDIS, REGISTRY_REDIS_TLS_CERTIFICATE="/a")), {}, "client certificate"),
        ([*plain(), pull_secret("a", "b")], {"credentials_secret": "pull"}, "no account for registry.registry.svc"),
        (
            plain(volumeMounts=[{"name": "data", "mountPath": "/var", "subPathExpr": "$(POD)"}]),
            {},
            "depends on its Pod",
        ),
        (plain(env=env(REGISTRY_STORAGE="gcs")), {}, "driver is gcs"),
        (plain(env=env(**S3, REGISTRY_STORAGE_S3_SECRETKEY="must-not-leak")), {}, "--s3-secret"),
        (plain(env=env(**S3)), {"s3_secret": "absent"}, "no Secret absent"),
        (plain(env=env(REGISTRY_STORAGE_S3_SECRETKEY="{must-not-leak")), {}, "not valid YAML"),
        (plain(env=env(REGISTRY_PROXY_REMOTEURL="https://hub.invalid")), {}, "pull-through cache"),
        (plain(env=env(REGISTRY_HTTP_ADDR="127.0.0.1:5001")), {}, "--registry-url"),
        (plain(env=env(REGISTRY_AUTH_TOKEN_REALM="https://auth.invalid")), {}, "--credentials-secret"),
        (plain(env=env(REGISTRY_HTTP_TLS_CERTIFICATE="/baked.crt")), {}, "--ca-secret"),
        (plain(securityContext={"runAsNonRoot": True}), {}, "--user"),
        (mount(plain(), "/etc/docker/registry", {"emptyDir": {}}), {}, "--registry-config"),
        (plain(), {"container": "hub"}, "one of: registry"),
        (helm_chart(), {}, "--credentials-secret"),
        (helm_chart(), {"credentials_secret": "absent"}, "no Secret absent"),
        (with_tls("hub.example.com"), {}, "is for hub.example.com"),
        (dvcr(), {"ca_secret": "dvcr-tls:tls.key"}, "private key"),
        (dvcr(), {"ca_secret": "dvcr-secrets:salt"}, "no PEM certificate"),
    ],
)
def test_what_cannot_work_is_named(objects, flags, message):
    with pytest.raises(ConfigError, match=message) as caught:
        Install(objects, **flags)
    assert "must-not-leak" not in str(caught.value)


def test_a_folder_loses_only_what_init_wrote(tmp_path):
    Folder(tmp_path).write({"a.yaml": "1", "old/b.yaml": "1"})
    (tmp_path / "mine.yaml").write_text("mine")
    Folder(tmp_path).write({"a.yaml": "2"})
    assert {path.name: path.read_text() for path in tmp_path.rglob("*.yaml")} == {"a.yaml": "2", "mine.yaml": "mine"}

    (tmp_path / "a.yaml").write_text("edited")
    for files in ({"a.yaml": "3"}, {"new.yaml": "3"}, {"a.yaml": "edited", "mine.yaml": "3"}):
        with pytest.raises(ConfigError, match="nothing was written"):
            Folder(tmp_path).write(files)
    assert {path.read_text() for path in tmp_path.rglob("*.yaml")} == {"edited", "mine"}


def test_someone_elses_folder_is_refused(tmp_path):
    (tmp_path / "config.yaml").write_text("theirs")
    for path in (tmp_path, tmp_path / "config.yaml"):
        with pytest.raises(ConfigError, match="did not write it"):
            Folder(path)
