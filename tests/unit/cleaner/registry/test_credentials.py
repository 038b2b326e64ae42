import base64
import json
import os

import pytest

from lowtide.errors import ConfigError
from lowtide_cleaner.registry.credentials import in_secret, of_user

LOGIN = {"auth": base64.b64encode(b"me:pass:word").decode()}


@pytest.fixture
def docker(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"DOCKER_CONFIG": str(tmp_path)})
    monkeypatch.setenv("PATH", str(tmp_path))
    return lambda **config: (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")


@pytest.mark.parametrize("key", ["hub.example.com", "https://hub.example.com/v1/", "HUB.example.com:443"])
def test_a_login_goes_only_to_its_own_host(docker, key):
    docker(auths={key: LOGIN}, psFormat="table")
    assert of_user("https://hub.example.com") == ("me", "pass:word")
    assert of_user("https://hub.example.com:5000") is of_user("https://other.example.com") is None


def test_a_helper_is_asked_and_one_that_is_missing_is_named(docker, tmp_path):
    script = """#!/bin/sh\nread -r host\n[ "$host" = hub ] || { echo credentials not found in keychain; exit 1; }\n"""
    (helper := tmp_path / "docker-credential-ring").write_text(script + """echo '{"Username":"a","Secret":"b"}'""")
    helper.chmod(0o755)
    docker(auths={"hub": {}}, credsStore="ring", credHelpers={"cloud": "absent"})
    assert (of_user("https://hub"), of_user("https://other")) == (("a", "b"), None)
    with pytest.raises(ConfigError, match="docker-credential-absent"):
        of_user("https://cloud")


@pytest.mark.parametrize(
    "data", [b"hunter2", b'{"auths": {"a": {"auth": "hunter2"}}}', b'{"auths": "hunter2"}', b"\xff"]
)
def test_a_bad_secret_is_not_quoted(data):
    with pytest.raises(ConfigError) as raised:
        in_secret(data, "http://registry", "the Secret")
    assert "hunter2" not in str(raised.value)
