"""The whole engine on random stores in a bucket, and the parallel listing on odd sets of keys."""

import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from lowtide.config import S3Config
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.storage.s3 import S3Storage
from lowtide_cleaner.storage.s3.bucket import Bucket
from lowtide_cleaner.storage.s3.listing import list_all
from testbed.builders import images
from testbed.builders.random_stores import fill, stored_links
from testbed.servers.processes import wait_for
from testbed.stand_ins import ports


@pytest.mark.parametrize("online", [False, True], ids=["offline", "online"])
@settings(
    max_examples=6,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
@given(data=st.data())
def test_a_run_removes_exactly_the_garbage_that_the_plan_predicted(garage, online, data):
    bucket, cutoff = garage.bucket(), []
    storage = S3Storage(S3Config(**bucket.config), 60)
    with tempfile.TemporaryDirectory() as folder:
        root, after = Path(folder, "before"), Path(folder, "after")

        def grow_old():
            images.write_upload(root, "busy", b"")
            bucket.upload(root)
            images.age(root, 7200)
            cutoff.append((time.time_ns() // 10**6 + 2) * 10**6)
            wait_for(lambda: time.time_ns() > cutoff[0], "the next tick of the server's clock")

        model, references, uploads = fill(data.draw, root, grow_old)
        uploads[True].append(images.write_upload(root, "busy"))
        for path in root.rglob("*"):
            if path.is_file() and path.stat().st_mtime > time.time() - 3600:
                bucket.put(str(path.relative_to(root)), path.read_bytes())
        used = data.draw(st.lists(st.sampled_from(references), max_size=4)) if references else []

        class Fixed(Options):
            def cutoff(self, now):
                return cutoff[0]

        def collect(online):
            plan = ports.check(storage, Fixed(), used, running=online).plan
            outcome = ports.collect(storage, Fixed(settle=0), used, running=online)
            assert (outcome.damage, outcome.unknown, outcome.spared) == ([], [], [])
            assert (outcome.freed, outcome.removed) == (plan.bytes, plan.candidates)
            return plan

        plan = collect(online)
        before = bucket.snapshot()
        assert (collect(online).items, bucket.snapshot()) == ([], before)
        # The links that an online run had to leave.
        freed = plan.bytes + (collect(False).bytes if plan.shared_manifests else 0)

        bucket.download(after)
        kept = model.kept(used)
        tags = {node: digest for node, digest in model.tags.items() if node in kept}
        assert stored_links(after) == (tags, kept & model.manifests.keys(), kept & model.layers)
        blobs = model.young_data | {name for _, name in kept if name in model.sizes}
        assert images.stored_blobs(after) == {digest: model.sizes[digest] for digest in blobs}
        assert {path.name for path in after.rglob("_uploads/*")} == {path.name for path in uploads[True]}
        assert freed == sum(model.sizes[digest] for digest in model.sizes.keys() - blobs) + 5 * len(uploads[False])
        assert bucket.leftovers() == []


def test_the_parallel_listing_gives_each_key_once(bucket, monkeypatch):
    draw, letters = random.Random(1), "ab/~é😀 +%&<0_"
    keys = {
        f"{prefix}{stem}{''.join(draw.choices(letters, k=draw.randrange(5)))}"
        for prefix in ("one/", "one-", "two/")
        for stem in ("", "a", "a~", "a~~", "aé", "deep/" * 20, "\x7f")
        for _ in range(16)
    }
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: bucket.put(key, b""), keys))
    ours, page = Bucket(S3Config(**bucket.config)), Bucket.page
    wanted = sorted(key for key in keys if not key.startswith("one-"))
    assert [entry.key for prefix in ("one/", "two/") for entry in ours.entries(prefix)] == wanted

    for limit in (2, 3, 7, 50):
        monkeypatch.setattr(
            Bucket, "page", lambda *args, limit=limit, **named: page(*args[:4], **named | {"limit": limit})
        )
        assert sorted(entry.key for entry in list_all(ours, "one/", "two/", "none/")) == wanted
