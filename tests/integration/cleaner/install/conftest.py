import pytest


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "overlay"


@pytest.fixture
def init(cluster, lowtide, folder):
    def run(objects, *flags, folder=folder):
        for obj in objects:
            if not cluster.api.find(obj):
                cluster.api.create(obj)
        target = "{metadata[namespace]}/{kind}/{metadata[name]}".format(**objects[0])
        return lowtide("init", "--workload", target, *flags, "-o", folder, config=None, kubeconfig=cluster.kubeconfig)

    return run
