"""Datasets and their policies, and reading a Dataset's status."""

import base64
import hashlib

from testbed.builders.objects import build, condition

API_VERSION = "lowtide.dev/v1alpha1"
NAMESPACE = "lowtide"


def dataset(name, *sources, namespace=NAMESPACE, nodes=None, dragonfly=None, **lifecycle):
    distribution = {key: value for key, value in {"nodes": nodes, "dragonfly": dragonfly}.items() if value is not None}
    spec = {"sources": list(sources), "distribution": distribution, "lifecycle": lifecycle}
    return build(API_VERSION, "Dataset", name, namespace, spec={key: value for key, value in spec.items() if value})


def data_policy(name, labels, priority=0, **lifecycle):
    spec = {"selector": {"matchLabels": labels}, "priority": priority, "lifecycle": lifecycle}
    return build(API_VERSION, "DataLifecyclePolicy", name, NAMESPACE, spec=spec)


def image_source(name, registry, reference, secret=None):
    source = {"name": name, "image": f"{registry.host}/{reference}", "plainHTTP": registry.url.startswith("http:")}
    return source | ({"secretRef": {"name": secret}} if secret else {})


def file_source(name, url, content=None, secret=None):
    """With `content`, it states that sha256."""
    checked = {} if content is None else {"sha256": hashlib.sha256(content).hexdigest()}
    return {"name": name, "url": url, **checked} | ({"secretRef": {"name": secret}} if secret else {})


def secret(name, allowed=True, **keys):
    data = {key: base64.b64encode(value.encode()).decode() for key, value in keys.items()}
    built = build("v1", "Secret", name, NAMESPACE, data=data)
    return built.labelled({"lowtide.dev/dataset-source": "true"}) if allowed else built


def node(name, ready=True, **labels):
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    return build("v1", "Node", name, status=status).labelled(labels)


def phase(obj):
    """None until the status speaks of the newest spec."""
    status = obj.get("status", {})
    return status.get("phase") if status.get("observedGeneration") == obj["metadata"]["generation"] else None


def source_status(obj, name):
    return next((entry for entry in obj.get("status", {}).get("sources", []) if entry["name"] == name), {})


def problem(obj):
    return condition(obj, "Degraded").get("message", "")
