import pytest

from lowtide.kube import Kube
from lowtide.pages import Page
from lowtide.resources import CORE_WORKLOADS
from testbed.builders.objects import workload

KINDS = {resource.kind: resource for resource in CORE_WORKLOADS}


def test_pages_are_bounded_in_bytes_and_miss_nothing(cluster, monkeypatch):
    monkeypatch.setattr("lowtide.kube.MAX_PAGE_BYTES", 20_000)
    sizes = {f"t{number:02}": size for number, size in enumerate([0] * 20 + [6_000] * 8 + [50_000, 0, 0])}
    for name, size in sizes.items():
        cluster.api.create(workload("PodTemplate", name).annotated({"padding": "x" * size}))
    pages = list(Kube.connect(file=cluster.kubeconfig).pages(KINDS["PodTemplate"]))
    assert [obj["metadata"]["name"] for page in pages for obj in page] == list(sizes)
    assert [len(page) for page in pages if page.size > 20_000] == [1]
    assert len({page.resource_version for page in pages}) == 1


def test_half_a_surrogate_pair_does_not_make_a_kind_unreadable(cluster):
    cluster.api.create(workload("ControllerRevision", "odd").with_(data={"note": "\ud800 app:v1"}))
    [stored] = Kube.connect(file=cluster.kubeconfig).objects(KINDS["ControllerRevision"])
    assert stored["data"]["note"].endswith(" app:v1")


def test_an_empty_list_may_have_no_items_at_all():
    assert list(Page.of(b'{"kind":"ValidatingAdmissionPolicyList","metadata":{"resourceVersion":"192"}}')) == []


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"[]",
        b'{"metadata":{"resourceVersion":"1"}}',
        b'{"kind":"Status","metadata":{"resourceVersion":"1"}}',
        b'{"kind":"PodList","metadata":{"resourceVersion":"1"},"items":"none"}',
        b'{"metadata":{},"items":[]}',
        b'{"metadata":{"resourceVersion":"1"},"items":[{}',
    ],
)
def test_what_is_not_a_whole_list_is_never_an_empty_one(data):
    with pytest.raises(ValueError):
        Page.of(data)
