"""Random clients and Pods against runs that go back to back.

Clients work from the moment a run has its lock until it has ended. Then they stand still between two requests while
the store is judged, so their pushes span runs, and the oracle knows exactly what was acknowledged.
"""

import itertools
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from testbed.builders import images, objects
from testbed.faults.racing import GONE, WHOLE, Judge, push, push_steps, tiny_image, tiny_layer
from testbed.faults.stepped_run import LINKS_JUDGED, LOCKED, MOVED, PLANNED, SETTLED

_CLIENTS, _PODS_PER_RUN = 6, 6
_SHAPES = ("new", "again", "reuse", "mount", "index", "retag")
# How many more pushes may start from each point on. Unbounded, a slow run would leave the next one more to do.
_PUSHES = {LOCKED: 40, PLANNED: 40, MOVED: 15, SETTLED: 10, LINKS_JUDGED: 10}
_S3_SLOWER = 4
# Files' times come from a coarser clock than ours.
_TICK = 0.02


class Push(NamedTuple):
    reference: str
    manifest: images.Manifest
    mount_from: str | None = None
    # When its last request was sent.
    sent: float = 0.0

    @property
    def repository(self):
        return images.split(self.reference)[0]


class Stopped(Exception):
    pass


class Gate:
    """Requests pass only while it is open."""

    def __init__(self):
        self._changed, self._open, self._stopped, self._inside = threading.Condition(), False, False, set()

    @contextmanager
    def request(self):
        ticket = object()
        with self._changed:
            self._changed.wait_for(lambda: self._open or self._stopped)
            if self._stopped:
                raise Stopped
            self._inside.add(ticket)
        try:
            yield
        finally:
            with self._changed:
                self._inside.remove(ticket)
                self._changed.notify_all()

    def set(self, is_open, stopped=False):
        with self._changed:
            self._open, self._stopped = is_open, stopped
            self._changed.notify_all()

    def under_way(self):
        with self._changed:
            return set(self._inside)

    def wait_for(self, tickets):
        """Whether any was still under way."""
        with self._changed:
            late = bool(tickets & self._inside)
            assert self._changed.wait_for(lambda: not tickets & self._inside, 60)
            return late


