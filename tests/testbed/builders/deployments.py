"""Registries as people deploy them, as lists of Kubernetes objects. The workload is first."""

import base64
from datetime import UTC, datetime, timedelta

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from testbed.builders.objects import build

PASSWORD = "pass-that-must-not-leak"
HASH = "$2y$05$hash-that-must-not-leak"


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def secret(name, namespace, **data):
    encoded = {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}
    return build("v1", "Secret", name, namespace, data=encoded)


def tls_secret(name, namespace, host, ca=True):
    key = ec.generate_private_key(ec.SECP256R1())
    subject, now = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "registry")]), datetime.now(UTC)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now, now + timedelta(days=1))
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    certificate = signed.public_bytes(pem).decode()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
    return secret(
        name, namespace, **{"tls.crt": certificate, "tls.key": private}, **{"ca.crt": certificate} if ca else {}
    )


def plain(name="registry", namespace="registry", *, mode="ReadWriteOnce", port=5000, pod=None, **container):
    """The official image with its own config, on a claim. `pod` and `container` replace fields."""
    labels = {"app": name}
    main = {"name": "registry", "image": "registry:2", "ports": [{"name": "api", "containerPort": 5000}]}
    main |= {"volumeMounts": [{"name": "data", "mountPath": "/var/lib/registry"}]} | container
    spec = {"containers": [main], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}
    template = {"metadata": {"labels": labels}, "spec": spec | (pod or {})}
    claim = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    service = {"selector": labels, "ports": [{"port": port, "targetPort": "api"}]}
    return [
        build(
            "apps/v1", "Deployment", name, namespace, spec={"selector": {"matchLabels": labels}, "template": template}
        ),
        build("v1", "Service", name, namespace, spec=service),
        build("v1", "PersistentVolumeClaim", name, namespace, spec=claim),
    ]


def as_stateful_set(objects, replicas=1):
    """With its claim from a template, behind a headless Service."""
    workload, service, claim, *rest = objects
    name = workload["metadata"]["name"]
    del pod_of(objects)["volumes"][0]
    template = {"metadata": {"name": "data"}, "spec": claim["spec"]}
    spec = {"replicas": replicas, "serviceName": name, "volumeClaimTemplates": [template]}
    return [
        workload.with_(kind="StatefulSet", spec=spec),
        service.with_(spec={"clusterIP": "None"}),
        claim.with_(metadata={"name": f"data-{name}-0"}),
        *rest,
    ]


def pod_of(objects):
    return objects[0]["spec"]["template"]["spec"]


def mount(objects, path, volume, **fields):
    name = f"extra-{len(pod_of(objects)['volumes'])}"
    pod_of(objects)["volumes"].append({"name": name, **volume})
    pod_of(objects)["containers"][0]["volumeMounts"].append({"name": name, "mountPath": path, **fields})
    return objects


def configured(objects, config, folder="/etc/docker/registry"):
    meta = objects[0]["metadata"]
    data = {"config.yml": yaml.safe_dump(config)}
    objects.append(build("v1", "ConfigMap", f"{meta['name']}-config", meta["namespace"], data=data))
    return mount(objects, folder, {"configMap": {"name": f"{meta['name']}-config"}})


def _secured(objects, tls, credentials):
    pod_of(objects)["containers"][0]["env"] = env(
        REGISTRY_AUTH="htpasswd",
        REGISTRY_AUTH_HTPASSWD_PATH="/auth/htpasswd",
        REGISTRY_HTTP_TLS_CERTIFICATE="/etc/ssl/docker/tls.crt",
        REGISTRY_HTTP_TLS_KEY="/etc/ssl/docker/tls.key",
        REGISTRY_STORAGE_FILESYSTEM_ROOTDIRECTORY="/var/lib/registry",
    )
    configured(objects, {"storage": {"cache": {"blobdescriptor": "inmemory"}}, "http": {"addr": ":5000"}})
    mount(objects, "/etc/ssl/docker", {"secret": {"secretName": tls["metadata"]["name"]}})
    only_hash = {"secretName": credentials["metadata"]["name"], "items": [{"key": "htpasswd", "path": "htpasswd"}]}
    return [*mount(objects, "/auth", {"secret": only_hash}), tls, credentials]


def helm_chart(namespace="ci"):
    """As twuni/docker-registry with persistence, TLS and htpasswd."""
    name = "hub-docker-registry"
    objects = plain(
        name,
        namespace,
        command=["/bin/registry", "serve", "/etc/docker/registry/config.yml"],
        pod={"securityContext": {"runAsUser": 1000, "fsGroup": 1000}, "imagePullSecrets": [{"name": "pull"}]},
    )
    credentials = secret(f"{name}-secret", namespace, htpasswd=f"builder:{HASH}", haSharedSecret=PASSWORD)
    return _secured(
        objects, tls_secret("hub-tls", namespace, f"{name}.{namespace}.svc.cluster.local", False), credentials
    )


def dvcr():
    namespace = "d8-virtualization"
    user = {"runAsNonRoot": True, "runAsUser": 64535, "runAsGroup": 64535, "fsGroup": 64535}
    objects = plain("dvcr", namespace, port=443, pod={"securityContext": user, "tolerations": [{"operator": "Exists"}]})
    pod_of(objects)["containers"][0] |= {"name": "dvcr", "image": "registry.invalid/virtualization@sha256:" + "0" * 64}
    pod_of(objects)["containers"].append({"name": "kube-rbac-proxy", "image": "registry.invalid/proxy:1"})
    credentials = secret("dvcr-secrets", namespace, htpasswd=f"admin:{HASH}", passwordRW=PASSWORD, salt=PASSWORD)
    return _secured(objects, tls_secret("dvcr-tls", namespace, f"dvcr.{namespace}.svc"), credentials)


def dvcr_1_10():
    """It has an auth of its own with two accounts, and its collector in a second container."""
    objects = dvcr()
    main = pod_of(objects)["containers"][0]
    main["env"] = main["env"][2:]
    main["command"] = ["/usr/bin/registry", "serve", "/etc/docker/registry/config.yml"]
    pod_of(objects)["containers"].append(main | {"name": "dvcr-garbage-collection", "command": ["dvcr-cleaner"]})
    accounts = {"adminusername": "admin", "adminpasswordfile": "/auth/passwordRW"}
    accounts |= {"pullerusername": "node-puller", "pullerpasswordfile": "/auth/passwordRO"}
    config = objects[3]["data"]
    config["config.yml"] += yaml.safe_dump({"auth": {"dvcr-k8s": accounts}})
    pod_of(objects)["volumes"][-1]["secret"]["items"] = [
        {"key": key, "path": key} for key in ("passwordRW", "passwordRO")
    ]
    objects[-1]["data"]["passwordRO"] = objects[-1]["data"]["passwordRW"]
    return objects
