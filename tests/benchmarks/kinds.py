"""`gc check` in a cluster of many CRDs, against fetching the same pages and doing nothing with them."""

import base64
import json
import os
import random
import uuid
from functools import partial
from statistics import median

import yaml

from benchmarks import clusters, measuring
from lowtide.units import format_time
from testbed.builders import images, objects
from testbed.builders.custom_kinds import crd_of
from testbed.servers.cluster import Cluster
from testbed.servers.processes import wait_for
from testbed.servers.product import config_for
from testbed.servers.registry import Registry
from testbed.servers.tools import LOWTIDE

KINDS, GROUPS = 200, 40
OBJECTS = int(os.environ.get("BENCH_OBJECTS", 50_000))
REPOSITORIES, BUILDS = 100, 3
HOST = "registry.example.com"
_SINCE = 1_767_225_600


def run():
    with measuring.scratch() as folder, Registry(folder / "store") as registry, Cluster(folder / "servers") as cluster:
        for number in range(REPOSITORIES):
            for build in range(BUILDS):
                images.write(registry.root, f"{_repository(number)}:1.{build}.0", images.image(f"{number}/{build}"))
        policy = {"name": "all", "repositories": ["teams/**"], "keepLast": 1}
        (folder / "config.yaml").write_text(yaml.safe_dump(config_for(registry) | {"policies": [policy]}))
        _fill(cluster)
        env = {"LOWTIDE_CONFIG": folder / "config.yaml", "KUBECONFIG": cluster.kubeconfig}
        paths = [f"/apis/{version}/{kind.lower()}s" for version, kind in map(_kind, range(KINDS))]

        def check():
            done = measuring.measure(LOWTIDE, "gc", "check", "-o", "json", env=env)
            # The objects use each 1.0.0, and the policy keeps each 1.2.0.
            assert [found["tag"] for found in json.loads(done.stdout)["candidates"]] == ["1.1.0"] * REPOSITORIES
            return done

        pairs = [(clusters.fetch_raw(cluster, paths), check()) for _ in range(measuring.rounds)]
    raw, size = median(seconds for (seconds, _), _ in pairs), pairs[0][0][1]
    ours, peak = median(done.seconds for _, done in pairs), max(done.peak_megabytes for _, done in pairs)
    measuring.table(
        ("CRDs", "Objects", "Bytes an object", "Raw pages", "gc check", "Ratio", "Peak memory"),
        (KINDS, OBJECTS, size // OBJECTS, f"{raw:.1f} s", f"{ours:.1f} s", f"{ours / raw:.2f}", f"{peak:.0f} MB"),
    )


def _repository(number):
    return f"teams/app-{number:03}"


def _kind(number):
    return f"group-{number % GROUPS}.example.com/v1", f"Thing{number}"


def _fill(cluster):
    """One object of each shape is created by the API, for its managed fields. All others go straight into etcd."""
    cluster.install()
    for number in range(KINDS):
        cluster.api.create(crd_of(*_kind(number)))
    wait_for(lambda: _kind(KINDS - 1)[1] in cluster.api.discover(), "the CRDs to be served", 300)
    managed = {}
    for shape in _SHAPES:
        model = cluster.api.create(objects.merged(_object(0, 0, shape), {"metadata": {"namespace": "default"}}))
        managed[shape] = cluster.api.put_status(model, _status(0))["metadata"]["managedFields"]
        cluster.api.delete(model)

    def entries():
        chance = random.Random(1)
        # As in real clusters, a few kinds have most of the objects.
        kinds = chance.choices(range(KINDS), [1 / (rank + 1) for rank in range(KINDS)], k=OBJECTS)
        for number, kind in enumerate(kinds):
            obj = _object(number, kind, shape := _SHAPES[kind % len(_SHAPES)]) | {"status": _status(number)}
            meta = obj["metadata"]
            meta |= {"uid": str(uuid.UUID(bytes=chance.randbytes(16))), "generation": 1}
            meta |= {"creationTimestamp": format_time(_SINCE + number), "managedFields": managed[shape]}
            plural = f"{obj['apiVersion'].partition('/')[0]}/{obj['kind'].lower()}s"
            yield f"/registry/{plural}/{meta['namespace']}/{meta['name']}", json.dumps(obj).encode()

    clusters.write_into_etcd(cluster, entries())

    def is_loaded(number):
        # Only the server's cache answers this version.
        version, kind = _kind(number)
        return cluster.api.request("GET", f"/apis/{version}/{kind.lower()}s?resourceVersion=0").status == 200

    for number in range(KINDS):
        wait_for(partial(is_loaded, number), "the API server to load the objects")


def _object(number, kind, shape):
    chance = random.Random(number)
    name = f"service-{number // 10:05}-{chance.randbytes(3).hex()}"
    built = objects.build(*_kind(kind), name, f"team-{number // 200:04}", spec=shape(name, number, chance))
    labels = {"app.kubernetes.io/name": name.rpartition("-")[0], "app.kubernetes.io/managed-by": "Helm"}
    return built.labelled(labels).annotated({"checksum/config": chance.randbytes(32).hex()})


def _status(number):
    since = format_time(_SINCE + 7 * number)
    conditions = [
        {"type": name, "status": "True", "reason": "Succeeded", "lastTransitionTime": since}
        | {"message": f"Reconciliation finished in {number * 37 % 9973}ms"}
        for name in ("Ready", "Synced")
    ]
    return {"conditions": conditions, "observedGeneration": 1}


def _release(name, number, chance):
    """A split name, among a chart's values."""
    values = {
        "image": {"repository": f"{HOST}/{_repository(number % REPOSITORIES)}", "tag": "1.0.0"},
        "replicaCount": chance.randrange(1, 9),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "ingress": {"enabled": True, "hosts": [f"{name}.example.com"]},
    }
    chart = {"chart": "common", "version": "2.x", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}
    return {"interval": "10m", "chart": {"spec": chart}, "values": values}


def _task(name, number, chance):
    """A whole name, and a script."""
    script = f"#!/bin/sh\nset -eu\ncd /workspace/{name}\nmake test REVISION={chance.randbytes(20).hex()}\n"
    image = f"{HOST}/{_repository(number % REPOSITORIES)}:1.0.0"
    return {"params": [{"name": "target", "default": "all"}], "steps": [{"image": image, "script": script}]}


def _route(name, number, chance):
    backend = {"name": name, "port": 8080, "weight": 100}
    rules = [{"matches": [{"path": {"value": path}}], "backendRefs": [backend]} for path in ("/", "/api/v1")]
    return {"hostnames": [f"{name}.example.com"], "parentRefs": [{"name": "public"}], "rules": rules}


def _certificate(name, number, chance):
    """Base64 that holds no text."""
    request = base64.b64encode(chance.randbytes(600)).decode()
    return {"dnsNames": [f"{name}.example.com"], "issuerRef": {"name": "company"}, "request": request}


_SHAPES = (_release, _task, _route, _certificate)
