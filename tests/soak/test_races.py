import os
import time

import pytest

from testbed.faults.arena import on_each_back_end, on_s3
from testbed.faults.interleavings import every_split, race
from testbed.faults.race_soak import Soak

MINUTES = float(os.environ.get("MINUTES", 30))


@on_s3
@pytest.mark.timeout(1800)
def test_every_split_of_a_push(arena):
    assert race(arena, every_split(arena)) == []


@on_each_back_end
@pytest.mark.timeout((MINUTES + 5) * 60)
def test_no_acknowledged_push_and_no_pods_image_breaks(arena):
    started, seed = time.monotonic(), os.environ.get("SEED", "1")
    pushes, runs = (20_000, 200) if arena.on_filesystem else (1_000, 40)

    def is_enough(counts):
        return counts["acknowledged pushes"] >= pushes and counts["runs that freed space"] >= runs

    def until(soak):
        if soak.counts["runs"] % 10 == 1:
            print(f"{soak.counts['runs']} runs, {soak.counts['acknowledged pushes']} pushes, {len(soak.faults)} faults")
        return is_enough(soak.counts) or time.monotonic() - started > MINUTES * 60

    soak = Soak(arena, seed).run(until)

    print(f"Seed {seed}, {time.monotonic() - started:.0f} s, {len(soak.faults)} faults")
    for name in sorted({*soak.counts, "broken pushes", "broken images of Pods", "half-removed images"}):
        print(f"{soak.counts[name]:>8,} {name}")
    assert not soak.faults, "\n".join(soak.faults)
    assert is_enough(soak.counts)