class Soak:
    """`counts` has the figures, and `faults` all that broke a promise."""

    def __init__(self, arena, seed):
        self._arena, self._registry, self._api, self._seed = arena, arena.registry, arena.api, seed
        self.counts, self.faults = Counter(), []
        self._gate, self._counting, self._allowed = Gate(), threading.Lock(), threading.Semaphore(0)
        # Acknowledged in this run; and in the run before, so that they are whole as this one starts, and condemned.
        self._fresh, self._condemned = [], []
        self._refused, self._tags = [], {}
        # By Pod: the push whose image it names. Those that came too late may name what is gone.
        self._pods, self._in_time = {}, set()

    def run(self, until):
        with ThreadPoolExecutor(_CLIENTS + 1) as pool:
            clients = [pool.submit(self._client, number) for number in range(_CLIENTS)]
            try:
                while not until(self) and not any(client.done() for client in clients):
                    self._round(pool)
            finally:
                self._gate.set(False, stopped=True)
                self._allowed.release(_CLIENTS)
            for client in clients:
                if not isinstance(client.exception(), Stopped):
                    client.result()
        return self

    def _round(self, pool):
        number = self.counts["runs"]
        min_age, seen, ended = 3 if number % 20 == 19 else 0, {}, threading.Event()
        earlier = set(self._pods)

        def at(point):
            if point in _PUSHES:
                self._allowed.release(_PUSHES[point] // (1 if self._arena.on_filesystem else _S3_SLOWER))
            if point == LOCKED:
                seen["young"] = time.time() - min_age + _TICK
                self._gate.set(True)
                seen["pods"] = pool.submit(self._make_pods, number, ended)
            elif point == MOVED:
                seen["racing"] = self._gate.under_way()
            elif point == SETTLED:
                # The promise holds for requests that take less than `settle`, which a busy machine can't vouch for.
                self.counts["settles prolonged"] += self._gate.wait_for(seen["racing"])
                self._in_time = set(self._pods)

        self._in_time = None
        try:
            result = self._arena.clean(at, minAge=f"{min_age}s")
        finally:
            ended.set()
            self._gate.set(False)
        self._gate.wait_for(self._gate.under_way())
        assert "pods" in seen, result
        seen["pods"].result()
        if result["code"]:
            self.faults.append(f"run {number}: exit {result['code']}: {result['message']} {result['damage']}")
        self.counts.update({"runs": 1, "runs that freed space": result["freedBytes"] > 0})
        self.counts.update({"runs that restored": bool(result["restored"])})
        self.counts.update({f"restored {kind}s": count for kind, count in result["restored"].items()})
        self._judge(seen["young"])
        self._retry()
        for name in earlier:
            self._delete_pod(name)

    def _judge(self, young):
        judge, reader = Judge(self._registry, by_size=True), Judge(self._registry)

        def states(pushed):
            by_tag = [judge.state(pushed.reference, self._tags[pushed.reference])] if ":" in pushed.reference else []
            return {judge.state(pushed.repository, pushed.manifest), *by_tag}

        def expect(what, pushed, found, *allowed):
            if wrong := found - set(allowed):
                self.counts[what] += 1
                self.faults.append(f"run {self.counts['runs'] - 1}: {what}: {pushed}: {wrong}")
            return not wrong

        # What is older than the run before was that run's to remove, as it had no minAge.
        for pushed in (pushed for pushed in self._condemned if pushed.sent >= young):
            self.counts["checks within minAge"] += 1
            expect("broken pushes", pushed, states(pushed), WHOLE)
        whole = [pushed for pushed in self._fresh if expect("broken pushes", pushed, states(pushed), WHOLE)]
        for pushed in self._condemned:
            found = states(pushed)
            self.counts["removed images"] += GONE in found
            expect("half-removed images", pushed, found, WHOLE, GONE)
        for name, pushed in list(self._pods.items()):
            state = reader.state(pushed.reference, self._tags.get(pushed.reference, pushed.manifest))
            if self._in_time is None or name in self._in_time:
                self.counts["checks of Pods' images"] += 1
                expect("broken images of Pods", pushed, {state}, WHOLE)
            if state != WHOLE:
                self._delete_pod(name)
        self._fresh, self._condemned = [], whole

    def _retry(self):
        """With no run at work, a push that was refused twice must go through."""
        for refused in self._refused:
            push(self._registry, *refused[:3])
            assert Judge(self._registry).state(refused.reference, refused.manifest) == WHOLE
            self.counts["retries after the run"] += 1
            if ":" in refused.reference:
                self._tags[refused.reference] = refused.manifest
        self._refused = []

    def _make_pods(self, run, ended):
        draw = random.Random(f"{self._seed} pods {run}")
        for number in range(_PODS_PER_RUN):
            if ended.wait(draw.uniform(0, 0.25)) or not self._condemned:
                return
            pushed = draw.choice(self._condemned)
            if ":" not in pushed.reference or draw.random() < 0.5:
                pushed = pushed._replace(reference=f"{pushed.repository}@{pushed.manifest.digest}")
            name = f"pod-{run}-{number}"
            self._api.create(objects.pod(name, f"registry.invalid/{pushed.reference}"))
            self._pods[name] = pushed
            self._count("Pods")

    def _delete_pod(self, name):
        if self._pods.pop(name, None):
            self._api.delete("Pod", name)

    def _client(self, client):
        draw = random.Random(f"{self._seed} client {client}")
        for number in itertools.count():
            self._allowed.acquire()
            shape, wanted = self._choose(draw, client, f"{client}-{number}")
            if not self._attempt(shape, wanted, last=False):
                self._attempt(shape, wanted, last=True)

    def _choose(self, draw, client, seed):
        """Each client has tags of its own, so that a tag's pushes have one order."""
        condemned = self._condemned
        shape = draw.choice(_SHAPES) if condemned else "new"
        # Most of the forty are emptied now and then.
        repository = f"cvi/r{draw.randrange(draw.choice([3, 40]))}"
        tag = draw.choice(["", f":c{client}-{draw.randrange(3)}", f":c{client}-{seed}"])
        if shape == "new":
            return shape, Push(repository + tag, tiny_image(seed, tiny_layer(seed)))
        old = draw.choice(condemned)
        if shape == "again":
            is_ours = f":c{client}-" in old.reference
            return shape, Push(old.reference if is_ours else old.repository, old.manifest)
        if shape == "retag":
            return shape, Push(f"{old.repository}:c{client}-{draw.randrange(3)}", old.manifest)
        leaf = old.manifest
        while leaf.children:
            leaf = leaf.children[0]
        if shape == "index":
            child = leaf if any(child.children for child in old.manifest.children) else old.manifest
            return shape, Push(old.repository + tag, images.index(child, annotations={"seed": seed}))
        if shape == "mount":
            return shape, Push(repository + tag, leaf, old.repository)
        return shape, Push(old.repository + tag, tiny_image(seed, *leaf.layers))

    def _attempt(self, shape, wanted, last):
        steps = push_steps(self._registry, *wanted[:3])
        while True:
            with self._gate.request():
                sent = time.time()
                try:
                    next(steps)
                except StopIteration:
                    self._fresh.append(wanted._replace(sent=sent))
                    if ":" in wanted.reference:
                        self._tags[wanted.reference] = wanted.manifest
                    self._count("acknowledged pushes", f"acknowledged: {shape}")
                    return True
                except images.PushRefused:
                    self._count("retries refused" if last else "refused pushes")
                    if last:
                        self._refused.append(wanted)
                    return False

    def _count(self, *names):
        with self._counting:
            self.counts.update(names)
