"""Starting, registering and serving."""

import base64
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from lowtide_webhook.app import MAX_REVIEW_BYTES
from testbed import PROJECT
from testbed.builders.objects import is_annotated, virtual_disk
from testbed.servers.processes import Process, free_port, run, wait_for
from testbed.servers.product import Webhook
from testbed.servers.tools import LOWTIDE_WEBHOOK

KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
SECRET = ("Secret", "lowtide-webhook-tls", "lowtide")


def registered(api):
    return [api.get(*SECRET), *(api.get(kind, "lowtide") for kind in KINDS)]


def entries(api):
    return [entry for kind in KINDS for entry in api.get(kind, "lowtide").get("webhooks", [])]


@pytest.fixture
def start_fails(cluster, tmp_path):
    """The exit code and the one line that the webhook prints."""

    def start(config="profiles: [deckhouse]", port=None, kubeconfig=None):
        (tmp_path / "config.yaml").write_text(config)
        env = {"KUBECONFIG": kubeconfig or cluster.kubeconfig_for("lowtide-webhook")}
        env["LOWTIDE_CONFIG"] = tmp_path / "config.yaml"
        done = run(LOWTIDE_WEBHOOK, "--url", f"https://127.0.0.1:{port or free_port()}", env=env, check=False)
        (line,) = done.stderr.splitlines()
        return done.returncode, line

    return start


def test_it_intercepts_only_its_kinds_and_writer_pods_and_fails_open(api, webhook):
    assert {entry["failurePolicy"] for entry in entries(api)} == {"Ignore"}
    intercepted = {
        (resource.removesuffix("/status"), *entry["objectSelector"].get("matchLabels", {}).values())
        for entry in entries(api)
        for rule in entry["rules"]
        for resource in rule["resources"]
    }
    kinds = {("clustervirtualimages",), ("virtualimages",), ("virtualdisks",)}
    kinds |= {("imagelifecyclepolicies",), ("datasets",), ("datalifecyclepolicies",)}
    assert intercepted == kinds | {("pods", "true"), ("pods", "dvcr-data-importer")}


def test_without_profiles_it_intercepts_only_labelled_pods(cluster, api, tmp_path):
    with Webhook(cluster, tmp_path, profiles=[]):
        selectors = [
            entry["objectSelector"] for entry in entries(api) if entry["rules"][0]["apiGroups"] != ["lowtide.dev"]
        ]
        assert selectors == [{"matchLabels": {"lowtide.dev/writer": "true"}}] * 2


def test_applying_again_and_restarting_change_nothing(cluster, api, webhook, proxy, tmp_path):
    selector = {"matchExpressions": [{"key": "provider", "operator": "DoesNotExist"}]}
    api.patch(
        api.path(KINDS[0], "lowtide"), [{"op": "add", "path": "/webhooks/0/namespaceSelector", "value": selector}]
    )
    before = registered(api)
    cluster.kubectl("apply", "-k", PROJECT / "manifests")
    with Webhook(cluster, tmp_path, url=webhook.url, kubeconfig=proxy.kubeconfig_for("lowtide-webhook")):
        assert {method for method, _ in proxy.requests} == {"GET"}
    assert registered(api) == before


def test_two_replicas_that_start_at_once_share_one_ca(cluster, api, proxy, tmp_path):
    kubeconfig = proxy.kubeconfig_for("lowtide-webhook")
    first = Webhook(cluster, tmp_path / "first", kubeconfig=kubeconfig)
    second = Webhook(cluster, tmp_path / "second", kubeconfig=kubeconfig, url=first.url)
    writes = proxy.hang("/secrets/", method="PUT")
    with ThreadPoolExecutor() as pool:
        try:
            starts = [pool.submit(replica.start) for replica in (first, second)]
            wait_for(lambda: writes.hits == 2, "both replicas to offer a CA of their own")
            writes.lift()
            assert [start.result().request("GET", "/healthz").status for start in starts] == [200, 200]
        finally:
            first.kill()
            second.kill()
    assert {entry["clientConfig"]["caBundle"] for entry in entries(api)} == {api.get(*SECRET)["data"]["ca.crt"]}


