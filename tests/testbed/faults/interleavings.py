"""Pushes that are split around the steps of one run, each with its own repository and content."""

from collections import Counter
from itertools import count, islice, pairwise

from testbed.builders import images
from testbed.faults.racing import GONE, WHOLE, Judge, push, push_steps, tiny_image, tiny_layer
from testbed.faults.stepped_run import MOVED, PLANNED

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
    assert (result["code"], tuple(passed)) == (0, arena.points), result["log"]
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


def every_split(arena):
    points = (*arena.points, AFTER_THE_RUN)
    pairs = [*zip(points, points, strict=True), *pairwise(points), (PLANNED, MOVED)]
    return [
        (shape, requests, first, second)
        for shape, (length, _) in SHAPES.items()
        for first, second in pairs
        for requests in (range(1, length) if first != second else [0])
    ]
