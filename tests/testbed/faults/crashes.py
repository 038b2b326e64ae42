"""One small store with every kind of garbage, and runs on it that are killed at each write.

The scenario knows its back end only as a store object, like `FileStore`.
"""

import os
import random
import re
import shutil
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml

from lowtide.config import StorageConfig
from lowtide.postponement import NOTICE
from lowtide_cleaner.quarantine.journal import Commit, Journal
from lowtide_cleaner.storage.opening import open_storage
from testbed.builders import images, objects
from testbed.faults.wrapped import Point, api_writes, bucket_writes, file_writes, run_wrapped
from testbed.servers.processes import environment
from testbed.servers.product import LEASE, Result, config_for, phase
from testbed.servers.registry import Registry

V2 = "docker/registry/v2"
PHASES = ["Planning", "Draining", "Sweeping", "Settling", "Purging"]
API_FAULTS = [410, 429, 500, "truncated"]


class FileStore:
    """A registry on a folder, in memory if the machine allows."""

    counter, min_age, restores_as_new = staticmethod(file_writes), "1h", False

    def __init__(self, registry):
        self.registry, self._root = registry, registry.root
        self.config = config_for(registry)["registry"]

    @classmethod
    @contextmanager
    def open(cls, request=None):
        memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        with tempfile.TemporaryDirectory(dir=memory) as folder, Registry(Path(folder, "store")) as registry:
            yield cls(registry)

    @contextmanager
    def writing(self, age=0):
        """A folder in the registry's layout. What the block puts there is in the store afterwards, `age` old."""
        with tempfile.TemporaryDirectory(dir=self._root.parent) as draft:
            yield Path(draft)
            images.age(draft, age)
            # As on a volume that is shared by group. A plain mkdir gives another mode.
            for folder, _, _ in os.walk(draft):
                os.chmod(folder, 0o2775)
            shutil.copytree(draft, self._root, dirs_exist_ok=True)

    def copy(self):
        """A function that puts the store back as it is now."""
        saved = shutil.copytree(self._root, tempfile.mkdtemp(dir=self._root.parent), dirs_exist_ok=True)

        def put_back():
            shutil.rmtree(self._root)
            shutil.copytree(saved, self._root)

        return put_back

    def snapshot(self):
        """Each file's digest, and each folder's mode. Of the lock and the reserve, only what is not random."""
        found = {}
        for folder, _, files in os.walk(self._root):
            name = os.path.relpath(folder, self._root)
            # The registry and clean runs leave these behind too, and a canary's is random.
            if not re.fullmatch(f"{V2}/blobs/sha256/..", name):
                found[f"{name}/"] = oct(os.stat(folder).st_mode)
            for file in files:
                data = Path(folder, file).read_bytes()
                found[f"{name}/{file}"] = len(data) if name == "lowtide/reserve" else images.digest_of(data)
        return found | {"lowtide/lock": None}

    def expire_lock(self):
        """It went with its holder."""


class BucketStore:
    """A registry on S3, where nothing can be made to look old."""

    counter, min_age, restores_as_new = staticmethod(bucket_writes), "0s", True

    def __init__(self, registry, bucket):
        self.registry, self._bucket = registry, bucket
        self.config = config_for(registry)["registry"]

    @classmethod
    @contextmanager
    def open(cls, request):
        bucket = request.getfixturevalue("bucket")
        with tempfile.TemporaryDirectory() as folder, Registry(Path(folder, "store"), bucket=bucket) as registry:
            yield cls(registry, bucket)

    @contextmanager
    def writing(self, age=0):
        with tempfile.TemporaryDirectory() as draft:
            yield Path(draft)
            self._bucket.upload(draft)

    def copy(self):
        self._bucket.download(saved := tempfile.mkdtemp(dir=self.registry.root))

        def put_back():
            self._bucket.delete(self._bucket.entries())
            self._bucket.upload(saved)

        return put_back

    def snapshot(self):
        return {key: tag for key, tag in self._bucket.snapshot().items() if not key.endswith("/held.json")}

    def expire_lock(self):
        self._bucket.delete(self._bucket.entries("lowtide/locks/"))


STORES = [FileStore, BucketStore]


def end_undo_window(registry):
    """In place of waiting for it."""
    [journal] = Journal.find_all(open_storage(StorageConfig.model_validate(registry.storage), 60))
    journal.write_commit(Commit(journal.commit.time - 7200, journal.commit.time - 3600))


