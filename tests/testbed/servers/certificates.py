"""Throw-away keys and certificates for servers on loopback."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from testbed.servers.processes import run


def self_signed(folder):
    """The paths of a new certificate for 127.0.0.1, which is its own CA, and of its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "lowtide-testbed")])
    hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("localhost")]
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=30))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.KeyUsage(True, False, False, False, False, True, False, False, False), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    pem = serialization.Encoding.PEM
    (folder / "tls.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "tls.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    )
    return folder / "tls.crt", folder / "tls.key"


def from_plain_ca(folder):
    """The paths of a CA without key usages, as MicroK8s has one, of a certificate for 127.0.0.1, and of its key."""
    ca, ca_key, certificate, key = (Path(folder, name) for name in ("ca.crt", "ca.key", "public.crt", "private.key"))
    ca.parent.mkdir(parents=True, exist_ok=True)
    new = ("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes")
    run(*new, "-subj", "/CN=plain-ca", "-out", ca, "-keyout", ca_key)
    leaf = ("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE")
    run(*new, "-subj", "/CN=server", *leaf, "-CA", ca, "-CAkey", ca_key, "-out", certificate, "-keyout", key)
    return ca, certificate, key
