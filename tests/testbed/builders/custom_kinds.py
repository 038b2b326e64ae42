"""Small CRDs that a test makes for itself."""

from contextlib import contextmanager

from testbed.builders.objects import build
from testbed.servers.processes import wait_for


def crd_of(api_version, kind, **spec_fields):
    """`spec_fields` are schemas; any other field is kept too."""
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = anything | {"properties": {"spec": anything | {"properties": spec_fields}}}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [served | {"schema": {"openAPIV3Schema": schema}}]
    return build("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)


def install_crd(cluster, api_version, kind, **spec_fields):
    """Returns a builder of its objects."""
    cluster.api.create(crd_of(api_version, kind, **spec_fields))
    wait_for(lambda: kind in cluster.api.discover(), f"{kind} to be served")
    return lambda name, namespace="default", **fields: build(api_version, kind, name, namespace, **fields)


@contextmanager
def being_deleted(api, crd, lingering):
    """The CRD's other objects are gone, and a finalizer on one holds up the rest."""
    api.patch(lingering, {"metadata": {"finalizers": ["example.com/hold"]}})
    try:
        api.delete("CustomResourceDefinition", crd)
        wait_for(lambda: len(api.list(lingering["kind"])) == 1, "the others to go")
        yield
    finally:
        api.patch(lingering, {"metadata": {"finalizers": None}})
        wait_for(lambda: not api.find("CustomResourceDefinition", crd), "the CRD to go")
