"""Odd links keep the same, and are reported the same, on every back end."""

import hashlib
import json

import pytest

from lowtide_cleaner.gc.planner import Options
from testbed.builders import images
from testbed.stand_ins import ports

LAYER = images.layer("long digest")
ALIAS = f"sha512:{hashlib.sha512(LAYER.data).hexdigest()}"
USED = images.Manifest(json.dumps({"layers": [{"digest": ALIAS}]}).encode())
UNUSED, ELSEWHERE = images.image("unused"), images.image("elsewhere")
SHA512 = f"_layers/{ALIAS.replace(':', '/')}/link"
ONLY_LAYER, ALL = set(UNUSED.layers), {UNUSED, *UNUSED.blobs}


def link_of(folder, blob):
    return f"{folder}/{blob.digest.replace(':', '/')}/link"


@pytest.mark.parametrize(
    ("path", "content", "staying", "finding"),
    [
        (SHA512, LAYER.digest, set(), None),
        (SHA512, "", ALL, "the link is empty"),
        (SHA512, "sha256:cut", ALL, "the link holds no digest"),
        (link_of("_layers", UNUSED.layers[0]), "", ONLY_LAYER, "the link is empty"),
        (link_of("_manifests/revisions", UNUSED), "junk", ALL, "the link holds no digest"),
        ("_manifests/tags/odd/current/link", "", ALL, "the link is empty"),
        ("_manifests/tags/odd/current/link", UNUSED.digest + "\n", ALL, "the link holds no digest"),
        ("_manifests/tags/.aside/current/link", UNUSED.digest, ALL, "unknown"),
        ("_layers/notes.txt", "mine", set(), "unknown"),
        (f"../Set Aside/{link_of('_manifests/revisions', UNUSED)}", UNUSED.digest, ALL, "unknown"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_what_a_link_keeps(registry, storage, path, content, staying, finding):
    with registry.writing() as root:
        images.write(root, "app:used", USED)
        # For a push by sha512, the registry links the layer under both digests.
        images.write_blob(root, LAYER, "app")
        images.write_link(images.repository_path(root, "app") / SHA512, LAYER.digest)
        images.write(root, "app:unused", UNUSED)
        images.write(root, "web:unused", ELSEWHERE)
        images.write_link((images.repository_path(root, "app") / path).resolve(), content)

    outcome = ports.collect(storage(), Options(-60), ["app:used"])

    assert registry.stored_blobs().keys() == {blob.digest for blob in (USED, LAYER, *staying)}
    found = [damage.problem for damage in outcome.damage if damage.path.endswith(path)] + ["unknown"] * len(
        outcome.unknown
    )
    assert found[:1] == [finding] * bool(finding)
