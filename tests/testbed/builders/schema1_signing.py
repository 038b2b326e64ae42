"""The JSON Web Signature without which a registry refuses a schema 1 manifest."""

import base64
import json

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature


def sign(payload):
    """The manifest with a signature by a new key spliced in before its closing brace."""
    head = payload.removesuffix(b"}").rstrip()
    protected = _base64(json.dumps({"formatLength": len(head), "formatTail": _base64(payload[len(head) :])}).encode())
    key = ec.generate_private_key(ec.SECP256R1())
    r, s = decode_dss_signature(key.sign(f"{protected}.{_base64(payload)}".encode(), ec.ECDSA(hashes.SHA256())))
    point = key.public_key().public_numbers()
    jwk = {"kty": "EC", "crv": "P-256", "x": _base64(point.x.to_bytes(32)), "y": _base64(point.y.to_bytes(32))}
    signature = {
        "header": {"jwk": jwk, "alg": "ES256"},
        "signature": _base64(r.to_bytes(32) + s.to_bytes(32)),
        "protected": protected,
    }
    return head + b',"signatures":' + json.dumps([signature]).encode() + b"}"


def _base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
