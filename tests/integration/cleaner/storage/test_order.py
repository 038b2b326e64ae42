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
from lowtide_cleaner.cluster.usage import ClusterView
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.run import Options, Run
from lowtide_cleaner.quarantine.quarantines import Quarantines
from testbed.builders import images
from testbed.builders.inventories import usage_of

KEEP = 3


class World(ClusterView):
    """A cluster with one policy, in which nothing is in use until a `step` says so."""

    def __init__(self, cluster, step):
        super().__init__(cluster)
        self._step = step

    def read_usage(self, inventory, held):
        self._inventory, self._held, self._all = inventory, held, usage_of(inventory, *self._tags(inventory))

    def _tags(self, inventory):
        return [f"app:{tag}" for tag in inventory.repositories["app"].tags]

    def read_policies(self, storage, inventory, now):
        super().read_policies(storage, inventory, now)
        self._evaluator.record_use(self.usage)

    def doubt_of_use(self, repositories):
        return None

    def after_move(self, cacheable):
        if self._step == "rescue":
            self.usage = self._all
        elif self._step in ("roll back", "kill"):
            raise LowtideError("Stopped")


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
    document = {"policies": [{"name": "last", "repositories": ["app"], "keepLast": KEEP}], "gc": {"keepAfterUse": "0s"}}
    place = Cluster(Kube.connect("lowtide", file=cluster.kubeconfig), Config.model_validate(document), [])

    def run(step):
        outcome = Outcome()
        with monkeypatch.context() as patch, suppress(LowtideError):
            if step == "kill":
                patch.setattr(Run, "_roll_back", lambda *_: None)
            # Nothing is too young, even by a bucket's coarse clock, so that only the order protects.
            Run(storage(), World(place, step), Options(-60, 0, "auto"), outcome).execute()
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
