"""TLS and proxies as kubectl, crane and the registry have them, so that Lowtide reaches whatever those reach."""

import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import urllib3
from requests.utils import get_auth_from_url, get_environ_proxies, select_proxy


def tls_context(ca_file: Path | str | None = None) -> ssl.SSLContext:
    """It verifies the chain and the name, against `ca_file` or else the system's CAs.

    Python 3.13's strict mode would also reject a CA without key usages, as plain `openssl req -x509` makes it.
    """
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def proxy_for(url: str) -> str | None:
    """By the usual variables. NO_PROXY may hold address ranges, and loopback needs no entry there."""
    if urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1"):
        return None
    proxy: str | None = select_proxy(url, get_environ_proxies(url))
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def pool_for(url: str, tls: ssl.SSLContext, **options: Any) -> urllib3.PoolManager:
    """Connections to that URL's host, by way of its proxy if it has one."""
    if not (proxy := proxy_for(url)):
        return urllib3.PoolManager(ssl_context=tls, **options)
    login = get_auth_from_url(proxy)
    headers = urllib3.make_headers(proxy_basic_auth=":".join(login)) if any(login) else None
    return urllib3.ProxyManager(proxy, proxy_headers=headers, proxy_ssl_context=tls, ssl_context=tls, **options)
