"""Where races take place. Only `open_arena` knows which storage the registry has."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from lowtide.config import StorageConfig
from lowtide_cleaner.storage.opening import open_storage
from testbed.builders.objects import merged
from testbed.faults.racing import push, tiny_image
from testbed.faults.stepped_run import POINTS, S3_POINTS, run_stepped
from testbed.servers.product import config_for
from testbed.servers.registry import BACK_ENDS, Registry

on_each_back_end = pytest.mark.parametrize("arena", BACK_ENDS, indirect=True)
on_s3 = pytest.mark.parametrize("arena", ["s3"], indirect=True)


class Arena:
    """Repositories under `cvi/` are managed, and all in them is condemned that no Pod names."""

    def __init__(self, cluster, registry, config, folder):
        self.api, self.registry = cluster.api, registry
        self._config, self._folder = config, folder
        self._kubeconfig = cluster.kubeconfig_for("lowtide-cleaner")
        self.storage = open_storage(StorageConfig.model_validate(config["registry"]["storage"]), 60)
        self.on_filesystem = not registry.bucket
        self.points = POINTS if self.on_filesystem else S3_POINTS
        # Steps of the engine that runs are to lack.
        self.without = ()
        # A store with blobs and no repository is refused.
        push(registry, "unmanaged:v1", tiny_image("unmanaged"))

    def clean(self, at=lambda point: None, **gc):
        return run_stepped(self._folder, merged(self._config, {"gc": gc}), self._kubeconfig, at, self.without)


@contextmanager
def open_arena(cluster, folder, bucket=None):
    # The registry syncs every file that it writes, which costs nothing in memory.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else folder
    with tempfile.TemporaryDirectory(prefix="lowtide-", dir=memory) as home:
        registry = Registry(Path(home, "store"), bucket=bucket)
        # Go would spend much of its time collecting a tiny heap.
        registry.env = {"GOGC": 400}
        with registry:
            yield Arena(cluster, registry, config_for(registry), folder / "run")
