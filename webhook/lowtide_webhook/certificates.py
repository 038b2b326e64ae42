"""The webhook's own CA and serving certificate.

A CA is replaced in three steps, each of which can be read from the Secret alone: the new CA joins the bundle; once the
API server trusts it, it signs a new leaf; and once every replica serves that, the old CA leaves the bundle.
"""

import ipaddress
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CA_LIFETIME = timedelta(days=3650)
LEAF_LIFETIME = timedelta(days=365)
# Valid from a little earlier, for an API server whose clock is behind.
_BACKDATING = timedelta(hours=1)

# From a new leaf until the CAs before it are dropped. A replica needs seconds; this is for one that lags.
OVERLAP = timedelta(minutes=10)

# PEM by the Secret's keys: ca.crt, ca.key, tls.crt and tls.key. ca.crt is the bundle, with ca.key's certificate first.
Pems = dict[str, bytes]


@dataclass(frozen=True)
class _KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    def pems(self, stem: str) -> Pems:
        pem = serialization.Encoding.PEM
        key = self.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return {f"{stem}.crt": self.certificate.public_bytes(pem), f"{stem}.key": key}

    def is_fresh(self, now: datetime) -> bool:
        """Within the first two thirds of its life."""
        start, end = self.certificate.not_valid_before_utc, self.certificate.not_valid_after_utc
        return start <= now < end - (end - start) / 3


def renewed(pems: Pems, host: str, now: datetime, trusted: Collection[x509.Certificate] = ()) -> Pems:
    """`pems`, with whatever is missing, damaged, ageing or not valid for `host` made anew, or one step nearer to that.

    `trusted` are the CAs that the API server surely has.
    """
    ca = _load(pems, "ca")
    if not ca or not ca.is_fresh(now):
        ca = _issue("Lowtide webhook CA", now, CA_LIFETIME)
        pems = pems | ca.pems("ca") | {"ca.crt": bundle([ca.certificate, *read_all(pems.get("ca.crt", b""))])}
    leaf = _load(pems, "tls")
    hosts = _hosts(leaf) if leaf else []
    wanted = _general_name(host)
    if leaf and wanted in hosts and (signer := issuer(leaf.certificate, pems["ca.crt"], now)):
        if signer != ca.certificate and ca.certificate not in trusted:
            return pems
        if signer == ca.certificate and leaf.is_fresh(now):
            overlaps = now < leaf.certificate.not_valid_before_utc + _BACKDATING + OVERLAP
            return pems if overlaps else pems | {"ca.crt": bundle([signer])}
    # The old names stay, or replicas with different names would take turns replacing the certificate.
    return pems | _issue("Lowtide webhook", now, LEAF_LIFETIME, ca, dict.fromkeys([*hosts, wanted])).pems("tls")


def read_all(pem: bytes) -> list[x509.Certificate]:
    """None of them, if it is damaged."""
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def bundle(cas: Iterable[x509.Certificate]) -> bytes:
    return b"".join(ca.public_bytes(serialization.Encoding.PEM) for ca in cas)


def issuer(leaf: x509.Certificate, cas: bytes, now: datetime) -> x509.Certificate | None:
    """The CA by which a client with this bundle would accept `leaf`."""
    signers = (ca for ca in read_all(cas) if _is_issued_by(leaf, ca))
    return next((ca for ca in signers if _is_valid(ca, now) and _is_valid(leaf, now)), None)


def _is_valid(certificate: x509.Certificate, now: datetime) -> bool:
    return certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc


def _load(pems: Pems, stem: str) -> _KeyPair | None:
    try:
        certificate = x509.load_pem_x509_certificate(pems[f"{stem}.crt"])
        key = serialization.load_pem_private_key(pems[f"{stem}.key"], None)
    except (KeyError, ValueError, TypeError, UnsupportedAlgorithm):
        return None
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == certificate.public_key():
        return _KeyPair(certificate, key)
    return None


def _hosts(leaf: _KeyPair) -> list[x509.GeneralName]:
    values = [extension.value for extension in leaf.certificate.extensions]
    return [name for value in values if isinstance(value, x509.SubjectAlternativeName) for name in value]


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _is_issued_by(leaf: x509.Certificate, ca: x509.Certificate) -> bool:
    try:
        leaf.verify_directly_issued_by(ca)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def _issue(
    name: str, now: datetime, lifetime: timedelta, ca: _KeyPair | None = None, hosts: Iterable[x509.GeneralName] = ()
) -> _KeyPair:
    """A serving certificate signed by `ca` or, without one, a new CA."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signer = ca.key if ca else key
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=not ca,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(ca.certificate.subject if ca else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _BACKDATING)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(ca=not ca, path_length=None if ca else 0), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if ca:
        builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    return _KeyPair(builder.sign(signer, hashes.SHA256()), key)
