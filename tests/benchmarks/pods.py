"""`gc check` in a cluster of many Pods, against fetching the same pages and doing nothing with them."""

import json
import os
import random
import uuid
from statistics import median

import yaml

from benchmarks import clusters, measuring
from lowtide.units import format_time
from testbed.builders import images, objects
from testbed.servers.cluster import Cluster
from testbed.servers.processes import wait_for
from testbed.servers.product import config_for
from testbed.servers.registry import Registry
from testbed.servers.tools import LOWTIDE

PODS = int(os.environ.get("BENCH_PODS", 50_000))
# The smallest cluster below uses each image.
REPLICAS, STORED_IMAGES = 10, 100
# For memory alone: fewer Pods, each with an annotation of this many bytes.
FEW, PADDINGS = 1_000, (0, 20_000, 200_000)
_SINCE = 1_767_225_600


def run():
    with measuring.scratch() as folder, Registry(folder / "store") as registry:
        digests = [_store(registry, number) for number in range(STORED_IMAGES + 1)]
        (folder / "config.yaml").write_text(yaml.safe_dump(config_for(registry)))

        def check(cluster):
            env = {"LOWTIDE_CONFIG": folder / "config.yaml", "KUBECONFIG": cluster.kubeconfig_for("lowtide-cleaner")}
            done = measuring.measure(LOWTIDE, "gc", "check", "-o", "json", env=env)
            assert [found["repository"] for found in json.loads(done.stdout)["candidates"]] == [
                _repository(STORED_IMAGES)
            ]
            return done

        rows = [("Pods", "Bytes a Pod", "Raw pages", "gc check", "Ratio", "Peak memory")]
        for count, padding in [(PODS, 0), *((FEW, padding) for padding in PADDINGS)]:
            with measuring.scratch() as servers, Cluster(servers) as cluster:
                _fill(cluster, count, padding, digests)
                rounds = range(measuring.rounds if count == PODS else 1)
                pairs = [(clusters.fetch_raw(cluster, ["/api/v1/pods"]), check(cluster)) for _ in rounds]
            raw, size = median(seconds for (seconds, _), _ in pairs), pairs[0][0][1]
            ours, peak = median(done.seconds for _, done in pairs), max(done.peak_megabytes for _, done in pairs)
            rows.append((count, size // count, f"{raw:.1f} s", f"{ours:.1f} s", f"{ours / raw:.2f}", f"{peak:.0f} MB"))
        measuring.table(*rows)


def _repository(number):
    return f"cvi/app-{number:03}"


def _store(registry, number):
    return images.write(registry.root, f"{_repository(number)}:v1", images.image(f"app-{number}")).partition("@")[2]


def _fill(cluster, count, padding, digests):
    """One Pod is created by the API, so that the server gives it its defaults and managed fields.

    Copies of its stored bytes, with other names, UIDs, addresses, times and images, go straight into etcd.
    """
    cluster.install()
    model = cluster.api.create(_pod(_fields(0, digests), padding))
    stored = clusters.read_from_etcd(cluster, _key(_fields(0, digests)))
    # The stored form is protobuf, so each string is swapped for one of the same length.
    old = _fields(0, digests) | {"uid": objects.uid(model)}

    def entry(number):
        new, value = _fields(number, digests), stored.replace(_varint(_SINCE), _varint(_SINCE + 7 * number))
        for name, text in old.items():
            assert len(new[name]) == len(text)
            value = value.replace(text.encode(), new[name].encode())
        return _key(new), value

    clusters.write_into_etcd(cluster, map(entry, range(1, count)))
    last = _fields(count - 1, digests)
    # Only the server's cache answers this version, so it has done loading.
    path = f"/api/v1/pods?resourceVersion=0&fieldSelector=metadata.name={last['name']}"
    wait_for(lambda: cluster.api.request("GET", path).json().get("items"), "the API server to load the Pods", 300)


def _varint(seconds):
    return bytes(seconds >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7))


def _key(fields):
    return f"/registry/pods/{fields['namespace']}/{fields['name']}"


def _fields(number, digests):
    """Every Pod uses a stored image, by tag in its spec and by digest in its status."""
    own, group = random.Random(number), number // REPLICAS
    shared, image = random.Random(f"group {group}"), group % STORED_IMAGES
    service = f"service-{group:05}"
    return {
        "name": f"{service}-{own.randbytes(5).hex()}",
        "service": service,
        "namespace": f"team-{group // 20:04}",
        "uid": str(uuid.UUID(bytes=own.randbytes(16))),
        "owner": str(uuid.UUID(bytes=shared.randbytes(16))),
        "image": f"registry.example.com/{_repository(image)}",
        "digest": digests[image],
        "node": f"node-{own.randrange(500):03}",
        "address": "10." + ".".join(str(own.randrange(100, 250)) for _ in range(3)),
        "volume": f"kube-api-access-{own.randbytes(3).hex()}",
        "checksum": shared.randbytes(32).hex(),
        "main": own.randbytes(32).hex(),
        "proxy": own.randbytes(32).hex(),
    }


def _pod(fields, padding):
    service, since = fields["service"], format_time(_SINCE)
    token = {"name": fields["volume"], "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}
    env = [{"name": f"SETTING_{number}", "value": f"value-{number}"} for number in range(8)]
    env += [
        {"name": "DATABASE_URL", "value": f"postgres://{service}-db.{fields['namespace']}.svc:5432/main"},
        {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
    ]
    common = {"resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}, "volumeMounts": [token]}
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    containers = [
        {"name": "main", "image": f"{fields['image']}:v1", "env": env, "readinessProbe": probe, **common},
        {"name": "proxy", "image": "quay.invalid/mesh/proxy:1.22", "args": [f"--service={service}"], **common},
    ]
    sources = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]
    identities = [f"{fields['image']}@{fields['digest']}", f"quay.invalid/mesh/proxy@{images.digest_of(b'proxy')}"]
    states = [
        {"name": container["name"], "image": container["image"], "imageID": identity, "ready": True}
        | {"containerID": f"containerd://{fields[container['name']]}", "state": {"running": {"startedAt": since}}}
        for container, identity in zip(containers, identities, strict=True)
    ]
    conditions = [
        {"type": name, "status": "True", "lastTransitionTime": since}
        for name in ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    ]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": service, "uid": fields["owner"]}}
    notes = {"checksum/config": fields["checksum"], "prometheus.io/scrape": "true"}
    return (
        objects.pod(fields["name"], namespace=fields["namespace"])
        .labelled({"app.kubernetes.io/name": service, "tier": "backend"})
        .annotated(notes | ({"example.com/notes": ("some text " * padding)[:padding]} if padding else {}))
        .owned_by(owner)
        .on_node(fields["node"])
        .with_(
            spec={
                "serviceAccountName": service,
                "containers": containers,
                "volumes": [{"name": fields["volume"], "projected": {"sources": sources}}],
            },
            status={
                "phase": "Running",
                "podIP": fields["address"],
                "conditions": conditions,
                "containerStatuses": states,
            },
        )
    )
