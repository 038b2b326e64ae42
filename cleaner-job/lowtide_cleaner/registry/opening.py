"""From a config file to the registry that it names."""

from pathlib import Path

from lowtide.config import RegistryConfig
from lowtide.errors import ConfigError
from lowtide_cleaner.registry.client import Registry


def open_registry(config: RegistryConfig, url: str | None = None) -> Registry:
    if not (url := url or config.url):
        raise ConfigError("registry.url is not set. Add the registry's address, such as http://registry:5000.")
    username = _first_line(config.username_file, "usernameFile") if config.username_file else config.username
    password = _first_line(config.password_file, "passwordFile") if config.password_file else None
    if (username is None) != (password is None):
        raise ConfigError("Set both registry.username (or usernameFile) and registry.passwordFile, or neither.")
    return Registry(url, config.ca_file, None if username is None or password is None else (username, password))


def _first_line(file: Path, key: str) -> str:
    try:
        return file.read_text(encoding="utf-8-sig").partition("\n")[0]
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}. Check registry.{key}.") from None
    except UnicodeError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it as such, or check registry.{key}.") from None
