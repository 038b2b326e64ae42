"""One replica's throughput in a window, over TLS, against an empty Flask handler in the same server."""

import json
import re
import sys
from pathlib import Path
from statistics import median

from benchmarks import measuring
from lowtide_webhook.webhooks import TIMEOUT_SECONDS
from testbed.builders import objects
from testbed.servers import processes
from testbed.servers.cluster import Cluster
from testbed.servers.product import Lowtide, Webhook
from testbed.servers.tools import tool

# Short turns, so that both sides meet the same noise.
SECONDS, CLIENTS, MANY_CLIENTS = 1, 50, 200
# The product, with one more route, so that both sides have the very same process, server and TLS.
_WITH_EMPTY_HANDLER = """
from gevent import monkey
monkey.patch_all()
from lowtide_webhook import cli, server

def create_app(*arguments, create=server.create_app):
    app = create(*arguments)
    app.post("/empty")(lambda: "")
    return app

server.create_app = create_app
cli.main()
"""


def run():
    with measuring.scratch() as folder, Cluster(folder) as cluster, Lowtide(folder / "cli", None, cluster) as lowtide:
        cluster.install()
        reviews = _reviews(cluster.api)
        lowtide("window", "open", "--for", "1h", kubeconfig=cluster.kubeconfig).expect(0)
        with Webhook(cluster, folder / "webhook", program=(sys.executable, "-c", _WITH_EMPTY_HANDLER)) as webhook:
            rows = [("Review", "Empty handler", "Webhook", "Share", f"Slowest at {MANY_CLIENTS} clients", "Failed")]
            body = folder / "review.json"
            for name, review in reviews.items():
                assert "patch" in webhook.request("POST", "/mutate", json=review).json()["response"]
                body.write_text(json.dumps(review, separators=(",", ":")))
                pairs = [
                    [_load(webhook.url + path, body, CLIENTS)[0] for path in ("/empty", "/mutate")]
                    for _ in range(2 * measuring.rounds + 1)
                ]
                empty, ours = map(median, zip(*pairs, strict=True))
                share = median(second / first for first, second in pairs)
                _, slowest, failed = _load(f"{webhook.url}/mutate", body, MANY_CLIENTS, TIMEOUT_SECONDS + 1)
                rows.append((name, f"{empty:.0f}/s", f"{ours:.0f}/s", f"{share:.0%}", f"{slowest:.2f} s", failed))
            measuring.table(*rows)
            print(f"Memory of its two processes: {_megabytes(webhook.process.pid):.0f} MB")


def _reviews(api):
    """Of objects as the API server has filled them in. Each gets a patch."""

    def review(group, version, resource, obj, **fields):
        user = {"username": "system:serviceaccount:default:builder", "groups": ["system:authenticated"]}
        kind = {"group": group, "version": version, "kind": obj["kind"]}
        resource = {"group": group, "version": version, "resource": resource}
        request = {"uid": objects.uid(obj), "name": obj["metadata"]["name"], "namespace": "default", "userInfo": user}
        request |= {"kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource}
        request |= {"operation": "CREATE", "object": obj, "oldObject": None, "dryRun": False, **fields}
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}

    disks = (*objects.DECKHOUSE.split("/"), "virtualdisks")
    disk = api.create(objects.virtual_disk("new"), dry_run=True)
    old = api.create(objects.virtual_disk("old").annotated({objects.POSTPONED: "2026-01-01T00:00:00Z"}).provisioning())
    api.delete(old)
    return {
        "A new disk": review(*disks, disk),
        "A disk's status": review(*disks, old, operation="UPDATE", subResource="status", oldObject=old),
        "A writer Pod": review("", "v1", "pods", api.create(objects.pod("build").writer(), dry_run=True)),
    }


def _load(url, body, clients, seconds=SECONDS):
    """Requests a second, the slowest in seconds, and how many failed or took longer than the API server waits."""
    options = ["-z", f"{seconds}s", "-c", clients, "-t", TIMEOUT_SECONDS, "-m", "POST", "-T", "application/json"]
    # hey would send the port as part of the TLS server name.
    report = processes.run(tool("hey"), *options, "-host", "localhost", "-D", body, url).stdout
    answers, _, errors = report.partition("Error distribution:")
    counts = {code: int(count) for code, count in re.findall(r"\[(\d+)\]\s+(\d+) responses", answers)}
    total, slowest = (float(re.search(rf"{name}:\s+(\S+)", answers)[1]) for name in ("Total", "Slowest"))
    rate = counts.pop("200") / total
    return rate, slowest, sum(counts.values()) + sum(map(int, re.findall(r"^\s+\[(\d+)\]", errors, re.MULTILINE)))


def _megabytes(pid):
    """Pages that the worker shares with its parent count once."""
    own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2].split()[0]) * 1024 / 1e6
    return own + sum(map(_megabytes, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
