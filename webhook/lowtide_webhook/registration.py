"""Keeps the Secret, the webhook configurations and the certificate being served in agreement.

Every write is a compare-and-swap and happens only on change, so replicas need no leader.
"""

import base64
import ssl
import tempfile
import time
from collections.abc import Iterable
from datetime import UTC, datetime

from cryptography import x509

from lowtide import names
from lowtide.errors import ConfigError, LowtideError
from lowtide.kube import Kube, ignoring
from lowtide.resources import MUTATING, SECRETS, VALIDATING, Object, Resource
from lowtide_webhook import certificates, webhooks
from lowtide_webhook.certificates import Pems
from lowtide_webhook.decisions import Scope
from lowtide_webhook.webhooks import Address

_ENTRIES = {MUTATING: webhooks.mutating, VALIDATING: webhooks.validating}
# A poll, not a watch: in a rolling update, replicas with different profiles must not overwrite each other in a loop.
RESYNC_SECONDS = 5.0
# How long a replica must have seen a CA in the configurations before it counts on every API server having it.
# They follow the configurations by a watch, and nothing tells how far each has got.
PROPAGATION_SECONDS = 15.0
_TRIES = 5


class Registration:
    def __init__(self, scope: Scope, address: Address, name: str) -> None:
        """`name` is that of both configurations."""
        self._scope, self._address, self._name = scope, address, name
        # The leaf being served, and its CA.
        self._served: dict[str, x509.Certificate] = {}
        # Kept in memory, so that a restart can only lengthen the wait.
        self._published_since: dict[x509.Certificate, float] = {}
        # The CA of a first leaf that was served while clients might know only an earlier CA.
        self._early: x509.Certificate | None = None
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)

    def sync(self, kube: Kube) -> list[str]:
        """Says so if a configuration is missing. It stays so: deleting it is how an admin turns the webhook off."""
        for _ in range(_TRIES):
            with ignoring(404, 409):
                return self._sync(kube)
        raise LowtideError("The webhook's Secret or configurations keep changing. Stop whatever else writes to them.")

    def is_trusted(self) -> bool:
        """False for a while in a replica that started in a rotation with no old leaf, as from an emptied Secret."""
        return self._early not in self._published_since or self._early in self._trusted()

    def expiry(self) -> dict[str, float]:
        return {name: certificate.not_valid_after_utc.timestamp() for name, certificate in self._served.items()}

    def _sync(self, kube: Kube) -> list[str]:
        # Read before the Secret, so that a replica with an outdated bundle loses the swap.
        found = {resource: kube.find(resource.path(name=self._name)) for resource in _ENTRIES}
        present = {resource: configuration for resource, configuration in found.items() if configuration}
        published = _published(present.values())
        self._note(published if present else self._published_since)
        pems = self._renew(kube, published)
        for resource, configuration in present.items():
            entries = _ENTRIES[resource](self._scope, self._address, pems["ca.crt"])
            # Fields that we don't set stay: the API server's defaults, and a namespaceSelector that a provider adds.
            stored = {entry["name"]: entry for entry in configuration.get("webhooks") or []}
            filled = [stored.get(entry["name"], {}) | entry for entry in entries]
            _update(kube, resource, configuration, webhooks=filled)
        self._note(certificates.read_all(pems["ca.crt"]))
        self._serve(pems, _now(kube))
        missing = [f"{resource.kind} {self._name}" for resource in found if resource not in present]
        return [_missing(" and the ".join(missing))] if missing else []

    def _note(self, published: Iterable[x509.Certificate]) -> None:
        self._published_since = {ca: self._published_since.get(ca, time.monotonic()) for ca in published}

    def _trusted(self) -> list[x509.Certificate]:
        return [ca for ca, since in self._published_since.items() if time.monotonic() - since >= PROPAGATION_SECONDS]

    def _renew(self, kube: Kube, published: list[x509.Certificate]) -> Pems:
        secret = kube.find(SECRETS.path(kube.namespace, names.WEBHOOK_SECRET))
        if not secret:
            raise ConfigError(_missing(f"Secret {kube.namespace}/{names.WEBHOOK_SECRET}"))
        pems = _pems(secret)
        if not certificates.read_all(pems.get("ca.crt", b"")):
            # The Secret was emptied, and replicas may still serve what it held.
            pems["ca.crt"] = certificates.bundle(published)
        pems = certificates.renewed(pems, self._address.host, _now(kube), self._trusted())
        _update(kube, SECRETS, secret, data={key: base64.b64encode(pem).decode() for key, pem in pems.items()})
        return pems

    def _serve(self, pems: Pems, now: datetime) -> None:
        """New connections get the new certificate; open ones go on."""
        leaf, served = certificates.read_all(pems["tls.crt"])[0], self._served.get("leaf")
        ca = certificates.issuer(leaf, pems["ca.crt"], now)
        if leaf == served or not ca:
            return
        old_ca = served and certificates.issuer(served, pems["ca.crt"], now)
        if old_ca and ca != old_ca and ca not in self._trusted():
            return
        if not served and ca in (cas := certificates.read_all(pems["ca.crt"]))[:1] and len(cas) > 1:
            self._early = ca
        # `ssl` loads keys only from files.
        with tempfile.NamedTemporaryFile() as file:
            file.write(pems["tls.crt"] + b"\n" + pems["tls.key"])
            file.flush()
            self.tls.load_cert_chain(file.name)
        self._served = {"leaf": leaf, "ca": ca}


def _published(configurations: Iterable[Object]) -> list[x509.Certificate]:
    """The CAs that are in every entry's bundle."""
    bundles = [
        certificates.read_all(base64.b64decode(entry["clientConfig"].get("caBundle", "")))
        for configuration in configurations
        for entry in configuration.get("webhooks") or []
    ]
    return [ca for first in bundles[:1] for ca in first if all(ca in bundle for bundle in bundles)]


def _update(kube: Kube, resource: Resource, stored: Object, **fields: object) -> None:
    if stored | fields != stored:
        kube.replace(resource.path_of(stored), stored | fields)


def _now(kube: Kube) -> datetime:
    return datetime.fromtimestamp(kube.now(), UTC)


def _pems(secret: Object) -> Pems:
    return {key: base64.b64decode(value) for key, value in (secret.get("data") or {}).items()}


def _missing(what: str) -> str:
    return f"Cannot find the {what}. Apply the install again."
