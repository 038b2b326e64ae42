"""From a config file to the storage that it names."""

from importlib.util import find_spec

from lowtide.config import StorageConfig
from lowtide.errors import ConfigError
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
    from lowtide_cleaner.storage.s3 import S3Storage  # noqa: PLC0415 (boto3 is optional)

    assert config.s3
    # A dead run's lock has then expired by the time its Lease has.
    return S3Storage(config.s3, lock_seconds=lease_duration * 3 / 4)
