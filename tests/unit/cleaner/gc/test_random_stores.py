"""The whole engine on random stores on disk, against an oracle that shares no code with it."""

import tempfile
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images
from testbed.builders.random_stores import fill, stored_links
from testbed.stand_ins import ports

OPTIONS = Options(min_age=3600, settle=0)


@settings(max_examples=150, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_a_run_removes_exactly_the_garbage_that_the_plan_predicted(data):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        model, references, uploads = fill(data.draw, root, lambda: images.age(root, 7200))
        used = data.draw(st.lists(st.sampled_from(references), max_size=4)) if references else []
        running = data.draw(st.booleans())
        images.write_upload(root, "busy")

        def check():
            return ports.check(FilesystemStorage(root), OPTIONS, used, running=running).plan

        def collect():
            outcome = ports.collect(FilesystemStorage(root), OPTIONS, used, running=running)
            assert (outcome.damage, outcome.unknown, outcome.spared) == ([], [], [])
            return outcome

        plan, outcome = check(), collect()

        kept = model.kept(used)
        tags = {node: digest for node, digest in model.tags.items() if node in kept}
        assert stored_links(root) == (tags, kept & model.manifests.keys(), kept & model.layers)
        blobs = model.young_data | {name for _, name in kept if name in model.sizes}
        assert images.stored_blobs(root) == {digest: model.sizes[digest] for digest in blobs}
        assert [path for path in uploads[False] + uploads[True] if path.exists()] == uploads[True]
        garbage = sum(model.sizes[digest] for digest in model.sizes.keys() - blobs) + 5 * len(uploads[False])
        assert plan.bytes == outcome.freed == garbage
        assert sum(candidate.bytes for candidate in plan.candidates) + plan.leftover_bytes.total() == garbage
        assert outcome.removed == plan.candidates

        after = images.snapshot(root / "docker", times=True)
        assert (check().items, collect().freed) == ([], 0)
        assert images.snapshot(root / "docker", times=True) == after
        assert not list(root.glob("lowtide/runs/*"))
