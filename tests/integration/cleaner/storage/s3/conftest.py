import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from lowtide.config import S3Config
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.quarantine.quarantines import Quarantines
from lowtide_cleaner.storage.s3 import S3Storage
from testbed.builders import images
from testbed.faults.s3_proxy import S3Proxy
from testbed.servers.registry import Registry
from testbed.stand_ins import ports


@pytest.fixture
def registry(request, bucket, tmp_path):
    with Registry(tmp_path / "store", bucket=bucket, **getattr(request, "param", {})) as registry:
        yield registry


@pytest.fixture
def s3_proxy(garage):
    with S3Proxy(garage) as proxy:
        yield proxy


class Collector:
    """The engine in this process. All goes that `used` does not name."""

    def __init__(self, bucket, config):
        self._bucket, self.config = bucket, config

    def storage(self, lock_seconds=60):
        return S3Storage(S3Config(**self.config), lock_seconds)

    @contextmanager
    def quarantines(self):
        with (storage := self.storage()).lock("test") as guard:
            yield Quarantines(storage, Outcome(), guard)

    def write(self, manifests):
        with tempfile.TemporaryDirectory() as root:
            for reference, manifest in manifests.items():
                images.write(Path(root), reference, manifest)
            self._bucket.upload(root)

    def __call__(self, *used, online=True, storage=None, **options):
        options = Options(**{"min_age": 0, "settle": 0} | options)
        return ports.collect(storage or self.storage(), options, used, running=online)


@pytest.fixture
def collect(request, bucket):
    """By way of `s3_proxy`, if the test uses that."""
    proxied = "s3_proxy" in request.fixturenames
    return Collector(
        bucket, bucket.config | ({"regionendpoint": request.getfixturevalue("s3_proxy").url} if proxied else {})
    )
