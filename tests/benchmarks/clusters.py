"""Filling a cluster quickly, and the least time in which it can be read."""

import base64
import re
import time

import urllib3

from lowtide.kube import PAGE_SIZE

# etcd takes 128 operations and 1.5 MiB in a transaction.
_BATCH, _BATCH_BYTES = 128, 1 << 20
_TOKEN = re.compile(rb'"continue":"([^"]+)"').search


def fetch_raw(cluster, paths):
    """Seconds and bytes. The pages are not compressed, and not parsed."""
    started, size = time.perf_counter(), 0
    for path in paths:
        token = ""
        while token is not None:
            response = cluster.api.request("GET", f"{path}?limit={PAGE_SIZE}&continue={token}")
            assert response.status == 200, response.data
            size += len(response.data)
            # The token comes before the items of a built-in kind, and after those of a custom one.
            token = (found := _TOKEN(response.data[:4096] + response.data[-4096:])) and found[1].decode()
    return time.perf_counter() - started, size


def read_from_etcd(cluster, key):
    return base64.b64decode(_call(cluster, "range", {"key": _encoded(key.encode())})["kvs"][0]["value"])


def write_into_etcd(cluster, entries):
    """Keys and their stored bytes. The API server is stopped meanwhile."""
    cluster.stop_apiserver()
    batch, size = [], 0
    for key, value in entries:
        if len(batch) == _BATCH or size + len(value) > _BATCH_BYTES:
            _call(cluster, "txn", {"success": batch})
            batch, size = [], 0
        batch.append({"requestPut": {"key": _encoded(key.encode()), "value": _encoded(value)}})
        size += len(value)
    _call(cluster, "txn", {"success": batch})
    cluster.start_apiserver()


def _call(cluster, name, body):
    response = urllib3.request("POST", f"{cluster._etcd_url}/v3/kv/{name}", json=body, timeout=60, retries=False)
    assert response.status == 200, response.data
    return response.json()


def _encoded(data):
    return base64.b64encode(data).decode()
