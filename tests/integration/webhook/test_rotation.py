"""Replacing the CA and the replicas while the API server keeps calling."""

import base64
import contextlib
import signal
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
import urllib3

from lowtide_webhook.certificates import OVERLAP, issuer, read_all, renewed
from lowtide_webhook.registration import PROPAGATION_SECONDS
from testbed.builders.objects import gates, pod
from testbed.servers.processes import Process, free_port, wait_for
from testbed.servers.product import Webhook
from testbed.servers.tools import LOWTIDE_WEBHOOK

SECRET = "/api/v1/namespaces/lowtide/secrets/lowtide-webhook-tls"


def stored(api):
    return {key: base64.b64decode(value) for key, value in api.get(SECRET).get("data", {}).items()}


def store(api, pems):
    api.patch(SECRET, {"data": {key: base64.b64encode(pem).decode() for key, pem in pems.items()}})


def published(api):
    entry = api.get("ValidatingWebhookConfiguration", "lowtide")["webhooks"][0]
    return read_all(base64.b64decode(entry["clientConfig"]["caBundle"]))


def served(replica):
    url = urllib3.util.parse_url(replica.url)
    return read_all(ssl.get_server_certificate((url.host, url.port), timeout=10).encode())[0]


@contextlib.contextmanager
def steady_traffic(api, replicas):
    """The webhook fails open, so a Pod without the gate is a failed request.

    The API server keeps its connections, so each of `replicas` also gets new ones, from a client whose bundle is the
    one from two seconds ago, as that of a lagging API server would be.
    """
    done, answers = threading.Event(), []

    def admit():
        while not done.wait(0.02):
            answers.append(bool(gates(api.create(pod("probe").writer(), dry_run=True))))

    def shake_hands():
        while not done.is_set():
            trust = replicas[0].tls_context()
            done.wait(2)
            for replica in list(replicas):
                url = urllib3.util.parse_url(replica.url)
                with socket.create_connection((url.host, url.port), timeout=10) as connection:
                    trust.wrap_socket(connection, server_hostname=url.host).close()

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client) for client in (admit, admit, shake_hands)]
        try:
            wait_for(lambda: len(answers) > 10, "traffic")
            yield
            before = len(answers)
            wait_for(lambda: len(answers) > before + 50, "more traffic")
        finally:
            done.set()
        for client in clients:
            client.result()
    print(f"{len(answers)} requests")
    assert answers.count(False) == 0


@pytest.mark.parametrize("change", [{"ca.key": None}, None], ids=["key removed", "Secret emptied"])
def test_a_ca_rotation_fails_no_request(cluster, api, webhook, window, tmp_path, change):
    window.open()
    replicas, (old_ca,) = [webhook], published(api)

    def has_switched(replica):
        return issuer(served(replica), stored(api)["ca.crt"], datetime.now(UTC)) == new_ca

    with Webhook(cluster, tmp_path / "second", url=webhook.url) as second, steady_traffic(api, replicas):
        changed = time.monotonic()
        api.patch(SECRET, {"data": change})
        new_ca, kept = wait_for(lambda: len(cas := published(api)) == 2 and cas, "both CAs to be published")
        assert kept == old_ca
        replicas.append(second.restart())
        # Once Ready, it is trusted by the bundle from before the rotation, unless the new one has had time to spread.
        assert not has_switched(second) or time.monotonic() - changed >= PROPAGATION_SECONDS
        wait_for(lambda: all(map(has_switched, replicas)), "both replicas to serve a leaf of the new CA", 60)

        # In place of waiting out the overlap: a leaf of the same CA that is that old.
        both, then = stored(api), datetime.now(UTC) - OVERLAP - timedelta(seconds=1)
        store(api, renewed(both | {"tls.crt": b""}, "127.0.0.1", then))
        wait_for(lambda: published(api) == [new_ca], "the old CA to be dropped")


def test_behind_a_service_it_answers_after_sigterm_and_sheds_its_connections(cluster, tmp_path):
    (tmp_path / "config.yaml").write_text("profiles: []")
    port = free_port()
    command = [LOWTIDE_WEBHOOK, "--config", tmp_path / "config.yaml", "--listen", f"127.0.0.1:{port}"]
    process = Process(command, tmp_path / "log", env={"KUBECONFIG": cluster.kubeconfig_for("lowtide-webhook")})
    try:
        process.wait_until(lambda: "Serving on" in process.output, "it serves")
        trust = ssl.create_default_context(cadata=stored(cluster.api)["ca.crt"].decode())
        options = {"ssl_context": trust, "server_hostname": "lowtide-webhook.lowtide.svc", "retries": False}
        with urllib3.HTTPSConnectionPool("127.0.0.1", port, timeout=10, **options) as http:
            assert http.request("GET", "/healthz").headers["Connection"] == "keep-alive"
            process.signal(signal.SIGTERM)
            wait_for(lambda: http.request("GET", "/healthz").headers["Connection"] == "close", "it to drain")
            # Without draining, gunicorn stops listening within a second.
            until = time.monotonic() + 2
            wait_for(
                lambda: http.request("GET", "/healthz").status == 200 and time.monotonic() > until, "2 s of answers"
            )
        assert process.wait(30) == 0
    finally:
        process.kill()
