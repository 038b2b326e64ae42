import json
import os

import pytest

from lowtide.connections import proxy_for
from lowtide.errors import ConfigError
from lowtide.kube import Kube


def test_proxies_are_chosen_as_in_go(monkeypatch):
    variables = {"HTTPS_PROXY": "proxy:3128", "HTTP_PROXY": "http://plain", "NO_PROXY": ".svc,10.0.0.0/8"}
    monkeypatch.setattr(os, "environ", variables)
    assert (proxy_for("https://s3.example.com"), proxy_for("http://chat")) == ("http://proxy:3128", "http://plain")
    assert {proxy_for(f"https://{host}:9000") for host in ("minio.a.svc", "10.1.2.3", "127.0.0.1")} == {None}


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "no-such-plugin"}}, "no-such-plugin"),
        ({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"}}, "plugin false"),
        ({"auth-provider": {"name": "azure"}}, "plugin azure"),
        (None, "no user 'me'"),
    ],
)
def test_credentials_that_fail_do_not_make_an_anonymous_user(tmp_path, user, message):
    config = {
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "me", "user": user}] if user else [],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "me"}}],
        "current-context": "a",
    }
    (file := tmp_path / "kubeconfig").write_text(json.dumps(config))
    with pytest.raises(ConfigError, match=message):
        Kube.connect(file=file)