class Scenario:
    """`gc run` beside a live registry, or with a cluster `gc auto-cleanup`. A push races each first run.

    With `offline` it is `gc run --offline`, and that push has come before.
    """

    kept, racing, garbage = ("app:kept", "app:multi"), "app:racing", "cvi/gone"

    def __init__(self, store, folder, cluster=None, offline=False, **gc):
        self.store, self._folder, self._cluster, self._offline = store, folder, cluster, offline
        self.config = config_for() | {
            "registry": store.config,
            "gc": {"minAge": store.min_age, "settle": "0s", "drainTimeout": "20s", "undoWindow": "0s"} | gc,
        }
        self.kubeconfig = cluster.kubeconfig_for("lowtide-cleaner") if cluster else os.devnull
        self._counters = (api_writes,) if cluster else (store.counter,)
        self._reused, self._sent_again = images.layer("reused"), images.layer("sent again")
        self._raced, self._runs, self._postponed = False, 0, []
        base, gone = images.layer("base"), images.image("gone")
        with store.writing(age=7200) as root:
            images.write(root, "app:kept", images.image("replaced", 0, base=[base]))
            images.write(root, "app:kept", images.image("kept", 0, base=[base]))
            images.write(root, "app:multi", images.multi_arch("multi", 1, layers=0, base=[base]))
            images.write(root, self.garbage + (":1" if cluster else ""), gone)
            images.write(root, f"{self.garbage}:{images.referrer_tag(gone, '.sig')}", images.image("signature", 0))
            images.write_blob(root, self._reused, "app")
            images.write_blob(root, self._sent_again, "app")
            images.write_upload(root, "app")
            # What the registry's own DELETE leaves.
            images.layer_link(root, "app", images.layer("hollow")).parent.mkdir()
        with store.writing() as root:
            images.write_blob(root, images.layer("young"))
        self._put_back = store.copy()

    def run(self, at=None, config=None, kubeconfig=None, **options):
        """`at` maps phases to what happens as they begin, given the run's process id."""
        self._runs += 1
        (folder := self._folder / f"run-{self._runs}").mkdir()
        (folder / "config.yaml").write_text(yaml.safe_dump(objects.merged(self.config, config or {})))
        env = environment(
            LOWTIDE_CONFIG=folder / "config.yaml", KUBECONFIG=kubeconfig or self.kubeconfig, SSL_CERT_FILE=os.devnull
        )
        place = ["--offline"] if self._offline else ["--registry-url", self.store.registry.url]
        args = ["run", *place, "--delete-untagged", "--yes"]
        args = ["gc", *(["auto-cleanup", "--max-delete-percent", "100"] if self._cluster else args), "-o", "json"]

        def on_phase(name, pid):
            if name == "Draining":
                # Once resumed, earlier work would hold up this drain.
                self.assert_resumed()
                self._postpone()
            if name == "Settling":
                self._race()
            if name in (at or {}):
                at[name](pid)

        code, writes = run_wrapped(args, env, folder, on_phase=on_phase, **options)
        result = Result(code, (folder / "stdout").read_text(), (folder / "stderr").read_text())
        result.writes = writes
        shutil.rmtree(folder)
        return result

    def trace(self, **options):
        return self.run(counters=self._counters, seed="counted", **options)

    def reset(self):
        self._put_back()
        self._raced = False
        if self._offline:
            self._race()

    def state(self):
        """The store. Runs differ in their names and their items' numbers, so quarantines count by content."""
        files = self.store.snapshot()
        # It holds times.
        files.pop("lowtide/history.json.gz", None)
        removed = [path for path in list(files) if path.startswith("lowtide/removed/") and files.pop(path)]
        files["removals are on record"] = any(path.endswith("/images.json.gz") for path in removed)
        runs = {path: files.pop(path) for path in list(files) if re.match("lowtide/runs/.", path)}
        held = sorted(content for path, content in runs.items() if re.search("/quarantine/.*[^/]$", path))
        records = sorted(path.split("/", 3)[3] for path in runs if "/quarantine/" not in path)
        # There, the garbage may have gone in two runs.
        return files | {"held": held, "records": set(records) if self.store.restores_as_new else records}

    def clean_state(self):
        self.reset()
        result = self.run().expect(0)
        assert ("Restored" in result.stderr) != self._offline
        assert result.json["freedBytes"] + result.json["heldBytes"] > 0
        images.assert_pulls(self.store.registry, *self.kept, self.racing, fast=True)
        return self.state()

    def assert_recovers(self, clean):
        images.assert_pulls(self.store.registry, *self.kept, fast=True)
        self._race()
        if "Rolled back" in self.run().expect(0).stderr and self.store.restores_as_new:
            # What a run puts back is too young for it.
            self.run().expect(0)
        state = self.state()
        odd = {key: (state.get(key), clean.get(key)) for key in state | clean if state.get(key) != clean.get(key)}
        assert not odd, f"Unlike after a clean run: {odd}"
        if self._cluster:
            assert phase(self._cluster) is None
            self.assert_resumed()
            ends = {run.get("status", {}).get("phase") for run in self._cluster.api.list("CleanupRun")}
            assert ends <= {"Succeeded", "Interrupted", "Failed", "Refused"}, f"Records are left as {ends}"

    def assert_resumed(self):
        while self._postponed:
            stored = self._cluster.api.get(self._postponed.pop())
            marks = (objects.gates(stored), stored["metadata"].get("annotations"), stored.get("status"))
            assert not re.search("lowtide.dev|ProvisioningPostponed", str(marks)), marks
            self._cluster.api.delete(stored)

    def crash_everywhere(self, stage, sample=None):
        """Returns the number of kills, and the failures.

        It kills a `run`, the recovery that does a `roll-back` or a `finish`, or a run after an undo window's `expiry`.
        """
        clean = self.clean_state()
        prepare = self._preparation(stage)
        prepare()
        writes = self.trace().expect(0).writes
        # A purge that was cut off is finished only once the plan shows that nothing needs it.
        phases = {"roll-back": ["Recovering"], "finish": ["Recovering", "Planning"]}.get(stage)
        numbers = [number for number, write in enumerate(writes) if not phases or write.phase in phases]
        points = [Point(number, side) for number in numbers for side in ("before", "after")]
        if sample:
            points = random.Random(f"{stage} {self.config['gc'].get('undoWindow')}").sample(
                points, min(sample, len(points))
            )
        killed, failures = 0, []
        for point in points:
            prepare()
            result = self.trace(kill_at=point)
            # Records and renewals are written in the background, so a run's last numbers are not always reached.
            if not (self._cluster and result.code == 0):
                result.expect(-signal.SIGKILL)
                killed += 1
            self.expire_lease()
            try:
                self.assert_recovers(clean)
            except AssertionError as error:
                failures.append(f"Killed {point.side} {result.writes[-1]}: {error}")
        return killed, failures

    def assert_survives(self, proxy, when, fault):
        """From `when` on no watch works, and two lists of Pods fail, as a Pod comes to need a condemned image."""
        wanted, faults = f"{self.garbage}:1", []

        def disturb(_pid):
            for pattern, times in (("watch=true", None), (r"/pods\?limit=\d+$", 2)):
                options = {} if fault == "truncated" else {"status": fault}
                faults.append((proxy.fail if options else proxy.truncate)(pattern, times=times, **options))
            proxy.cut_connections()
            if when != "Purging":
                self._cluster.api.create(objects.pod("late", f"dvcr.invalid/{wanted}"))

        result = self.run({when: disturb}, kubeconfig=proxy.kubeconfig)
        # A list that is gone refuses the run, unless it is a watch that gets that answer, and lists again by itself.
        # After the commit, no list matters.
        may_refuse = fault == 410 and when != "Purging"
        result.expect(3 if may_refuse and result.code else 0)
        assert when == "Purging" or faults[1].hits
        images.assert_pulls(self.store.registry, *self.kept, *[self.racing] * self._raced, fast=True)
        if when == "Purging":
            images.assert_gone(self.store.registry, wanted)
        else:
            images.assert_pulls(self.store.registry, wanted, fast=True)
        assert phase(self._cluster) is None
        self.assert_resumed()

    def _preparation(self, stage):
        def kill(pid):
            os.kill(pid, signal.SIGKILL)

        def interrupted():
            self.reset()
            self.run({"Settling" if stage == "roll-back" else "Purging": kill}).expect(-signal.SIGKILL)
            self.expire_lease()

        if stage == "run":
            return self.reset
        if stage == "expiry":
            self.reset()
            assert self.run(config={"gc": {"undoWindow": "1h"}}).expect(0).json["heldBytes"]
            end_undo_window(self.store.registry)
            return self.store.copy()
        if self._cluster:
            return lambda: (interrupted(), self._postpone())
        interrupted()
        return self.store.copy()

    def _race(self):
        """A push that found one condemned layer before the move, and sends another again."""
        if not self._raced:
            self._raced = True
            with self.store.writing() as root:
                images.write(root, self.racing, images.image("racing", [self._reused, self._sent_again]))
                shutil.rmtree(images.blob_path(root, self._reused).parent)
                shutil.rmtree(images.layer_link(root, "app", self._reused).parent)

    def _postpone(self):
        """What the webhook would do in a window. With none running, only the cleaner can take it back."""
        name = f"held-{self._runs}-{len(self._postponed)}"
        disk = objects.virtual_disk(name).annotated({objects.POSTPONED: "2025-01-01T00:00:00Z"})
        for obj in (disk.in_state("Pending", "ProvisioningPostponed", NOTICE), objects.pod(name).writer().gated()):
            self._postponed.append(self._cluster.api.create(obj))

    def expire_lease(self):
        """In place of waiting a minute."""
        self.store.expire_lock()
        if self._cluster and phase(self._cluster):
            self._cluster.api.patch(LEASE, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})
