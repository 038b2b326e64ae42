"""The real engine on a real folder, one change at a time, interleaved with a model of the registry's writes.

The model follows distribution 2.8, which takes no lock, and truncates a link before it writes it. The one thing that
is assumed is the meaning of `settle`: a request that is under way as the move ends is done before the last look.
"""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from greenlet import getcurrent, greenlet
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.planner import Options
from lowtide_cleaner.gc.run import Run
from lowtide_cleaner.gc.standalone import FixedRules
from lowtide_cleaner.storage import survey
from lowtide_cleaner.storage.filesystem import FilesystemStorage
from testbed.builders import images
from testbed.builders.inventories import delete_unused
from testbed.faults.racing import tiny_image, tiny_layer
from testbed.faults.stepped_run import LAST_CHECK, RESTORE, take_out
from testbed.stand_ins import ports

BASE = tiny_layer("base")
OLD, SIBLING = tiny_image("old", BASE), tiny_image("sibling", BASE)
INDEX = images.index(OLD)
MANIFESTS = st.sampled_from([OLD, SIBLING, INDEX, images.index(OLD, SIBLING), images.index(INDEX)])
REFERENCES = st.sampled_from(["app:v1", "app", "app:v2", "web:v1", "web"])
SETTINGS = settings(
    max_examples=int(os.environ.get("EXAMPLES", 100)),
    stateful_step_count=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def pause():
    getcurrent().parent.switch()


class Client(greenlet):
    """One push. It pauses between any two operations of the registry on its storage."""

    def __init__(self, root, reference, manifest):
        super().__init__()
        self.root, self.reference, self.manifest = root, reference, manifest
        self.repository, self.tag = images.split(reference)
        self.request, self.acknowledged = None, False

    def run(self):
        try:
            self._push(self.manifest, self.tag)
            self.acknowledged = True
        except FileNotFoundError:
            self.request = None

    def _push(self, manifest, tag):
        for child in manifest.children:
            with self._request():
                found = self._has(images.revision_link, child)
            if not found:
                self._push(child, "")
        for blob in manifest.blobs:
            with self._request():
                found = self._has(images.layer_link, blob)
            if not found:
                with self._request():
                    if not self._has(images.layer_link, blob, mount_from="app"):
                        self._store(blob)
                    self._link(images.layer_link(self.root, self.repository, blob), blob)
        with self._request():
            for link, needed in ((images.revision_link, manifest.children), (images.layer_link, manifest.blobs)):
                if not all(self._has(link, each) for each in needed):
                    raise FileNotFoundError
            self._store(manifest)
            self._link(images.revision_link(self.root, self.repository, manifest), manifest)
            if tag:
                self._link(images.tag_link(self.root, self.repository, tag), manifest)

    @contextmanager
    def _request(self):
        pause()
        self.request = object()
        yield
        self.request = None

    def _has(self, link, blob, mount_from=None):
        linked = read(link(self.root, mount_from or self.repository, blob))
        pause()
        found = bool(linked) and images.blob_path(self.root, blob).exists()
        pause()
        return found

    def _store(self, blob):
        found = images.blob_path(self.root, blob).exists()
        pause()
        if not found:
            images.write_blob(self.root, blob)
            pause()

    def _link(self, path, blob):
        path.parent.mkdir(parents=True, exist_ok=True)
        pause()
        with path.open("wb") as file:
            pause()
            file.write(blob.digest.encode())
        pause()


def read(path):
    return path.read_bytes() if path.exists() else None


class PausingStorage(FilesystemStorage):
    """Pauses before each change, and after reading each repository."""

    @contextmanager
    def lock(self, holder):
        with super().lock(holder):
            yield pause

    def scan(self, advance):
        return super().scan(lambda _: pause())

    def housekeep(self, cutoff, guard):
        """Slow, and no part of the protocol."""


class World(ports.Pods):
    def __init__(self, machine):
        super().__init__()
        self._machine, self.racing, self.is_settled, self.has_looked = machine, {}, False, False

    def refresh(self, relist):
        self.is_settled |= relist
        pause()
        self.references, self.has_looked = self._machine.pods, self.is_settled
        return super().refresh(relist)

    def after_move(self):
        self.racing = {client: client.request for client in self._machine.clients}


class Protocol(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None))
        self.clients, self.engine, self.world = [], None, None
        # By reference: what was whole as the run began, and what was acknowledged within minAge.
        self.whole, self.young, self.pods = {}, {}, []

    @initialize(stored=st.lists(st.tuples(REFERENCES, MANIFESTS), min_size=1, max_size=3), steps=st.integers(0, 8))
    def fill(self, stored, steps):
        images.write(self.root, "other/app:v1", tiny_image("other"))
        for reference, manifest in stored:
            images.write(self.root, reference, manifest)
            self._note(reference, manifest)
        self.start_run(later=True)
        self.step_run(steps)

    @precondition(lambda self: not self.engine)
    @rule(later=st.booleans())
    def start_run(self, later):
        if later:
            self._finish_requests({client: client.request for client in self.clients})
            images.age(self.root, 7200)
            self.whole, self.young = self.whole | self.young, {}
        self.world = World(self)
        barrier, options = ports.Writers(running=True, after_move=self.world.after_move), Options(3600, settle=0)
        engine = Run(PausingStorage(self.root), self.world, FixedRules(delete_unused), barrier, options, Outcome())
        self.engine = greenlet(engine.execute)
        self.engine.switch()

    @precondition(lambda self: self.engine)
    @rule(steps=st.integers(1, 6))
    def step_run(self, steps):
        for _ in range(steps):
            if self.world.is_settled:
                self._finish_requests(self.world.racing)
            self.engine.switch()
            if self.engine.dead:
                return self._judge()
        return None

    @precondition(lambda self: len(self.clients) < 3)
    @rule(reference=REFERENCES, manifest=MANIFESTS, steps=st.integers(1, 25))
    def start_push(self, reference, manifest, steps):
        # Two pushes to one tag at once have no order to check.
        if ":" not in reference or all(client.reference != reference for client in self.clients):
            self.clients.append(Client(self.root, reference, manifest))
            self.step_push(-1, steps)

    @precondition(lambda self: self.clients)
    @rule(which=st.integers(0, 2), steps=st.integers(1, 8))
    def step_push(self, which, steps):
        client = self.clients[which % len(self.clients)]
        for _ in range(steps):
            self._step(client)

    @precondition(lambda self: self.engine and self.whole and not self.world.has_looked and len(self.pods) < 2)
    @rule(which=st.integers(0, 9))
    def start_pod(self, which):
        self.pods.append(list(self.whole)[which % len(self.whole)])

    @precondition(lambda self: self.pods and not self.engine)
    @rule()
    def delete_pods(self):
        self.pods = []

    def teardown(self):
        try:
            if self.engine:
                self.step_run(10_000)
            while self.clients:
                self._step(self.clients[0])
            self._judge()
        finally:
            shutil.rmtree(self.root)

    def _step(self, client):
        if not client.dead:
            client.switch()
            if client.dead:
                self.clients.remove(client)
                if client.acknowledged:
                    self._note(client.reference, client.manifest)

    def _finish_requests(self, requests):
        for client, request in requests.items():
            while request and client.request is request:
                self._step(client)

    def _note(self, reference, manifest):
        self.young[f"{images.split(reference)[0]}@{manifest.digest}"] = manifest
        if ":" in reference:
            self.young[reference] = manifest

    def _judge(self):
        known = self.whole | self.young
        self.whole = {
            reference: manifest for reference, manifest in known.items() if self._is_whole(reference, manifest)
        }
        broken = {*self.young, *self.pods} - self.whole.keys()
        assert not broken, f"Broken: {broken}"

    def _is_whole(self, reference, manifest):
        """A link that a push is rewriting at this moment counts."""
        repository, version = images.split(reference)
        if version and "@" not in reference:
            held = read(images.tag_link(self.root, repository, version))
            is_moving = any(client.reference == reference for client in self.clients)
            if held is None or (held != manifest.digest.encode() and not is_moving):
                return False
        return (
            images.revision_link(self.root, repository, manifest).exists()
            and all(images.layer_link(self.root, repository, blob).exists() for blob in manifest.blobs)
            and all(read(images.blob_path(self.root, blob)) == blob.data for blob in (manifest, *manifest.blobs))
            and all(self._is_whole(repository, child) for child in manifest.children)
        )


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(survey, "_REWRITE_SECONDS", 0)


def test_no_interleaving_breaks_a_push_or_a_pods_image():
    run_state_machine_as_test(Protocol, settings=SETTINGS)


def test_one_does_without_the_restore(monkeypatch):
    take_out((RESTORE, LAST_CHECK), monkeypatch.setattr)
    with pytest.raises(AssertionError, match="Broken"):
        run_state_machine_as_test(
            Protocol, settings=settings(SETTINGS, phases=[Phase.generate], report_multiple_bugs=False)
        )
