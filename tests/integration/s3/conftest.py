import pytest

from testbed.registry import Registry


@pytest.fixture
def registry(request, bucket, tmp_path):
    with Registry(tmp_path / "store", bucket=bucket, **getattr(request, "param", {})) as registry:
        yield registry
