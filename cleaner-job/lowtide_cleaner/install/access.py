"""How the cleaner talks to the registry: the URL, and the CA and credentials, which stay in their Secrets."""

from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import urlsplit

from cryptography import x509

from lowtide.errors import ConfigError
from lowtide.resources import Object
from lowtide_cleaner.install.container import Container, Key
from lowtide_cleaner.install.site import Options, Part
from lowtide_cleaner.registry import credentials
from lowtide_cleaner.registry.settings import Settings

_FOLDER = "/etc/lowtide-registry"
_DOCKER_CONFIG = ".dockerconfigjson"


def access_parts(
    container: Container, settings: Settings, labels: dict[str, str], services: list[Object], options: Options
) -> list[Part]:
    """`labels` are those of the registry's Pods."""
    if settings.get("http", "tls", "clientcas") and not options.registry_url:
        raise ConfigError(
            "The registry asks for client certificates, and Lowtide has none. Give --registry-url with an address "
            "that takes a password or nothing."
        )
    path = settings.get("http", "tls", "certificate")
    certificate = container.source_of(str(path)) if path else None
    names = _names_in(container, certificate) if certificate else None
    url = options.registry_url or _url(container, settings, labels, services, options, names)
    parts = [Part(("URL", url), {"url": url})]
    if options.ca_secret:
        name, _, key = options.ca_secret.partition(":")
        parts.append(_ca(container, Key("Secret", name, key or "ca.crt")))
    elif url.startswith("https:") and certificate and names and _covers(names, urlsplit(url).hostname or ""):
        has_ca = (container.lookup(certificate.kind, certificate.name) or {}).get("ca.crt")
        parts.append(_ca(container, certificate._replace(key="ca.crt") if has_ca else certificate))
    elif url.startswith("https:") and not options.registry_url:
        raise ConfigError(
            "The registry's certificate is in no Secret or ConfigMap. Give its CA by --ca-secret NAME[:KEY]."
        )
    if options.credentials_secret or options.username or set(settings.choices("auth")) - {"none"}:
        parts.append(_credentials(container, settings, options, url))
    return parts


def _url(
    container: Container,
    settings: Settings,
    labels: dict[str, str],
    services: list[Object],
    options: Options,
    names: list[str] | None,
) -> str:
    listening = str(settings.get("http", "addr") or ":5000").rpartition(":")[2]
    # The workload's namesake first, and headless Services last.
    ranked = sorted(services, key=lambda s: (_headless(s), s["metadata"]["name"] != options.name))
    addresses = [address for service in ranked for address in _addresses(service, container, labels, listening)]
    if not addresses:
        raise ConfigError(
            f"No Service in {options.namespace} leads to the port that the registry listens on. Create one, "
            "or give the registry's address by --registry-url."
        )
    if names is not None and not (addresses := [(host, port) for host, port in addresses if _covers(names, host)]):
        raise ConfigError(
            f"The registry's certificate is for {', '.join(names) or 'no name'}, and not for its Service. "
            "Give --registry-url with an address that the certificate covers, or add the Service's name to it."
        )
    host, port = addresses[0]
    secure = settings.get("http", "tls", "certificate") or settings.get("http", "tls", "letsencrypt", "cachefile")
    prefix = str(settings.get("http", "prefix") or "").strip("/")
    return f"http{'s' if secure else ''}://{f'[{host}]' if ':' in host else host}:{port}/{prefix}".rstrip("/")


def _headless(service: Object) -> bool:
    return bool(service["spec"].get("clusterIP") == "None")


def _addresses(
    service: Object, container: Container, labels: dict[str, str], listening: str
) -> Iterator[tuple[str, int]]:
    spec, name, namespace = service["spec"], service["metadata"]["name"], service["metadata"]["namespace"]
    if not spec.get("selector") or not spec["selector"].items() <= labels.items():
        return
    numbers = {port.get("name"): port["containerPort"] for port in container.spec.get("ports") or []}
    hosts = [f"{name}.{namespace}.svc", f"{name}.{namespace}", name, f"{name}.{namespace}.svc.cluster.local"]
    hosts += [] if _headless(service) else spec.get("clusterIPs", [])
    for port in spec.get("ports") or []:
        target = port.get("targetPort", port["port"])
        if str(numbers.get(target, target)) == listening and port.get("protocol", "TCP") == "TCP":
            yield from ((host, int(listening) if _headless(service) else port["port"]) for host in hosts)


def _certificates(container: Container, key: Key) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(container.read(key))
    except ValueError:
        raise ConfigError(f"The {key} holds no PEM certificate. Put one there, or name another key.") from None


