"""Each race, forced. All cases of a test share one run, each with its own repository and content."""

import random
import time
from itertools import combinations_with_replacement, count

import pytest

from lowtide_cleaner.model import layout
from testbed.builders import images, objects
from testbed.faults.arena import on_each_back_end, on_s3
from testbed.faults.interleavings import SHAPES, Case, clean, condemned, every_split, race
from testbed.faults.racing import GONE, WHOLE, Judge, push, tiny_image
from testbed.faults.stepped_run import LAST_CHECK, LINKS_JUDGED, LOCKED, MOVED, PLANNED, RESTORE, SETTLED

without_the_restore = pytest.mark.parametrize(
    ("arena", "without"),
    [("filesystem", ()), ("filesystem", (RESTORE, LAST_CHECK)), ("s3", ())],
    ids=["whole", "no restore", "s3"],
    indirect=["arena"],
)


def sample(arena, cases, size):
    """A push to S3 is slow. The soak tries every split."""
    return cases if arena.on_filesystem else random.Random(1).sample(cases, size)


@on_each_back_end
def test_a_push_that_is_split_anywhere_around_any_step_is_whole_or_refused(arena):
    assert race(arena, sample(arena, every_split(arena), 16)) == []


@on_s3
def test_a_push_whose_writes_a_delete_destroys_is_whole(arena):
    """Between the copy and the delete, and between the look and the delete of manifest links."""
    assert race(arena, [(shape, 0, point, point) for shape in SHAPES for point in (PLANNED, LINKS_JUDGED)]) == []


@on_each_back_end
def test_every_push_on_old_content_breaks_without_the_restore(arena):
    broken = race(arena, [(shape, 0, PLANNED, PLANNED) for shape in SHAPES], (RESTORE, LAST_CHECK))
    assert {name[0] for name in broken} == SHAPES.keys() - {"new"}


@on_each_back_end
def test_without_the_restore_the_last_check_still_rolls_the_run_back(arena):
    case, arena.without = Case(arena, "cvi/app", "reuse", 0, PLANNED, PLANNED), (RESTORE,)

    result = arena.clean(case.at)

    assert (result["code"], result["freedBytes"]) == (1, 0)
    assert "which was about to go" in result["message"]
    assert Judge(arena.registry).state(*case.push[:2]) == WHOLE


@without_the_restore
def test_a_pod_that_comes_before_the_last_look_keeps_its_image(arena, without):
    named = {}
    for number, point in enumerate(arena.points[: arena.points.index(SETTLED) + 1]):
        by_tag, by_digest = condemned(arena, f"cvi/tag{number}"), condemned(arena, f"cvi/digest{number}")
        named[point] = {f"cvi/tag{number}:v1": by_tag, f"cvi/digest{number}@{by_digest.digest}": by_digest}
    names = count()

    def at(point):
        for reference in named.get(point, ()):
            arena.api.create(objects.pod(f"pod-{next(names)}", f"registry.invalid/{reference}"))

    clean(arena, at, without)

    judge = Judge(arena.registry)
    for point, wanted in named.items():
        assert {judge.state(*each) for each in wanted.items()} == {GONE if without and point != LOCKED else WHOLE}, (
            point
        )


@on_each_back_end
def test_a_tag_that_is_moved_twice_holds_its_last_push(arena):
    pushes = {}
    for number, points in enumerate(sample(arena, list(combinations_with_replacement(arena.points, 2)), 10)):
        old = condemned(arena, f"cvi/app{number}")
        pushes[f"cvi/app{number}:v1"] = list(zip(points, [tiny_image(number, *old.layers), old], strict=True))

    def at(point):
        for reference, both in pushes.items():
            for when, manifest in both:
                if when == point:
                    push(arena.registry, reference, manifest)

    clean(arena, at)

    judge = Judge(arena.registry)
    for reference, ((_, first), (_, last)) in pushes.items():
        assert (judge.state(images.split(reference)[0], first), judge.state(reference, last)) == (WHOLE, WHOLE)


@without_the_restore
def test_the_replayed_writes_of_a_put_that_was_verified_before_the_move(arena, without):
    """The registry's writes, in its order, with the move after each number of them."""
    cases = {}
    for shape in ("again", "reuse", "index", "move the tag"):
        for landed in range(4):
            home = f"cvi/case{len(cases)}"
            reference, manifest, _ = SHAPES[shape][1](home, condemned(arena, home))
            for blob in manifest.blobs:
                images.push_blob(arena.registry, home, blob)
            tag = layout.folder_of(layout.TAG, home, images.split(reference)[1])
            history = f"{tag}/index/{manifest.digest.replace(':', '/')}/link"
            links = [layout.file_of(layout.MANIFEST, home, manifest.digest), history, f"{tag}/current/link"]
            writes = [(path, manifest.digest.encode()) for path in links]
            # It does not write data that it finds.
            data = [] if shape == "again" else [(layout.blob_file(manifest.digest), manifest.data)]
            writes = data + writes
            cases[reference, manifest] = {PLANNED: writes[:landed], SETTLED: writes[landed:]}
    times = {}

    def at(point):
        times[point] = time.monotonic()
        for writes in cases.values():
            for write in writes.get(point, ()):
                arena.storage.write(*write)

    clean(arena, at, without, settle="1s")

    judge = Judge(arena.registry)
    assert {judge.state(*case) == WHOLE for case in cases} == {not without}
    assert times[SETTLED] - times[MOVED] >= 1
