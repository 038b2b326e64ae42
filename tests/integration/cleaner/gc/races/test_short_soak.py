"""The seed fixes what the clients draw. The machine decides how they interleave."""

from testbed.faults.arena import on_each_back_end
from testbed.faults.race_soak import Soak
from testbed.faults.stepped_run import LAST_CHECK, RESTORE


@on_each_back_end
def test_random_clients_and_pods_lose_nothing(arena):
    runs = 6 if arena.on_filesystem else 2

    def is_enough(soak):
        counts = soak.counts
        return counts["runs that freed space"] >= runs and counts["runs that restored"] and counts["Pods"]

    soak = Soak(arena, seed=1).run(until=lambda soak: is_enough(soak) or soak.counts["runs"] >= 40)

    print(soak.counts)
    assert soak.faults == []
    assert is_enough(soak)


def test_the_soak_finds_broken_images_without_the_restore(arena):
    arena.without = (RESTORE, LAST_CHECK)

    def has_broken(soak):
        return soak.counts["broken pushes"] or soak.counts["broken images of Pods"]

    assert has_broken(Soak(arena, seed=1).run(until=lambda soak: has_broken(soak) or soak.counts["runs"] >= 40))
