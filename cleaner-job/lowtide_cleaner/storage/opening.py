"""From a config file to the storage and the registry that it names."""

from importlib.util import find_spec
from pathlib import Path

from lowtide import documents
from lowtide.config import RegistryConfig, StorageConfig
from lowtide.errors import ConfigError
from lowtide_cleaner.registry.client import Registry
from lowtide_cleaner.storage import Storage
from lowtide_cleaner.storage.filesystem import FilesystemStorage


def open_storage(config: StorageConfig | None, lease_duration: float) -> Storage:
    if not config:
        raise ConfigError(
            "registry.storage is not set. Copy the `storage` section of the registry's config into Lowtide's, "
            "and give that file by --config or LOWTIDE_CONFIG."
        )
    if config.filesystem:
        return FilesystemStorage(config.filesystem.rootdirectory)
    if not find_spec("boto3"):
        raise ConfigError("S3 storage needs boto3. Install Lowtide with its extra: pip install '.[s3]'.")
    from lowtide_cleaner.storage.s3 import S3Storage

    assert config.s3
    # A dead run's lock has then expired by the time its Lease has.
    return S3Storage(config.s3, lock_seconds=lease_duration * 3 / 4)


def storage_of_registry(file: Path) -> StorageConfig:
    """From distribution's own config file."""
    document = documents.read_document(file)
    if not isinstance(document, dict) or "storage" not in document:
        raise ConfigError(f"{file} has no `storage` section. Give the registry's own config file.")
    return documents.validate(StorageConfig, document["storage"], f"{file}, under storage", file.absolute().parent)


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
