"""The engine in this process, on each back end."""

import pytest

from lowtide.config import StorageConfig
from lowtide_cleaner.storage.opening import open_storage
from testbed.servers.registry import BACK_ENDS, Registry


@pytest.fixture(params=BACK_ENDS)
def registry(request, tmp_path):
    bucket = request.getfixturevalue("bucket") if request.param == "s3" else None
    with Registry(tmp_path / "store", bucket=bucket) as registry:
        yield registry


@pytest.fixture
def storage(registry):
    """Opens it anew, as each command does."""
    return lambda: open_storage(StorageConfig.model_validate(registry.storage), 60)
