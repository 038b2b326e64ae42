"""Whose name and password a registry gets: those of Lowtide's config, or those that `docker login` has left."""

import base64
import os
import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from lowtide import documents
from lowtide.config import RegistryConfig
from lowtide.errors import ConfigError
from lowtide.image_names import DOCKER_HUB

Login = tuple[str, str]
# A helper may ask the user to unlock a keyring.
_HELPER_SECONDS = 60


class _Entry(msgspec.Struct):
    auth: str = ""
    username: str = ""
    password: str = ""


class _DockerConfig(msgspec.Struct, rename="camel"):
    auths: dict[str, _Entry] = {}
    cred_helpers: dict[str, str] = {}
    creds_store: str = ""


class _HelperAnswer(msgspec.Struct, rename="pascal"):
    username: str
    secret: str


def configured(config: RegistryConfig, url: str) -> Login | None:
    if file := config.docker_config_file:
        return in_secret(documents.read_bytes(file), url, str(file))
    username = first_line(config.username_file, "registry.usernameFile") if config.username_file else config.username
    password = first_line(config.password_file, "registry.passwordFile") if config.password_file else None
    if (username is None) != (password is None):
        raise ConfigError("Set both registry.username (or usernameFile) and registry.passwordFile, or neither.")
    return None if username is None or password is None else (username, password)


def in_secret(data: bytes, url: str, source: str) -> Login:
    """A pull Secret names the registry as nodes do, which is seldom by its Service. So its only account counts too."""
    logins = _logins(_decode(data, source), source)
    if login := logins.get(_host(url)):
        return login
    if len(set(logins.values())) == 1:
        return logins.popitem()[1]
    raise ConfigError(
        f"{source} has no account for {_host(url)}, and {len(set(logins.values()))} for other hosts. "
        "Give one that holds only the registry's."
    )


def for_host(data: bytes, url: str, source: str) -> Login:
    """Only the account that a pull Secret has for that very host."""
    if login := _logins(_decode(data, source), source).get(_host(url)):
        return login
    raise ConfigError(f"{source} has no account for {_host(url)}. Add one, or name another Secret.")


def of_user(url: str) -> Login | None:
    """From Docker's config, or else Podman's. It goes only to the very host that it was stored for."""
    environment, host = os.environ, _host(url)
    files = [Path(environment.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")]
    files += [Path(named) for named in [environment.get("REGISTRY_AUTH_FILE")] if named]
    files += [Path(folder, "containers/auth.json") for folder in [environment.get("XDG_RUNTIME_DIR")] if folder]
    for file in filter(Path.exists, files):
        config = _decode(documents.read_bytes(file), str(file))
        helpers = {_host(key): helper for key, helper in config.cred_helpers.items()}
        server = next((key for key in (*config.cred_helpers, *config.auths) if _host(key) == host), host)
        if login := _logins(config, str(file)).get(host) or _ask(helpers.get(host, config.creds_store), server, file):
            return login
    return None


def first_line(file: Path, key: str) -> str:
    try:
        return file.read_text(encoding="utf-8-sig").partition("\n")[0]
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}. Check {key}.") from None
    except UnicodeError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it as such, or check {key}.") from None


def _decode(data: bytes, source: str) -> _DockerConfig:
    try:
        return msgspec.json.decode(data.decode("utf-8-sig").strip() or "{}", type=_DockerConfig)
    except (ValueError, msgspec.DecodeError):
        raise ConfigError(f"{source} is not a Docker config in JSON, as `docker login` writes it.") from None


def _logins(config: _DockerConfig, source: str) -> dict[str, Login]:
    logins = {}
    for key, entry in config.auths.items():
        try:
            name, _, password = base64.b64decode(entry.auth).decode().partition(":")
        except ValueError:
            raise ConfigError(f"{source} has an `auth` that is not base64. Log in again, or make it anew.") from None
        if password or entry.password:
            logins[_host(key)] = (name, password) if password else (entry.username, entry.password)
    return logins


def _host(address: str) -> str:
    """An entry's key may be a host or a URL."""
    host = re.sub(":(443|80)$", "", urlsplit(address if "://" in address else f"//{address}").netloc.lower())
    return DOCKER_HUB[0] if host in DOCKER_HUB else host


def _ask(helper: str, server: str, file: Path) -> Login | None:
    if not helper:
        return None
    program = f"docker-credential-{helper}"
    try:
        done = subprocess.run([program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_SECONDS)
        if b"credentials not found" in done.stdout:
            return None
        answer = msgspec.json.decode(done.stdout, type=_HelperAnswer)
    except (OSError, ValueError, subprocess.TimeoutExpired, msgspec.DecodeError):
        raise ConfigError(
            f"{program}, which {file} names, is not installed or gave no credentials. Try `docker login {server}`."
        ) from None
    return answer.username, answer.secret
