"""Checking a registry's URL."""

from urllib.parse import urlsplit


def registry_url(text: str) -> str:
    """The URL without a trailing `/` or `/v2`. Errors don't quote it, as it may hold a password."""
    try:
        parts = urlsplit(text.strip())
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.query or parts.fragment or " " in text.strip():
        raise ValueError("must be a URL such as http://registry:5000 or https://registry.example.com")
    if parts.username is not None:
        raise ValueError("must not hold credentials: set registry.username and registry.passwordFile")
    return parts.geturl().rstrip("/").removesuffix("/v2")
