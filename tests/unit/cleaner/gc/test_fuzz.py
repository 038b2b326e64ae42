"""Lowtide's own parsers, on input that nobody meant."""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lowtide.image_names import is_digest
from lowtide_cleaner.model import layout, manifests
from lowtide_cleaner.planning.references import References
from lowtide_cleaner.planning.rules import manage_nothing
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images
from testbed.stand_ins import ports

DIGEST = "sha256:" + "a" * 64
PIECES = [DIGEST, "app", "v1", "image", "/v2/", "/manifests/", "..", "\\u002f", "\ud800", *'/:@\\"{[ \n\0']
WORDS = ["config", "layers", "manifests", "subject", "digest", "mediaType", "urls", "blob", "tag", "upload", DIGEST]
texts = st.sampled_from(WORDS) | st.lists(st.sampled_from(PIECES), max_size=8).map("".join)
numbers = st.integers() | st.floats()
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
briefly = settings(max_examples=100, derandomize=True, database=None, deadline=None)


@briefly
@given(texts, texts, values)
def test_no_text_around_a_reference_hides_it(before, after, other):
    usage = Usage()
    fields = {"spec": other, "json": json.dumps(other), "note": f"{before} host/app:v1 {after}"}
    References({"app": ("v1",)}, usage).add_object("Pod", fields)
    assert ("app", "v1") in usage.tags


def test_a_mebibyte_of_any_one_thing_is_read():
    """In a process, as a regular expression can't be interrupted. Quadratic time would take hours."""
    script = """
import json
from lowtide_cleaner.planning.references import References
from lowtide_cleaner.planning.usage import Usage
size = 1 << 20
texts = ["image" + unit * (size // len(unit)) + "!" for unit in ("a/", "/v2/", " ", "\\\\", "[")]
texts = [f"host.example/{text} app:v1" for text in texts]
texts.append(json.dumps({"k" * (size // 2): ["app:v1"] * (size // 20)}))
for text in texts:
    usage = Usage()
    References({"app": ("v1",)}, usage).add_object("Pod", {"note": text})
    assert len(usage.tags["app", "v1"][0].field) < 1000
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@briefly
@given(st.binary() | texts.map(lambda text: text.encode(errors="replace")))
@example(DIGEST.encode() + b"\n")
def test_a_link_gives_exactly_its_digest_or_nothing(content):
    target = layout.link_target(content)
    assert not target or (target.encode() == content and target.partition(":")[2].isalnum())


@briefly
@given(st.dictionaries(st.sampled_from(WORDS), values | st.lists(st.fixed_dictionaries({"digest": values}))))
def test_a_manifest_keeps_its_layer_whatever_else_it_says(fields):
    data = json.dumps(fields | {"fsLayers": [{"blobSum": DIGEST}]}).encode()
    found = manifests.parse(images.digest_of(data), data)
    named = found.mentions if isinstance(found, manifests.Unreadable) else found.blobs + found.children
    assert DIGEST in named
    assert all(map(is_digest, named))


@pytest.mark.parametrize(
    "text",
    [
        '{"config": {"digest": "A"}, "layers": [], "config": null}',
        '{"layers": [{"digest": "B", "Digest": "A"}]}',
        '{"layers": [{"digest": "A"}], "layers": [{"digest": "B"}]}',
    ],
)
def test_a_manifest_that_parsers_could_read_differently_keeps_all_that_it_names(text):
    data = text.replace("A", DIGEST).replace("B", "sha256:" + "b" * 64).encode()
    assert DIGEST in manifests.parse(images.digest_of(data), data).mentions


items = st.tuples(texts, texts, texts, numbers, texts, numbers) | values


@briefly
@given(st.lists(items, max_size=2), st.lists(texts, max_size=1), numbers | values, st.none() | st.integers(0, 40))
@example([], [], float("inf"), None)
@example([], [], float("nan"), None)
@example([], [], 10**30, None)
def test_a_runs_records_are_read_or_refused(items, emptied, keep_until, cut):
    with tempfile.TemporaryDirectory() as root:
        run = Path(root, "lowtide/runs/one")
        run.mkdir(parents=True)
        journal = gzip.compress(json.dumps({"version": 1, "items": items, "emptied": emptied}).encode())
        (run / "journal.json.gz").write_bytes(journal[:cut])
        (run / "commit.json").write_text(json.dumps({"version": 1, "time": 0, "keepUntil": keep_until}))
        warnings = ports.check(FilesystemStorage(Path(root)), judge=manage_nothing).warnings
        assert "RecordDamaged" in warnings[0] if warnings else cut is None
