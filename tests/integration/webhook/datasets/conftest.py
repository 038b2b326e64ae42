import pytest

from testbed.builders import datasets
from testbed.servers.datasets import DatasetController, install_datasets
from testbed.stand_ins.dragonfly import TOKEN
from testbed.stand_ins.jobs import JobRunner


@pytest.fixture
def config(request, cluster, api, registry, lowtide):
    """That of the whole install, with Datasets. It knows of Dragonfly if the test uses that."""
    install_datasets(cluster)
    lowtide.config |= {"profiles": [], "datasets": {"retryAfter": "1s"}}
    if "dragonfly" in request.fixturenames:
        api.create(datasets.secret("dragonfly", allowed=False, token=TOKEN))
        url = request.getfixturevalue("dragonfly").url
        by_name = registry.url.replace("127.0.0.1", "localhost")
        lowtide.config["datasets"]["dragonfly"] = {"url": url, "tokenSecret": "dragonfly", "registryUrl": by_name}
    return lowtide.config


@pytest.fixture
def jobs(cluster, config, tmp_path):
    with JobRunner(cluster, config, tmp_path / "jobs") as jobs:
        yield jobs
    assert not jobs.overlaps


@pytest.fixture
def start_controller(request, cluster, config, jobs, tmp_path):
    def start(name="controller", **options):
        controller = DatasetController(cluster, config, tmp_path / name, name, **options).__enter__()

        def end():
            controller.__exit__()
            print(controller.output)
            assert "Traceback" not in controller.output and "Error(" not in controller.output

        request.addfinalizer(end)
        return controller

    return start


@pytest.fixture
def wait(api):
    """Until a Dataset is in a phase, and meets a condition."""

    def until(dataset, phase="Ready", condition=lambda found: True):
        return api.wait(dataset, lambda found: datasets.phase(found) == phase and condition(found), phase, 90)

    return until
