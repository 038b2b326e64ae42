import hashlib
import json

import pytest

from lowtide_cleaner.model.manifests import MAX_MANIFEST_BYTES, Manifest, Unreadable, parse, subject_of_tag
from testbed.builders import images

A, B = "sha256:" + "a" * 64, "sha256:" + "b" * 64


def parsed(document):
    data = document if isinstance(document, bytes) else json.dumps(document).encode()
    return parse(images.digest_of(data), data)


@pytest.mark.parametrize(
    "manifest",
    [
        images.image("oci", 2),
        images.image("docker", 2, docker=True),
        images.image("scratch", 0),
        images.multi_arch("oci"),
        images.multi_arch("docker", docker=True),
        images.index(),
        images.schema1("old", "app", layers=2),
    ],
    ids=lambda manifest: manifest.media_type,
)
def test_each_format_gives_its_blobs_and_children(manifest):
    blobs, children = (tuple(part.digest for part in parts) for parts in (manifest.blobs, manifest.children))
    assert parsed(manifest.data) == Manifest(blobs, children)


def test_a_subject_is_not_among_what_a_referrer_needs():
    subject = images.image("signed")
    signature = images.referrer(subject)
    assert parsed(signature.data) == Manifest(tuple(blob.digest for blob in signature.blobs), (), subject.digest)


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({"schemaVersion": 2, "config": {"digest": A}, "layers": None}, Manifest((A,))),
        ({"mediaType": "application/vnd.oci.artifact.manifest.v1+json", "blobs": [{"digest": A}]}, Manifest((A,))),
        ({"layers": [{"digest": A, "urls": ["https://example.com"]}]}, Manifest((A,), foreign=(A,))),
        ({"manifests": [{"digest": A}], "layers": [{"digest": B}]}, Manifest((B,), (A,))),
        ({"manifests": [{"digest": A, "mediaType": "application/vnd.buildkit.cacheconfig.v0"}]}, Manifest((A,))),
    ],
    ids=["no media type", "artifact", "foreign layer", "index and image at once", "BuildKit cache"],
)
def test_rarer_shapes(document, expected):
    assert parsed(document) == expected


@pytest.mark.parametrize(
    "document",
    [
        [A],
        {"schemaVersion": 2, "parts": [A]},
        {"schemaVersion": 3, "layers": [{"digest": A}]},
        {"mediaType": "application/vnd.example.future+json", "layers": [{"digest": A}]},
        {"mediaType": [], "layers": [{"digest": A}]},
        {"layers": [], "Layers": [{"digest": A}]},
        {"layers": {"digest": A}},
        {"layers": [A]},
        {"layers": [{"digest": A}, {"digest": "sha256:../../etc"}]},
        {"layers": [{"digest": A}, {"digest": 5}]},
        {"layers": [{"digest": A}], "subject": {"digest": "latest"}},
        {"subject": {"digest": A}},
    ],
    ids=lambda document: json.dumps(document).replace(A, "A"),
)
def test_an_unknown_shape_is_unreadable_and_gives_every_digest_in_it(document):
    assert parsed(document) == Unreadable("the manifest has an unknown shape", (A,), malformed=True)


@pytest.mark.parametrize("data", [b"", b"{", b'{"layers": []}x', b"\xff\xfe\xfd", b"[" * 100_000], ids=len)
def test_what_is_not_json_is_unreadable(data):
    assert parsed(data).problem == "the manifest is not valid JSON"


def test_trailing_white_space_does_not_match_the_digest():
    image = images.image("a")
    found = parse(image.digest, image.data + b"\n")
    assert "does not match" in found.problem
    assert set(found.mentions) == {blob.digest for blob in image.blobs}


def test_an_oversized_manifest_is_unreadable():
    assert "8 MiB" in parsed(b'{"layers": []}'.ljust(MAX_MANIFEST_BYTES + 1)).problem


def test_a_manifest_may_be_named_by_sha512():
    data = json.dumps({"layers": [{"digest": A}]}).encode()
    assert parse(f"sha512:{hashlib.sha512(data).hexdigest()}", data) == Manifest((A,))


@pytest.mark.parametrize("suffix", ["", ".sig", ".att", ".sbom"])
def test_a_referrers_tag_names_its_subject(suffix):
    assert subject_of_tag(A.replace(":", "-") + suffix) == A


@pytest.mark.parametrize("tag", ["latest", "sha256-abc.sig", "sha256-" + "a" * 65, "x-sha256-" + "a" * 64])
def test_other_tags_name_no_subject(tag):
    assert subject_of_tag(tag) == ""
