import gzip
import json

import pytest

from lowtide_cleaner.planning.references import References
from lowtide_cleaner.planning.references.packed import MAX_BYTES, MAX_DEPTH
from lowtide_cleaner.planning.usage import Usage
from testbed.builders.spellings import CASES, TAGS, b64

STORED = dict.fromkeys(CASES, TAGS)


def found_in(*specs, stored=STORED, held=None):
    usage = Usage()
    references = References(stored, usage, held)
    assert all(references.add_object("Widget", {"apiVersion": "v1", "spec": spec}) for spec in specs)
    return usage.tags


@pytest.mark.parametrize("repository", CASES)
def test_each_spelling_keeps_its_tags_and_no_others(repository):
    spec, tags = CASES[repository]
    assert {tag for tag in found_in(spec) if tag[1] in TAGS} == {(repository, tag) for tag in tags.split()}


def test_a_folder_counts_though_a_repository_has_its_name():
    stored = dict.fromkeys(["istio/proxy", "charts/istio"], ("1.0.0", "2.0.0"))
    assert ("istio/proxy", "1.0.0") in found_in({"hub": "registry.invalid/istio", "tag": "1.0.0"}, stored=stored)


def test_a_name_pairs_only_within_its_object():
    assert not found_in({"name": "shop"}, {"version": "1.0.0"})


STANDARD_KEYS = ["metadata", "labels", "annotations", "spec", "status", "data"]


def test_the_keys_that_kubernetes_gives_every_object_name_nothing():
    labels = {"pod-security.kubernetes.io/enforce-version": "latest"}
    body = {"metadata": {"labels": labels, "annotations": {}}, "spec": {}, "status": {}, "data": {}}
    applied = json.dumps({"apiVersion": "v1", "kind": "Widget", **body})
    body["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = applied
    References({f"datasets/model/{key}": ("latest",) for key in STANDARD_KEYS}, usage := Usage()).add_object(
        "Widget", body
    )
    assert not usage.tags


@pytest.mark.parametrize("written", [dict, json.dumps])
@pytest.mark.parametrize("key", STANDARD_KEYS)
def test_those_keys_name_a_repository_anywhere_else(key, written):
    values = written({"metadata": {"replicas": 1}, key: {"tag": "2"}})
    assert set(found_in({"values": values}, stored={f"shop/{key}": ("1", "2")})) == {(f"shop/{key}", "2")}


@pytest.mark.parametrize("key", ["sha", "tag", "imageDigest"])
def test_a_digest_without_its_prefix_counts_in_a_field_for_versions(key):
    usage = Usage()
    References(STORED, usage).add_object("Widget", {key: "a" * 64, "checksum/config": "b" * 64})
    assert list(usage.digests) == ["sha256:" + "a" * 64]


@pytest.mark.parametrize(("notes", "kept"), [({"meta.helm.sh/release-name": "a"}, {"shop/migrate"}), ({}, set())])
def test_a_helm_release_keeps_its_tag_in_the_repositories_beside_its_own(notes, kept):
    usage, stored = Usage(), dict.fromkeys(["shop/web", "shop/migrate", "other/web2", "top", "top2"], ("1", "2"))
    References(stored, usage).add_object(
        "Widget", {"metadata": {"annotations": notes}, "images": ["shop/web:1", "top:1"]}
    )
    assert set(usage.tags) == {(name, "1") for name in {"shop/web", "top", *kept}}


def test_a_use_names_both_fields_and_nothing_from_inside_packed_text():
    assert found_in(CASES["flux/fixed"][0])["flux/fixed", "1.0.0"][0].field == "spec.url with spec.ref.tag"
    assert found_in(CASES["packed/helm"][0])["packed/helm", "1.0.0"][0].field == "spec.data.release"


def test_a_range_keeps_what_it_gets_now_and_what_it_would_get_from_quarantine():
    spec, stored, held = {"chart": "shop", "version": "1.x"}, {"shop": ["1.0.0", "1.1.0"]}, {"shop": ["1.2.0", "1.3.0"]}
    assert set(found_in(spec, stored=stored, held=held)) == {("shop", "1.1.0"), ("shop", "1.3.0")}


def nested(text, depth):
    return nested(b64(text), depth - 1) if depth else text


@pytest.mark.parametrize(
    ("packed", "within"),
    [
        (lambda: b64(gzip.compress(b" " * (MAX_BYTES + 1))), False),
        (lambda: b64(gzip.compress(gzip.compress(b" " * (MAX_BYTES + 1)))), False),
        (lambda: b64(gzip.compress(b"") * 30_000), False),
        (lambda: nested("ops/kv:3", MAX_DEPTH + 1), False),
        (lambda: nested("ops/kv:3", MAX_DEPTH), True),
        (lambda: b64(gzip.compress(b"text" * 1000)[:-20] + b"junk" * 9), True),
    ],
)
def test_an_object_past_the_limits_says_so_and_keeps_what_it_plainly_names(packed, within):
    usage = Usage()
    assert References(STORED, usage).add_object("Widget", {"a": packed(), "image": "ops/step:3"}) == within
    assert ("ops/step", "3") in usage.tags
