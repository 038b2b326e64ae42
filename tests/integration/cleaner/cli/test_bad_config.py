"""Each mistake gets one message that names it, and no traceback."""

import json
import subprocess

import pytest

from testbed.servers.processes import free_port
from testbed.servers.tools import LOWTIDE

COMMANDS = pytest.mark.parametrize("command", ["check", "auto-cleanup"])


def assert_one_message(result, code, *words):
    told = result.expect(code).stdout + result.stderr
    [line] = [line for line in told.splitlines() if words[0] in line]
    assert all(word in line for word in words), told
    assert len(told.splitlines()) <= 3, told


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"gc": {"minAeg": "1h"}}, ["gc.minAeg", "gc.minAge"]),
        ({"gc": {"maxDeletePercent": "half"}}, ["gc.maxDeletePercent", "number"]),
        ({"gc": {"settle": "soon"}}, ["gc.settle"]),
        ({"profiles": ["dekhouse"]}, ["dekhouse", "deckhouse"]),
        ({"registry": {"storage": None}}, ["registry.storage"]),
        ({"registry": {"url": None}}, ["registry.url"]),
    ],
)
def test_a_mistake_in_the_file(cluster, registry, lowtide, sections, words):
    assert_one_message(lowtide("gc", "auto-cleanup", **sections), 2, *words)


@COMMANDS
def test_a_missing_folder(cluster, registry, lowtide, tmp_path, command):
    missing = tmp_path / "missing"
    storage = {"filesystem": {"rootdirectory": str(missing)}}
    assert_one_message(lowtide("gc", command, registry={"storage": storage}), 2, str(missing))
    assert not missing.exists()


def test_a_missing_config_file(lowtide, tmp_path):
    missing = tmp_path / "missing.yaml"
    assert_one_message(lowtide("gc", "check", config=None, env={"LOWTIDE_CONFIG": missing}), 2, str(missing))


def test_a_missing_password_file(cluster, registry, lowtide, tmp_path):
    login = {"username": "tester", "passwordFile": str(tmp_path / "missing")}
    assert_one_message(lowtide("gc", "auto-cleanup", registry=login), 2, login["passwordFile"])


def test_a_missing_namespace(cluster, registry, lowtide):
    assert_one_message(lowtide("gc", "auto-cleanup", namespace="nowhere", kubeconfig=cluster.kubeconfig), 2, "nowhere")


def test_an_unknown_context(cluster, registry, lowtide):
    assert_one_message(lowtide("gc", "check", "--context", "nowhere"), 2, "nowhere", "--context")


@COMMANDS
def test_an_unreachable_api_server(cluster, registry, lowtide, tmp_path, command):
    config = json.loads(cluster.kubeconfig.read_text())
    address = config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{free_port()}"
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
    result = lowtide("gc", command, kubeconfig=kubeconfig)
    assert result.code in (1, 3)
    assert_one_message(result, result.code, address, "KUBECONFIG")


def test_an_unreachable_registry(cluster, registry, lowtide):
    registry.stop()
    assert_one_message(lowtide("gc", "auto-cleanup"), 3, registry.url, "running")


def test_nan_does_not_turn_the_brake_off(lowtide):
    assert "from 0 to 100" in lowtide("gc", "auto-cleanup", "--max-delete-percent", "nan").expect(2).stderr


def test_a_result_that_cannot_be_written_is_one_message(registry):
    command = [LOWTIDE, "gc", "run", "--root", registry.root, "--dry-run", "-o", "json"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, timeout=60, check=False)
    [message] = done.stderr.splitlines()
    assert (done.returncode, "standard output" in message) == (1, True)