def _names_in(container: Container, key: Key) -> list[str]:
    try:
        names = _certificates(container, key)[0].extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    return [*names.get_values_for_type(x509.DNSName), *map(str, names.get_values_for_type(x509.IPAddress))]


def _covers(names: list[str], host: str) -> bool:
    return bool({host, f"*.{host.partition('.')[2]}"} & {name.lower() for name in names})


def _ca(container: Container, key: Key) -> Part:
    if b"PRIVATE KEY" in container.read(key):
        raise ConfigError(
            f"The {key} holds a private key, which Lowtide must not mount. Put the CA's certificate under a key of "
            "its own, and give that by --ca-secret NAME[:KEY]."
        )
    _certificates(container, key)
    return _mounting(("CA", str(key)), "ca", {"caFile": (key, "ca.crt")})


def _credentials(container: Container, settings: Settings, options: Options, url: str) -> Part:
    htpasswd = container.source_of(str(path)) if (path := settings.get("auth", "htpasswd", "path")) else None
    if options.credentials_secret:
        name, _, key = options.credentials_secret.partition(":")
        is_pull_secret = _DOCKER_CONFIG in (container.lookup("Secret", name) or {})
        password = Key("Secret", name, key or (_DOCKER_CONFIG if is_pull_secret else "password"))
        data = container.read(password)
        if password.key == _DOCKER_CONFIG:
            credentials.in_secret(data, url, f"The {password}")
            return _mounting(
                ("Password", str(password)), "credentials", {"dockerConfigFile": (password, "config.json")}
            )
    elif account := _dvcr_account(container, settings):
        password, options = account[1], replace(options, username=account[0])
    else:
        password = _password_beside(container, htpasswd, settings)
    files, username = {"passwordFile": (password, "password")}, options.username
    if not username and "username" in (container.lookup("Secret", password.name) or {}):
        files["usernameFile"] = (password._replace(key="username"), "username")
    elif not (username := username or _only_user(container, htpasswd)):
        raise ConfigError(
            f"Cannot tell whose password the {password} is. Give --username, or add the key 'username' to the Secret."
        )
    part = _mounting(("Password", str(password)), "credentials", files)
    return part._replace(config=({"username": username} if username else {}) | part.config)


def _dvcr_account(container: Container, settings: Settings) -> tuple[str, Key] | None:
    """Its admin, as ReadOnly mode must try a push, which its puller may not."""
    path = settings.get("auth", "dvcr-k8s", "adminpasswordfile")
    key = container.source_of(str(path)) if path else None
    return (str(settings.get("auth", "dvcr-k8s", "adminusername") or "admin"), key) if key else None


def _password_beside(container: Container, htpasswd: Key | None, settings: Settings) -> Key:
    """Some installs keep the password itself in the Secret that has its hash."""
    if htpasswd and htpasswd.kind == "Secret":
        keys = [key for key in container.lookup("Secret", htpasswd.name) or {} if key.lower().startswith("password")]
        if len(keys := [key for key in keys if key != htpasswd.key]) == 1:
            return htpasswd._replace(key=keys[0])
    raise ConfigError(
        f"Lowtide needs an account that may pull (auth: {', '.join(settings.choices('auth')) or 'none'}). In the "
        "registry's namespace, run `kubectl create secret generic lowtide-credentials --from-literal=username=NAME "
        "--from-file=password=FILE`, and then give --credentials-secret lowtide-credentials. An image pull Secret "
        "serves too."
    )


def _only_user(container: Container, htpasswd: Key | None) -> str | None:
    lines = container.read(htpasswd).decode(errors="replace").splitlines() if htpasswd else []
    users = [line.partition(":")[0].strip() for line in lines if ":" in line and not line.lstrip().startswith("#")]
    return users[0] if len(users) == 1 else None


def _mounting(summary: tuple[str, str], name: str, files: dict[str, tuple[Key, str]]) -> Part:
    """`files` maps config keys to keys of one Secret or ConfigMap and their file names."""
    part = mounting(summary, f"registry-{name}", f"{_FOLDER}/{name}", [*files.values()])
    return part._replace(config={setting: f"{_FOLDER}/{name}/{file}" for setting, (_, file) in files.items()})


def mounting(summary: tuple[str, str], volume: str, folder: str, files: list[tuple[Key, str]]) -> Part:
    """Mounts these keys of one Secret or ConfigMap, and no others."""
    kind, source, _ = files[0][0]
    field, naming = ("secret", "secretName") if kind == "Secret" else ("configMap", "name")
    projection = {naming: source, "items": [{"key": key.key, "path": file} for key, file in files]}
    mount = {"name": volume, "mountPath": folder, "readOnly": True}
    return Part(summary, {}, {"volumes": [{"name": volume, field: projection}]}, {"volumeMounts": [mount]})
