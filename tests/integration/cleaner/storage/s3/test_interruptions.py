"""Pushes, pauses, deaths and other collectors at chosen requests of a run."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partialmethod

import pytest

from lowtide.errors import LowtideError, Refused
from lowtide_cleaner.gc import run
from lowtide_cleaner.model import layout
from lowtide_cleaner.storage.s3 import S3Storage, lock
from lowtide_cleaner.storage.s3.bucket import Bucket
from lowtide_cleaner.storage.s3.quarantine import CopyQuarantine
from testbed.builders import images
from testbed.faults.interleavings import SHAPES
from testbed.faults.racing import GONE, WHOLE, Judge, push, tiny_image, tiny_layer
from testbed.faults.s3_proxy import Answer, error
from testbed.servers.processes import wait_for

KEPT, OLD, NEW = (tiny_image(name, tiny_layer(name)) for name in ("kept", "old", "new"))
TAG = layout.file_of(layout.TAG, "app", "v1")


class Died(BaseException):
    pass


def die():
    raise Died


@pytest.fixture(autouse=True)
def filled(collect):
    collect.write({"app:kept": KEPT, "app:v1": OLD})


@pytest.fixture
def once(monkeypatch):
    """Does something before or after the first call of a method that has `part` in its first argument."""
    waiting = []

    def add(owner, name, part="", before=lambda: None, after=lambda: None):
        real, ticket, taking = getattr(owner, name), object(), threading.Lock()
        waiting.append(ticket)

        def wrapper(this, *args, **named):
            if part not in str(args[:1]) or not taking.acquire(blocking=False):
                return real(this, *args, **named)
            waiting.remove(ticket)
            before()
            result = real(this, *args, **named)
            after()
            return result

        monkeypatch.setattr(owner, name, wrapper)

    yield add
    assert not waiting


@pytest.fixture
def crash(collect, monkeypatch):
    """A run that must meet `die`, and then puts nothing back."""

    def crash(**options):
        with monkeypatch.context() as patch, pytest.raises(Died):
            patch.setattr(run.Run, "_roll_back", lambda *_: None)
            collect("app:kept", **options)

    return crash


def test_a_push_of_each_sort_during_a_restore_is_whole(registry, collect, once, crash):
    cases = {}
    for number, shape in enumerate(SHAPES.values()):
        for where in ("blob", "layer", "tag"):
            old = tiny_image(home := f"{where}{number}", tiny_layer(home))
            key = {"blob": layout.blob_file(old.digest), "layer": f"/{home}/_layers", "tag": f"/{home}/_manifests/tags"}
            collect.write({f"{home}:v1": old})
            cases[key[where]] = shape[1](home, old)
    once(CopyQuarantine, "sync", before=die)
    crash()
    wanted, real = dict(cases), {name: getattr(Bucket, name) for name in ("put", "copy")}

    def push_before(this, write, *args):
        for part in wanted:
            if part in args[write == "copy"] and (case := cases.pop(part, None)):
                push(registry, *case)
        return real[write](this, *args)

    with pytest.MonkeyPatch.context() as patch:
        for write in real:
            patch.setattr(Bucket, write, partialmethod(push_before, write))
        collect(min_age=3600)
    assert not cases
    assert {Judge(registry, by_size=True).state(*case[:2]) for case in wanted.values()} == {WHOLE}


@pytest.mark.parametrize("dies", [False, True], ids=["lives", "dies"])
def test_a_push_that_the_restore_of_a_tag_overwrites_gets_the_tag_back(registry, collect, once, crash, dies):
    once(CopyQuarantine, "sync", before=die)
    crash()
    once(Bucket, "put", TAG, before=lambda: push(registry, "app:v1", NEW), after=die if dies else lambda: None)
    if dies:
        crash()
    collect(min_age=3600)
    assert Judge(registry).state("app:v1", NEW) == WHOLE


@pytest.mark.parametrize("purges", [False, True], ids=["run", "purge"])
def test_an_earlier_run_does_not_tidy_away_the_evidence_of_a_push(registry, collect, once, crash, purges):
    collect("app:kept", undo_window=3600)
    push(registry, "app:v1", tiny_image("second"))
    once(Bucket, "delete", TAG, before=lambda: push(registry, "app:v1", NEW), after=die)
    crash()
    if purges:
        with collect.quarantines() as quarantines:
            quarantines.purge(quarantines.committed([]))
    collect(min_age=3600)
    assert Judge(registry).state("app:v1", NEW) == WHOLE


def test_undo_does_not_take_a_removed_image_in_a_tags_history_for_a_push(registry, collect, once, crash):
    collect("app:kept", undo_window=3600)
    push(registry, "app:v1", NEW)
    once(CopyQuarantine, "sync", after=lambda: once(S3Storage, "tidy", before=die))
    crash()
    with collect.quarantines() as quarantines:
        quarantines.restore([f"app:v1@{OLD.digest}"])
    assert Judge(registry).state("app:v1", OLD) == WHOLE


def test_a_racing_push_is_seen_with_whole_seconds_and_opaque_etags(registry, s3_proxy, collect, once):
    """As Amazon lists a bucket that is encrypted with KMS."""

    def as_amazon(_, forward):
        body = re.sub(rb"\.\d+Z</LastModified>", b".000Z</LastModified>", forward().body)
        return Answer(200, re.sub(rb"<ETag>.*?</ETag>", b"<ETag>0123</ETag>", body))

    collect.write({"app:v2": OLD, "app:garbage": (garbage := tiny_image("garbage"))})
    written = int(time.time())
    wait_for(lambda: time.time() > written + 1, "the next second")
    s3_proxy.on("list-type=2", as_amazon)
    once(Bucket, "delete", TAG, before=lambda: (push(registry, "app:v1", NEW), push(registry, "app:v2", OLD)))
    collect("app:kept")
    cases = {"app:kept": KEPT, "app:v1": NEW, "app:v2": OLD, "app": garbage}
    assert [Judge(registry).state(*case) for case in cases.items()] == [WHOLE, WHOLE, WHOLE, GONE]


def test_an_image_that_is_rolled_back_does_not_go_before_its_signature(bucket, collect, once):
    collect.write({f"app:{images.referrer_tag(NEW, '.sig')}": tiny_image("signature"), "app": NEW})
    once(Bucket, "delete", TAG, after=die)
    with pytest.raises(Died):
        collect("app:kept")
    entries = bucket.entries()
    link = entries[layout.file_of(layout.MANIFEST, "app", NEW.digest)]
    assert link["LastModified"] > max(entry["LastModified"] for key, entry in entries.items() if "/index/" in key)


def test_a_manifest_that_two_repositories_link_goes_only_when_nothing_races(bucket, registry, collect, caplog):
    collect.write({"other:v1": OLD})
    collect("app:kept", "other:v1")
    assert (registry.tags("app"), Judge(registry).state("app", OLD)) == (["kept"], WHOLE)
    assert "only in ReadOnly mode or offline" in caplog.text
    collect("app:kept", "other:v1", online=False)
    assert (Judge(registry).state("app", OLD), Judge(registry).state("other:v1", OLD)) == (GONE, WHOLE)


def test_a_purge_in_place_is_not_finished_over_later_pushes(registry, collect, once, crash):
    once(Bucket, "delete", "/_layers/", after=die)
    crash(online=False)
    push(registry, "app:v1", OLD)
    collect("app:kept", "app:v1")
    assert Judge(registry).state("app:v1", OLD) == WHOLE


def test_a_second_collector_is_refused_and_told_who_is_at_work(collect):
    with collect.storage(lock_seconds=3).lock("the first") as guard:
        with pytest.raises(Refused, match="Another collector, the first,"):
            collect("app:kept")
        guard()


def test_of_collectors_that_start_together_one_at_a_time_holds_the_lock(collect):
    storages, inside, counts = [collect.storage() for _ in range(4)], [], []

    def hold(storage):
        with suppress(Refused), storage.lock("one of four"):
            inside.append(storage)
            storage.scan(lambda _: None)
            counts.append(len(inside))
            inside.remove(storage)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hold, storages))
    assert set(counts) == {1}


def test_a_dead_holder_is_waited_out(bucket, collect, once, caplog):
    record = b'{"version": 1, "holder": "the dead one", "seconds": 0.5}'
    once(Bucket, "put", lock.LOCKS, after=lambda: bucket.put(f"{lock.LOCKS}dead", record))
    with caplog.at_level("INFO"):
        assert collect("app:kept").freed
    assert "the dead one holds the lock" in caplog.text
    assert bucket.leftovers() == []


@pytest.mark.parametrize("step", ["prepare", "move_in", "finish_move", "sync"])
def test_a_holder_that_wakes_after_a_takeover_harms_nothing(bucket, registry, collect, once, monkeypatch, step):
    uptime, found = lock.uptime, []

    def pause():
        monkeypatch.setattr(lock, "uptime", lambda: uptime() + 60)
        bucket.delete(bucket.entries(lock.LOCKS))
        collect("app:kept", "app:v1")
        found.append(bucket.snapshot("docker/"))

    once(CopyQuarantine, step, before=pause)
    with pytest.raises(LowtideError, match="Lost the lock"):
        collect("app:kept")
    assert [bucket.snapshot("docker/")] == found
    assert collect("app:kept", "app:v1").damage == []
    assert (Judge(registry).state("app:v1", OLD), bucket.leftovers()) == (WHOLE, [])


def test_a_throttled_delete_is_not_tried_again_after_a_takeover(bucket, registry, s3_proxy, collect, monkeypatch):
    uptime = lock.uptime

    def take_over(request, _):
        if layout.blob_file(OLD.digest).encode() not in request.body:
            return None
        s3_proxy.lift_all()
        monkeypatch.setattr(lock, "uptime", lambda: uptime() + 60)
        bucket.delete(bucket.entries(lock.LOCKS))
        collect("app:kept", "app:v1")
        return error(503, "SlowDown")

    s3_proxy.on(r"^POST .*\?delete", take_over)
    with pytest.raises(LowtideError, match="Lost the lock"):
        collect("app:kept")
    assert Judge(registry).state("app:v1", OLD) == WHOLE
