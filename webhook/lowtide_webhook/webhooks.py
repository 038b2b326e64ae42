"""The entries of the two webhook configurations: what the API server sends us, and where."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from lowtide import names, postponement
from lowtide.resources import DATASET_KINDS, LEASES, PODS, POLICIES, Object, Resource
from lowtide_webhook.decisions import Scope

TIMEOUT_SECONDS = 5

# These spare the API server nearly all calls about updates, so a slow webhook doesn't slow a controller.
_WAS_ANNOTATED = f"{json.dumps(names.POSTPONED_ANNOTATION)} in oldObject.metadata.?annotations.orValue({{}})"
_WAS_GATED = f"oldObject.spec.?schedulingGates.orValue([]).exists(g, g.name == {json.dumps(names.GATE)})"
_QUOTES_US = (
    "object.?status.?conditions.orValue([])"
    f".exists(c, c.?message.orValue('').contains({json.dumps(postponement.NOTICE)}))"
)


@dataclass(frozen=True)
class Address:
    """Where the API server finds the webhook: at `url`, or else behind its Service."""

    namespace: str
    url: str | None = None

    @property
    def host(self) -> str:
        return urlsplit(self.url or "").hostname or f"{names.WEBHOOK_SERVICE}.{self.namespace}.svc"

    def client_config(self, path: str, ca_bundle: bytes) -> Object:
        service = {"namespace": self.namespace, "name": names.WEBHOOK_SERVICE, "port": 443, "path": path}
        target: Object = {"url": self.url + path} if self.url else {"service": service}
        return {**target, "caBundle": base64.b64encode(ca_bundle).decode()}


def mutating(scope: Scope, address: Address, ca_bundle: bytes) -> list[Object]:
    keeps_condition = _only_if(address, f"{_WAS_ANNOTATED} || {_QUOTES_US}")
    entries = [
        _entry("objects", scope.kinds, ["CREATE"]),
        _entry("status", scope.kinds, ["UPDATE"], "/status") | keeps_condition,
        *(
            _entry(f"pods-{index}", [PODS], ["CREATE"]) | {"objectSelector": {"matchLabels": writer.labels}}
            for index, writer in enumerate(scope.writers)
            if writer.hold == "Gate"
        ),
    ]
    # A later webhook may be the one that labels a Pod.
    common = {"clientConfig": address.client_config("/mutate", ca_bundle), "reinvocationPolicy": "IfNeeded"}
    return [entry | common for entry in entries if entry["rules"]]


def validating(scope: Scope, address: Address, ca_bundle: bytes) -> list[Object]:
    holds_pod = _only_if(address, f"request.operation == 'CREATE' || {_WAS_GATED}")
    entries = [
        _entry("objects", scope.kinds, ["UPDATE"]) | _only_if(address, _WAS_ANNOTATED),
        *(
            _entry(f"pods-{index}", [PODS], ["CREATE", "UPDATE"])
            | holds_pod
            | {"objectSelector": {"matchLabels": writer.labels}}
            for index, writer in enumerate(scope.writers)
        ),
        _entry("policies", [POLICIES, *DATASET_KINDS], ["CREATE", "UPDATE"]),
    ]
    common = {"clientConfig": address.client_config("/validate", ca_bundle)}
    return [entry | common for entry in entries if entry["rules"]]


def _entry(name: str, resources: Iterable[Resource], operations: list[str], suffix: str = "") -> Object:
    return {
        "name": f"{name}.{names.GROUP}",
        "admissionReviewVersions": ["v1"],
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": TIMEOUT_SECONDS,
        "rules": [
            {
                "apiGroups": [resource.group],
                "apiVersions": [resource.version],
                "resources": [resource.plural + suffix],
                "operations": operations,
                "scope": "*",
            }
            for resource in resources
        ],
    }


def _only_if(address: Address, expression: str) -> Object:
    """Also exempts Lowtide's own patches, so that no stale or hung replica stands in the way of resuming.

    They are known by their field manager, as an admin's `lowtide window close` has no identity of its own. Anyone can
    claim that name, so it counts only with the right to read the Lease.
    """
    own = (
        f"dyn(request.options).?fieldManager.orValue('') == '{names.FIELD_MANAGER}' && "
        f"authorizer.group('{LEASES.group}').resource('{LEASES.plural}')"
        f".namespace({json.dumps(address.namespace)}).name('{names.LEASE}').check('get').allowed()"
    )
    return {
        "matchConditions": [
            {"name": "concerns-postponed-work", "expression": expression},
            {"name": "not-from-lowtide", "expression": f"!({own})"},
        ]
    }
