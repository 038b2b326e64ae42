import pytest

from lowtide_cleaner.cluster.barrier.replicas import Replica, Source, find_source, replicas_in

SPEC = {"clusterIPs": ["10.96.0.7"], "selector": {"app": "r"}, "ports": [{"name": "web", "port": 443}, {"port": 5000}]}
SERVICES = [{"metadata": {"name": "dvcr", "namespace": "infra"}, "spec": SPEC}]


@pytest.mark.parametrize(
    ("url", "port"),
    [
        ("https://dvcr", "web"),
        ("https://dvcr.infra", "web"),
        ("http://dvcr.infra.svc:5000", ""),
        ("https://dvcr.infra.svc.cluster.local.", "web"),
        ("https://10.96.0.7", "web"),
        ("https://dvcr.infra.example.com", None),
    ],
)
def test_replicas_are_asked_directly_only_if_the_url_names_their_service(url, port):
    assert find_source(SERVICES, url, "infra", {"app": "r", "tier": "x"}) == Source("infra", "dvcr", port)


def test_another_namespaces_short_name_and_other_pods_are_not_the_service():
    assert find_source(SERVICES, "https://dvcr", "lowtide", {"app": "other"}) is None


def test_a_pod_with_two_addresses_counts_once():
    def piece(family, *pods):
        endpoints = [{"addresses": [address], "targetRef": {"uid": uid}} for uid, address in pods]
        return {"addressType": family, "ports": [{"name": "web", "port": 8443}], "endpoints": endpoints}

    slices = [piece("IPv4", ("a", "10.0.0.1")), piece("IPv6", ("a", "fd00::1"), ("b", "fd00::2"))]
    assert replicas_in(slices, "web") == [Replica("10.0.0.1:8443", "", "Ready"), Replica("[fd00::2]:8443", "", "Ready")]
