"""Keeps the Secret, the webhook configurations and the certificate being served in agreement.

Every write is a compare-and-swap and happens only on change, so replicas need no leader.
"""

import base64
import logging
import ssl
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime

from lowtide import names
from lowtide.errors import ConfigError, LowtideError
from lowtide.kube import ApiError, Kube
from lowtide.resources import SECRETS, Object, Resource
from lowtide_webhook import certificates, webhooks
from lowtide_webhook.certificates import Pems
from lowtide_webhook.decisions import Scope
from lowtide_webhook.webhooks import Address

log = logging.getLogger(__name__)

MUTATING = Resource("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
VALIDATING = Resource(MUTATING.api_version, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations")
# A poll, not a watch: in a rolling update, replicas with different profiles must not overwrite each other in a loop.
RESYNC_SECONDS = 5.0
_TRIES = 5


class Registration:
    def __init__(self, scope: Scope, address: Address) -> None:
        self._scope, self._address = scope, address
        self._served: Pems = {}
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)

    def sync(self, kube: Kube) -> str | None:
        """Says so if a configuration is missing. It stays so: deleting it is how an admin turns the webhook off."""
        secret = _update(kube, SECRETS.path(kube.namespace, names.WEBHOOK_SECRET), lambda s: self._renew(s, kube.now()))
        if not secret:
            raise ConfigError(_missing(f"Secret {kube.namespace}/{names.WEBHOOK_SECRET}"))
        pems = _pems(secret)
        found = {
            MUTATING: _register(kube, MUTATING, webhooks.mutating(self._scope, self._address, pems["ca.crt"])),
            VALIDATING: _register(kube, VALIDATING, webhooks.validating(self._scope, self._address, pems["ca.crt"])),
        }
        self._serve(pems)
        missing = [f"{resource.kind} {names.WEBHOOK_CONFIGURATION}" for resource in found if not found[resource]]
        return _missing(" and the ".join(missing)) if missing else None

    def keep_in_sync(self, kube: Kube) -> None:
        reported = None
        while True:
            time.sleep(RESYNC_SECONDS)
            try:
                problem = self.sync(kube)
            except Exception as error:
                problem = str(error) if isinstance(error, LowtideError) else repr(error)
            if problem and problem != reported:
                log.warning("%s", problem)
            reported = problem

    def _renew(self, secret: Object, now: float) -> Object:
        pems = certificates.renewed(_pems(secret), self._address.host, datetime.fromtimestamp(now, UTC))
        return {**secret, "data": {key: base64.b64encode(pem).decode() for key, pem in pems.items()}}

    def _serve(self, pems: Pems) -> None:
        """New connections get the new certificate; open ones go on."""
        if pems != self._served:
            # `ssl` loads keys only from files.
            with tempfile.NamedTemporaryFile() as file:
                file.write(pems["tls.crt"] + b"\n" + pems["tls.key"])
                file.flush()
                self.tls.load_cert_chain(file.name)
            self._served = pems


def _register(kube: Kube, resource: Resource, entries: list[Object]) -> bool:
    def fill(configuration: Object) -> Object:
        # Fields that we don't set stay: the API server's defaults, and a namespaceSelector that a provider adds.
        present = {entry["name"]: entry for entry in configuration.get("webhooks") or []}
        return {**configuration, "webhooks": [present.get(entry["name"], {}) | entry for entry in entries]}

    return _update(kube, resource.path(name=names.WEBHOOK_CONFIGURATION), fill) is not None


def _update(kube: Kube, path: str, change: Callable[[Object], Object]) -> Object | None:
    """The object with `change` made, by us or by the replica that won the race. None if it doesn't exist."""
    for _ in range(_TRIES):
        current = kube.find(path)
        if current is None or (wanted := change(current)) == current:
            return current
        try:
            return kube.replace(path, wanted)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
    raise LowtideError(f"{path} keeps changing. Stop whatever else writes to it.")


def _pems(secret: Object) -> Pems:
    return {key: base64.b64decode(value) for key, value in (secret.get("data") or {}).items()}


def _missing(what: str) -> str:
    return f"Cannot find the {what}. Apply the manifests: kubectl apply -k manifests"
