"""Each race, forced. All cases of a test share one run, each with its own repository and content."""

import time
from collections import Counter
from itertools import combinations_with_replacement, count, islice, pairwise

import pytest

from lowtide_cleaner import layout
from testbed import images, objects
from testbed.racing import GONE, WHOLE, Judge, push, push_steps, tiny_image, tiny_layer
from testbed.stepped_run import LAST_CHECK, LOCKED, LOOKED, MOVED, PLANNED, POINTS, RESTORE, SETTLED

AFTER_THE_RUN = "after the run"
# For each shape of push: how many requests it takes if nothing is moved, and its reference, manifest and source of
# mounts, given a repository that holds the condemned image `old` as `v1`.
SHAPES = {
    "new": (4, lambda home, old: (f"{home}:v2", tiny_image(f"new {home}"), None)),
    "again": (3, lambda home, old: (f"{home}:v1", old, None)),
    "reuse": (5, lambda home, old: (f"{home}:v2", tiny_image(f"new {home}", *old.layers), None)),
    "mount": (5, lambda home, old: (f"{home}-copy:v1", old, home)),
    "index": (2, lambda home, old: (f"{home}:v2", images.index(old), None)),
    "move the tag": (2, lambda home, old: (f"{home}:v1", images.index(old), None)),
}
without_the_restore = pytest.mark.parametrize("without", [(), (RESTORE, LAST_CHECK)], ids=["whole", "no restore"])


def condemned(arena, home):
    old = tiny_image(home, tiny_layer(home))
    push(arena.registry, f"{home}:v1", old)
    return old


def clean(arena, at, without=(), **gc):
    """Also checks that the run removes what nobody races for."""
    arena.without, garbage, passed = without, condemned(arena, "cvi/garbage"), []
    # With `minAge: 0s`, only what was written in the same tick of the storage's clock is young.
    with arena.storage.lock("test"):
        written = arena.storage.now()
    for _ in count():
        with arena.storage.lock("test"):
            if arena.storage.now() > written:
                break
    result = arena.clean(lambda point: (passed.append(point), at(point)), **gc)
    assert (result["code"], tuple(passed)) == (0, POINTS), result["log"]
    assert Judge(arena.registry).state("cvi/garbage", garbage) == GONE
    return result


class Case:
    """A push that sends its first `requests` requests at the point `first`, and the others at `second`."""

    def __init__(self, arena, home, shape, requests, first, second):
        self.name, self._schedule = (shape, requests, first, second), [(first, requests), (second, None)]
        self.push = SHAPES[shape][1](home, condemned(arena, home))
        self._steps, self.refused = push_steps(arena.registry, *self.push), False

    def at(self, point):
        try:
            for when, requests in self._schedule:
                if when == point:
                    list(islice(self._steps, requests))
        except images.PushRefused:
            self.refused = True


def race(arena, cases, without=()):
    """The cases that were acknowledged and are not whole."""
    cases = [Case(arena, f"cvi/case{number}", *case) for number, case in enumerate(cases)]

    def at(point):
        for case in cases:
            case.at(point)

    clean(arena, at, without)
    at(AFTER_THE_RUN)
    judge = Judge(arena.registry, by_size=True)
    broken = [case.name for case in cases if not case.refused and judge.state(*case.push[:2]) != WHOLE]
    refused = [case for case in cases if case.refused]
    for case in refused:
        push(arena.registry, *case.push)
    assert {Judge(arena.registry).state(*case.push[:2]) for case in refused} <= {WHOLE}
    print(f"{len(cases)} cases, refused: {Counter(case.name[0] for case in refused)}")
    return broken


def test_a_push_that_is_split_anywhere_around_any_step_is_whole_or_refused(arena):
    points = (*POINTS, AFTER_THE_RUN)
    pairs = [*zip(points, points, strict=True), *pairwise(points), (PLANNED, MOVED)]
    cases = [
        (shape, requests, first, second)
        for shape, (length, _) in SHAPES.items()
        for first, second in pairs
        for requests in (range(1, length) if first != second else [0])
    ]
    assert race(arena, cases) == []


def test_every_push_on_old_content_breaks_without_the_restore(arena):
    broken = race(arena, [(shape, 0, PLANNED, PLANNED) for shape in SHAPES], (RESTORE, LAST_CHECK))
    assert {name[0] for name in broken} == SHAPES.keys() - {"new"}


def test_without_the_restore_the_last_check_still_rolls_the_run_back(arena):
    case, arena.without = Case(arena, "cvi/app", "reuse", 0, PLANNED, PLANNED), (RESTORE,)

    result = arena.clean(case.at)

    assert (result["code"], result["freedBytes"]) == (1, 0)
    assert "which was about to go" in result["message"]
    assert Judge(arena.registry).state(*case.push[:2]) == WHOLE


@without_the_restore
def test_a_pod_that_comes_before_the_last_look_keeps_its_image(arena, without):
    named = {}
    for number, point in enumerate(POINTS[: POINTS.index(LOOKED)]):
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


def test_a_tag_that_is_moved_twice_holds_its_last_push(arena):
    pushes = {}
    for number, points in enumerate(combinations_with_replacement(POINTS, 2)):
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
