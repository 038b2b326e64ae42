"""Whatever sequence of pushes, runs, roll-backs, kills, rescues, restores and copies, `keepLast` keeps the newest."""

import os
import random
import time
from contextlib import suppress

import pytest

from lowtide.config import Config
from lowtide.errors import LowtideError
from lowtide.kube import Kube
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.cluster.rules import ScheduledRules
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.gc.run import Run
from lowtide_cleaner.quarantine.quarantines import Quarantines
from testbed.builders import images
from testbed.stand_ins import ports

KEEP = 3


def copy_in_listing_order(registry):
    """As `cp -r` or `aws s3 sync` would."""
    if bucket := registry.bucket:
        for key in bucket.entries("docker/registry/v2/repositories/app/_manifests/tags/"):
            bucket.put(key, bucket.get(key))
    else:
        for number, link in enumerate(sorted(registry.root.glob("docker/**/current/link"))):
            os.utime(link, ns=(time.time_ns() + number,) * 2)


@pytest.mark.parametrize("seed", range(6))
def test_the_newest_stay(cluster, registry, storage, monkeypatch, seed):
    chance, pushed, removed = random.Random(seed), [], 0
    gc = {"keepAfterUse": "0s", "maxDeletePercent": 100}
    document = {"policies": [{"name": "last", "repositories": ["app"], "keepLast": KEEP}], "gc": gc}
    place = Cluster(Kube.connect("lowtide", file=cluster.kubeconfig), Config.model_validate(document), [])

    def run(step):
        def after_move():
            if step == "rescue":
                usage.references = [f"app:{tag}" for tag in pushed]
            elif step in ("roll back", "kill"):
                raise LowtideError("Stopped")

        opened, usage, outcome = storage(), ports.Pods(), Outcome()
        rules = ScheduledRules(place, opened, usage, guard=lambda: None, prune=lambda: None)
        with monkeypatch.context() as patch, suppress(LowtideError):
            if step == "kill":
                patch.setattr(Run, "_roll_back", lambda *_: None)
            # Nothing is too young, even by a bucket's coarse clock, so that only the order protects.
            Run(
                opened, usage, rules, ports.Writers(True, after_move=after_move), Options(-60, 0, "auto"), outcome
            ).execute()
        return len(outcome.removed)

    def push():
        # Listing order is not push order, and the images don't say when they were made.
        pushed.append(f"b{len(pushed) + 8}")
        images.push(registry, f"app:{pushed[-1]}", images.image(pushed[-1], 0, created="1980-01-01T00:00:00Z"))

    for _ in range(2 * KEEP):
        push()
    steps = ["roll back", *chance.choices(["push", "run", "roll back", "kill", "rescue", "restore", "restore"], k=14)]
    # A copy loses the order of what no run has seen yet.
    steps[(at := chance.randrange(1, len(steps))) : at] = ["roll back", "copy"] * (seed % 2)
    for step in [*steps, "run"]:
        if step == "push":
            push()
        elif step == "copy":
            copy_in_listing_order(registry)
        elif step == "restore":
            with (opened := storage()).lock("test") as guard:
                quarantines = Quarantines(opened, Outcome(), guard)
                quarantines.restore([journal.run for journal in quarantines.journals])
        else:
            removed += run(step)
        images.assert_pulls(registry, *(f"app:{tag}" for tag in pushed[-KEEP:]), fast=True)
    assert removed
    if "copy" not in steps:
        assert set(registry.tags("app")) == set(pushed[-KEEP:])
