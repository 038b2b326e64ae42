"""Lowtide as pip installs it, run outside the checkout. It needs the network for pip, and no node."""

import json
import subprocess
import sys

import pytest
import yaml

from testbed import PROJECT
from testbed.builders import deployments, images, objects
from testbed.servers.certificates import from_plain_ca
from testbed.servers.cluster import Cluster
from testbed.servers.processes import free_port, run
from testbed.servers.product import config_for
from testbed.servers.receiver import Receiver
from testbed.servers.redis import Redis
from testbed.servers.registry import Registry
from testbed.servers.tools import tool


def pip(*args):
    # With the machine's own environment, which says how to reach the package index.
    done = subprocess.run([sys.executable, "-m", "pip", *args], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module", params=["wheel on the images' Python", "repository"])
def installed(request, tmp_path_factory):
    """The folder with its programs."""
    folder, python, source = tmp_path_factory.mktemp("installed"), sys.executable, f"git+{PROJECT.as_uri()}"
    if request.param != "repository":
        run(python, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=PROJECT)
        python, source = tool("python3.13"), f"{next(folder.glob('*.whl'))}[s3,redis]"
    run(python, "-m", "venv", "--without-pip", folder / "venv")
    pins = ["--constraint", PROJECT / "requirements/runtime.txt"]
    pip("--python", folder / "venv", "install", "--no-compile", *pins, source)
    return folder / "venv/bin"


@pytest.mark.timeout(900)
def test_an_installed_package_cleans_and_writes_an_overlay(installed, cluster, registry, controller, tmp_path):
    def lowtide(*args, kubeconfig):
        return run(installed / "lowtide", *args, cwd=tmp_path, env={"KUBECONFIG": kubeconfig, "PYTHONPATH": ""})

    kept, gone = (controller.provision(objects.virtual_image(name)) for name in ("kept", "gone"))
    cluster.api.delete(gone)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_for(registry)))
    cleaner = cluster.kubeconfig_for("lowtide-cleaner")
    result = lowtide("--config", "config.yaml", "gc", "auto-cleanup", "-o", "json", kubeconfig=cleaner)
    assert json.loads(result.stdout)["freedBytes"] > 0
    images.assert_gone(registry, objects.image_of(gone))
    images.assert_pulls(registry, objects.image_of(kept))

    for obj in deployments.plain():
        cluster.api.create(obj)
    lowtide("init", "--deployment", "registry/registry", "-o", "overlay", kubeconfig=cluster.kubeconfig)
    for folder, made in (("overlay", "cronjob.batch/lowtide-cleaner"), ("overlay/uninstall", "job.batch/lowtide-un")):
        assert made in cluster.kubectl("apply", "--dry-run=server", "-k", tmp_path / folder).stdout
    assert "--listen" in run(installed / "lowtide-webhook", "--help", cwd=tmp_path).stdout


@pytest.mark.timeout(900)
@pytest.mark.parametrize("installed", ["wheel on the images' Python"], indirect=True)
def test_every_client_trusts_a_plain_ca_and_no_other(installed, tmp_path):
    ca, certificate, key = from_plain_ca(tmp_path / "ours")
    stranger = from_plain_ca(tmp_path / "theirs")[0]
    serving = {"tls-cert-file": certificate, "tls-private-key-file": key}
    serving |= {"service-account-key-file": key, "service-account-signing-key-file": key}
    port = free_port()
    redis_tls = (f"tls-port {port}", f"tls-cert-file {certificate}", f"tls-key-file {key}", "tls-auth-clients no")
    empty = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"

    def answer(request):
        """As a chat's webhook, and as an empty bucket."""
        is_key = request.path.startswith("/images/") and "list-type" not in request.path
        return (404, {}, b"<Error><Code>NoSuchKey</Code></Error>") if is_key else (200, {}, empty)

    (tmp_path / "cluster").mkdir()
    with (
        Cluster(tmp_path / "cluster", (ca, key), serving) as cluster,
        Registry(tmp_path / "store", tls=(ca, certificate, key)) as registry,
        Redis(tmp_path / "redis", *redis_tls) as redis,
        Receiver(answer, tls=(certificate, key)) as server,
    ):
        (url_file := tmp_path / "url").write_text(server.url)
        config = config_for(registry) | {"namespace": "default", "notify": {"urlFile": str(url_file)}}
        config["registry"]["redis"] = redis.config | {"addrs": [f"127.0.0.1:{port}"], "tls": True, "caFile": str(ca)}

        def lowtide(*args, **changes):
            (file := tmp_path / "config.yaml").write_text(json.dumps(objects.merged(config, changes)))
            env = {"KUBECONFIG": cluster.kubeconfig, "SSL_CERT_FILE": ca, "AWS_CA_BUNDLE": ca, "PYTHONPATH": ""}
            done = run(installed / "lowtide", "--config", file, *args, env=env, cwd=tmp_path, check=False)
            return done.stdout + done.stderr

        # Python's own default would refuse it.
        strict = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=5)"
        assert (
            "key usage"
            in run(installed / "python", "-c", strict, server.url, env={"SSL_CERT_FILE": ca}, check=False).stderr
        )

        assert "Removed 0 images" in lowtide("gc", "auto-cleanup") and len(server.requests) == 1
        assert "Nothing to remove" in lowtide("gc", "check", "--registry-url", registry.url)
        s3 = {"bucket": "images", "regionendpoint": server.url, "accesskey": "dummy", "secretkey": "dummy"}
        assert "Nothing to remove" in lowtide("gc", "check", registry={"storage": {"filesystem": None, "s3": s3}})

        assert "CERTIFICATE_VERIFY_FAILED" in lowtide("gc", "auto-cleanup", registry={"caFile": str(stranger)})
        cluster.kubeconfig.write_text(cluster.kubeconfig.read_text().replace(str(ca), str(stranger)))
        assert "CERTIFICATE_VERIFY_FAILED" in lowtide("gc", "check")
