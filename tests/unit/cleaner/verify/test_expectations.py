"""Which names surely mean this registry."""

import pytest

from lowtide_cleaner.verify.expectations import Expectations
from testbed.builders import objects

DIGEST = "sha256:" + "a" * 64


def expected(pod):
    expectations = Expectations("http://registry.registry.svc:5000", [], stored={"app"})
    expectations.see("Pod", [], pod)
    return list(map(str, expectations.references()))


@pytest.mark.parametrize(
    ("image", "found"),
    [
        ("registry.registry.svc.cluster.local:5000/app:v1", ["app:v1"]),
        ("registry.registry:5000/app", ["app:latest"]),
        (f"docker://registry.registry:5000/app:v1@{DIGEST}", [f"app@{DIGEST}"]),
        ("elsewhere.example/app:v1", []),
        ("app:v1", []),
        ("registry.registry:5000/app:${TAG}", []),
    ],
)
def test_only_a_whole_name_with_the_registrys_host_counts(image, found):
    assert expected(objects.pod("web", image)) == found
    assert expected(objects.pod("done", image).succeeded()) == []


def test_a_failing_pull_from_a_stored_repository_counts_by_any_host():
    waiting = {"image": "node.example/app:v1", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
    pod = objects.pod("web", waiting["image"]).with_(status={"containerStatuses": [waiting]})
    assert expected(pod) == ["app:v1"]