def test_a_new_certificate_is_served_without_a_restart(api, webhook):
    api.patch(api.path(*SECRET), {"data": {"tls.crt": None}})
    secret = api.wait(api.path(*SECRET), lambda stored: "tls.crt" in stored["data"], "a new certificate")
    leaf, url = base64.b64decode(secret["data"]["tls.crt"]).decode(), urllib3.util.parse_url(webhook.url)
    wait_for(lambda: ssl.get_server_certificate((url.host, url.port), timeout=10) == leaf, "it to be served")
    assert webhook.request("GET", "/healthz").status == 200


def test_a_deleted_configuration_stays_deleted_until_it_is_applied_again(cluster, api, tmp_path, start_fails):
    # As the admin, so that it is not RBAC that stops it.
    with Webhook(cluster, tmp_path / "webhook", kubeconfig=cluster.kubeconfig) as webhook:
        api.delete(KINDS[0], "lowtide")
        webhook.process.wait_until(lambda: "Apply the install" in webhook.output, "it says what is missing")
        assert not api.find(KINDS[0], "lowtide")
        cluster.kubectl("apply", "-k", PROJECT / "manifests")
        api.wait(api.path(KINDS[0], "lowtide"), lambda stored: stored.get("webhooks"), "the rules")
    api.delete(KINDS[1], "lowtide")
    assert start_fails() == (
        2,
        f"Error: Cannot find the {KINDS[1]} lowtide. Apply the install again.",
    )


def test_without_a_url_it_registers_its_service(cluster, api, tmp_path):
    (tmp_path / "config.yaml").write_text(api.get("ConfigMap", "lowtide", "lowtide")["data"]["config.yaml"])
    port = free_port()
    command = [LOWTIDE_WEBHOOK, "--config", tmp_path / "config.yaml", "--listen", f"127.0.0.1:{port}"]
    process = Process(command, tmp_path / "log", env={"KUBECONFIG": cluster.kubeconfig_for("lowtide-webhook")})
    try:
        process.wait_until(lambda: "Serving on" in process.output, "it serves")
        client = entries(api)[0]["clientConfig"]
        service = api.get("Service", client["service"]["name"], client["service"]["namespace"])
        assert client["service"]["port"] == service["spec"]["ports"][0]["port"]
        trust = ssl.create_default_context(cadata=base64.b64decode(client["caBundle"]).decode())
        with urllib3.PoolManager(ssl_context=trust, server_hostname="lowtide-webhook.lowtide.svc", timeout=10) as http:
            assert http.request("GET", f"https://127.0.0.1:{port}/readyz").status == 200
    finally:
        code = process.stop()
    assert code == 0


def test_bad_requests_get_a_clear_4xx_and_serving_goes_on(api, webhook, window):
    oversized = b" " * (MAX_REVIEW_BYTES + 100)
    for body, code, text in [
        (b"{", 400, "not valid JSON"),
        (b"{}", 400, "not an AdmissionReview"),
        (oversized, 413, "7 MiB"),
        (iter([oversized]), 413, "7 MiB"),
    ]:
        answer = webhook.request("POST", "/mutate", body=body)
        assert answer.status == code
        assert text in answer.json()["message"]
    with pytest.raises(urllib3.exceptions.HTTPError):
        urllib3.request("GET", webhook.url.replace("https", "http"), retries=False, timeout=10)
    window.open()
    assert is_annotated(api.create(virtual_disk("large").annotated({"notes": "x" * 250_000})))
    assert webhook.stop() == 0
    assert "Traceback" not in webhook.output


@pytest.mark.parametrize(
    ("config", "text"),
    [("profile: [deckhouse]", "'profiles'"), ("profiles: [dekhouse]", "'deckhouse'"), ("profiles: 3", "list")],
)
def test_bad_config_gives_one_message(start_fails, config, text):
    code, line = start_fails(config)
    assert code == 2
    assert text in line


def test_a_taken_port_gives_one_message_and_registers_nothing(api, start_fails):
    with socket.create_server(("127.0.0.1", free_port())) as taken:
        code, line = start_fails(port=taken.getsockname()[1])
    assert code == 2
    assert "Address already in use" in line
    assert entries(api) == []


def test_an_unreachable_api_server_gives_one_message(cluster, start_fails, tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(cluster.kubeconfig.read_text().replace(cluster.url, f"https://127.0.0.1:{free_port()}"))
    code, line = start_fails(kubeconfig=kubeconfig)
    assert code == 1
    assert "Cannot reach the Kubernetes API" in line
