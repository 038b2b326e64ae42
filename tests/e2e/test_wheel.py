"""Lowtide as pip installs it, run outside the checkout. It needs the network for pip, and no node."""

import json
import subprocess
import sys

import pytest
import yaml

from testbed import PROJECT
from testbed.builders import deployments, images, objects
from testbed.servers.processes import run
from testbed.servers.product import config_for


def pip(*args):
    # With the machine's own environment, which says how to reach the package index.
    done = subprocess.run([sys.executable, "-m", "pip", *args], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def wheel(folder):
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=PROJECT)
    return next(folder.glob("*.whl"))


def repository(_):
    return f"git+{PROJECT.as_uri()}"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", [wheel, repository])
def test_an_installed_package_cleans_and_writes_an_overlay(source, cluster, registry, controller, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pins = ["--constraint", PROJECT / "requirements/runtime.txt"]
    pip("--python", tmp_path / "venv", "install", "--no-compile", *pins, source(tmp_path / "dist"))

    def lowtide(*args, kubeconfig):
        return run(tmp_path / "venv/bin/lowtide", *args, cwd=tmp_path, env={"KUBECONFIG": kubeconfig, "PYTHONPATH": ""})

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
    assert "--listen" in run(tmp_path / "venv/bin/lowtide-webhook", "--help", cwd=tmp_path).stdout
