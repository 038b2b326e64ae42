"""Fixtures that start real servers. Each worker has one cluster; all else is new for each test."""

import compileall
import os

import pytest

from testbed import PROJECT
from testbed.faults.arena import open_arena
from testbed.faults.proxy import Proxy
from testbed.servers.clients import Clients
from testbed.servers.cluster import Cluster
from testbed.servers.files import FileServer
from testbed.servers.product import Lowtide, Webhook
from testbed.servers.registry import Registry
from testbed.servers.s3 import Garage, Minio
from testbed.stand_ins.deckhouse import Controller
from testbed.stand_ins.dragonfly import Dragonfly


def pytest_configure():
    """As pip does on installing. Where Python writes no bytecode, each command would compile the product anew."""
    for package in ("shared", "cleaner-job", "webhook"):
        compileall.compile_dir(PROJECT / package, quiet=1)


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.install()
        yield cluster


@pytest.fixture
def cluster(control_plane):
    """The shipped manifests and the Deckhouse CRDs, and nothing that an earlier test made."""
    yield control_plane
    control_plane.reset()


@pytest.fixture
def api(cluster):
    return cluster.api


@pytest.fixture
def registry(request, tmp_path):
    """For other settings: `@pytest.mark.parametrize("registry", [{"cache": True}, "s3"], indirect=True)`."""
    param = getattr(request, "param", "filesystem")
    bucket = request.getfixturevalue("bucket") if param == "s3" else None
    with Registry(tmp_path / "store", bucket=bucket, **param if isinstance(param, dict) else {}) as registry:
        yield registry


@pytest.fixture
def upstream(request, tmp_path):
    """A second registry, for Datasets to copy from."""
    with Registry(tmp_path / "upstream", **getattr(request, "param", {})) as upstream:
        yield upstream


@pytest.fixture
def files(request):
    with FileServer(**getattr(request, "param", {})) as files:
        yield files


@pytest.fixture
def dragonfly(request):
    with Dragonfly(**getattr(request, "param", {})) as dragonfly:
        yield dragonfly


@pytest.fixture
def lowtide(request, tmp_path):
    """The CLI. It is given the registry and the cluster if the test uses them, directly or by another fixture."""
    servers = {name: request.getfixturevalue(name) for name in ("registry", "cluster") if name in request.fixturenames}
    with Lowtide(tmp_path / "lowtide", **servers) as lowtide:
        lowtide.forks = True
        yield lowtide


@pytest.fixture
def clients(registry, tmp_path):
    return Clients(registry, tmp_path / "clients")


@pytest.fixture
def webhook(cluster, tmp_path):
    with Webhook(cluster, tmp_path / "webhook") as webhook:
        yield webhook
    print(webhook.output)


@pytest.fixture
def proxy(cluster, tmp_path):
    with Proxy(cluster, tmp_path / "proxy") as proxy:
        yield proxy


@pytest.fixture
def controller(cluster, registry):
    """The stand-in for Deckhouse's controller, which pushes to `registry`."""
    with Controller(cluster, registry) as controller:
        yield controller


@pytest.fixture
def arena(request, cluster, tmp_path):
    """A registry, its storage, and runs that stop at each point where a race can differ. See `on_each_back_end`."""
    bucket = request.getfixturevalue("bucket") if getattr(request, "param", "") == "s3" else None
    with open_arena(cluster, tmp_path, bucket) as arena:
        yield arena


@pytest.fixture(scope="session")
def garage(tmp_path_factory):
    with Garage(tmp_path_factory.mktemp("garage")) as garage:
        yield garage


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as minio:
        yield minio


@pytest.fixture
def bucket(request):
    """A new, empty one."""
    return request.getfixturevalue(os.environ.get("TEST_S3", "garage")).bucket()
