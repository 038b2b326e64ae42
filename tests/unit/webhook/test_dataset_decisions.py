"""The Dataset controller's decisions, with a clock of our own."""

import random
from dataclasses import replace

import pytest

from lowtide.config import DatasetsConfig
from lowtide.datasets.spec import Policy
from lowtide.datasets.status import Served
from lowtide.datasets.tasks import Result
from lowtide.units import format_time, parse_time
from lowtide.window import Window
from lowtide_webhook.datasets import work
from lowtide_webhook.datasets.decisions import decide
from lowtide_webhook.datasets.plan import Node, World
from lowtide_webhook.datasets.pods import job_for
from lowtide_webhook.datasets.work import Kind, Work
from testbed.builders import objects
from testbed.builders.datasets import data_policy, dataset

START = parse_time("2030-01-01T12:00:00Z")
WEB, API = ({"name": name, "image": f"upstream.invalid/{name}:1"} for name in ("web", "api"))
CONFIG = DatasetsConfig.model_validate({"dragonfly": {"url": "http://manager.invalid", "tokenSecret": "token"}})
FAILURE = Result(error="It failed.")


def success(start, version=1):
    served = Served(digest=f"sha256:{version:064}", bytes=1, runnable=True)
    return Result(served=served, followed=start.task.follow) if start.kind is Kind.COPY else Result(peers=1)


class Life:
    """One Dataset, whose decisions are carried out at once."""

    def __init__(self, obj, *policies, nodes=0):
        self.obj = obj.with_(metadata={"uid": "1", "generation": 1, "creationTimestamp": format_time(START)})
        nodes = [Node(f"n{number}", str(number), {}, True) for number in range(nodes)]
        self.world = World(CONFIG, "lowtide", "registry.invalid", list(map(Policy.of, policies)), nodes)
        self.now, self.work, self.started, self.released = START, {}, [], set()

    def step(self):
        self.last = decide(self.obj, self.world, [w for w, _ in self.work.values()], dict.fromkeys(Kind, 4), self.now)
        self.released = self.released - self.last.claimed | self.last.released
        self.obj["status"] = self.last.status.stored()
        for each in self.last.delete:
            del self.work[each.name]
        for start in self.last.start:
            assert start.name not in self.work
            self.started.append((self.now - START, start))
            self.work[start.name] = Work(start.name, str(len(self.started)), start.kind, "a", start.revision), start
        return self.last

    def end(self, name, result):
        self.work[name] = replace(self.work[name][0], result=result), self.work[name][1]

    def run(self, seconds=0, answer=success):
        """All work ends as soon as it starts."""
        until = self.now + seconds
        while True:
            decision = self.step()
            for name, (_, start) in self.work.items():
                self.end(name, answer(start))
            if not (self.work or decision.delete):
                if decision.wake is None or decision.wake > until:
                    self.now = until
                    return self.obj["status"]
                self.now = decision.wake

    def edit(self, **spec):
        self.obj = self.obj.with_(spec=spec, metadata={"generation": self.obj["metadata"]["generation"] + 1})

    def times(self, kind=Kind.COPY):
        return [moment for moment, start in self.started if start.kind is kind]


def test_by_default_it_is_verified_daily_and_never_refreshed():
    life = Life(dataset("a", WEB, nodes={}, dragonfly={}), nodes=1)
    assert life.run(2 * 86400)["phase"] == "Ready"
    assert life.times() == life.times(Kind.PULL) == life.times(Kind.PREHEAT) == [0, 86400, 172800]
    assert [start.task.follow for _, start in life.started if start.kind is Kind.COPY] == [True, False, False]


def test_a_cron_schedule_goes_by_its_zone_and_makes_up_for_missed_times_once():
    life = Life(dataset("a", WEB, refresh="0 3 * * *", timeZone="Asia/Tokyo", verify="never"))
    life.run(86400)
    life.now += 10 * 86400
    life.run()
    assert life.times() == [0, 6 * 3600, 11 * 86400]


def test_failures_back_off_up_to_a_limit_and_an_edit_tries_at_once():
    life = Life(dataset("a", WEB))
    assert life.run(3100, lambda start: FAILURE)["phase"] == "Failed"
    assert life.times() == [0, 10, 30, 70, 150, 310, 630, 1270, 2170, 3070]
    life.edit(lifecycle={"verify": "1h"})
    assert life.run()["phase"] == "Ready" and life.times()[-1] == 3100


def test_going_back_to_a_source_after_a_failed_edit_copies_it_again():
    life = Life(dataset("a", WEB))
    life.run()
    life.edit(sources=[WEB | {"image": "other.invalid/web:1"}])
    status = life.run(0, lambda start: FAILURE)
    assert (status["phase"], status["sources"][0]["state"], objects.is_ready(life.obj)) == ("Degraded", "Stale", False)
    life.edit(sources=[WEB])
    assert life.run()["phase"] == "Ready" and life.started[-1][1].task.follow


def test_a_damaged_source_is_copied_anew_when_asked_to_refresh():
    life = Life(dataset("a", WEB))
    life.run()
    assert life.run(86400, lambda start: Result(error="It has changed.", damaged=True))["phase"] == "Failed"
    life.obj["metadata"]["annotations"] = {"lowtide.dev/refresh": "1"}
    assert life.run()["phase"] == "Ready" and life.started[-1][1].task.follow


def test_a_source_that_has_never_been_copied_lets_nothing_go():
    life = Life(dataset("a", WEB))
    life.run(60, lambda start: FAILURE)
    life.obj["metadata"]["deletionTimestamp"] = format_time(life.now)
    assert not life.step().has_finalizer and not life.released


def test_the_highest_priority_governs_then_the_smallest_name_and_the_dataset_overrides_by_field():
    policies = [
        data_policy("low", {}, 1, ttl="1h"),
        data_policy("b", {}, 5, refresh="2h"),
        data_policy("a", {}, 5, refresh="1h", verify="2h", ttl="3h"),
        data_policy("others", {"tier": "cold"}, 9, ttl="1s"),
    ]
    lifecycle = Life(dataset("a", WEB, ttl="never"), *policies).run()["lifecycle"]
    assert lifecycle.items() >= {"policy": "a", "refresh": "1h", "verify": "2h", "ttl": "never"}.items()


def test_nothing_expires_under_an_invalid_policy():
    life = Life(dataset("a", WEB, ttl="1h"), data_policy("keep", {}, expireActon="Retain"))
    assert life.run(7200)["phase"] == "Degraded" and not life.released
    life.world = replace(life.world, policies=[Policy.of(data_policy("keep", {}, expireAction="Retain"))])
    assert life.run()["phase"] == "Expired" and not life.released
    # Deleting the policy is no word to purge.
    life.world = replace(life.world, policies=[])
    assert life.run()["lifecycle"]["expireAction"] == "Retain" and not life.released
    life.edit(lifecycle={"expireAction": "Purge"})
    assert "purged" in life.step().events[0].message and life.released == {"datasets/a/web:1"}


@pytest.mark.parametrize("seconds", [60, 7200], ids=["before-expiry", "after-expiry"])
def test_retain_outlasts_its_policy_and_an_invalid_edit(seconds):
    life = Life(dataset("a", WEB, ttl="1h"), data_policy("keep", {}, expireAction="Retain"))
    life.run(seconds)
    life.world = replace(life.world, policies=[])
    life.edit(sources=[WEB, WEB])
    assert life.run()["phase"] == "Failed"
    life.edit(sources=[WEB])
    status = life.run(7200)
    assert (status["phase"], status["lifecycle"]["expireAction"], life.released) == ("Expired", "Retain", set())


def test_a_source_that_is_removed_goes_even_where_the_rest_is_retained():
    life = Life(dataset("a", WEB, API, ttl="1h", expireAction="Retain", refresh="40m"))
    assert life.run(86400)["phase"] == "Expired" and life.times() == [0, 0, 2400, 2400]
    life.edit(sources=[WEB])
    assert life.run()["phase"] == "Expired" and life.released == {"datasets/a/api:1"} and objects.is_ready(life.obj)
    assert life.run()["sourcesReady"] == "1/1"
    # An expired Dataset copies nothing, so one that it gets now is not at hand.
    life.edit(sources=[API])
    status = life.run()
    assert (status["sourcesReady"], status.get("size")) == ("0/1", None) and not objects.is_ready(life.obj)


def test_nothing_starts_in_a_window_and_a_ready_dataset_stays_ready():
    life = Life(dataset("a", WEB, refresh="1m"))
    life.run()
    life.world = replace(life.world, window=Window("a run", ends_by=START + 7200))
    assert life.run(3600)["phase"] == "Ready"
    life.edit(sources=[WEB, API])
    assert life.run()["phase"] == "Pending" and objects.is_postponed(life.obj) and life.times() == [0]


@pytest.mark.parametrize("seed", range(60))
def test_whatever_happens_it_settles_and_leaves_nothing_behind(seed):
    chance = random.Random(seed)
    life, in_dragonfly = Life(dataset("a", WEB, API, nodes={}, dragonfly={}, refresh="1m"), nodes=5), set()

    written = set()

    def answer(start):
        if start.kind is Kind.COPY:
            written.add(f"{start.task.repository}:{start.task.source['image'][-1]}")
        if start.kind is Kind.PURGE:
            in_dragonfly.difference_update(start.task.images)
        return success(start, chance.randint(1, 3) if start.kind is Kind.COPY and start.task.follow else 1)

    for _ in range(80):
        match chance.randrange(8):
            case 0:
                life.edit(sources=chance.choice([[WEB], [API], [WEB, API], [WEB | {"image": "b.invalid/web:2"}]]))
            case 1:
                life.obj["spec"]["distribution"] = {key: {} for key in ("nodes", "dragonfly") if chance.random() < 0.7}
                life.edit()
            case 2:
                life.world = replace(life.world, window=chance.choice([None, None, Window("a run")]))
            case 3:
                life.now += chance.choice([1, 15])
            case 4 if chance.random() < 0.3:
                life.obj["metadata"]["annotations"] = {"lowtide.dev/refresh": str(chance.random())}
            case _ if running := sorted(name for name, (each, _) in life.work.items() if each.is_active):
                name = chance.choice(running)
                failure = chance.choice(
                    [work.failure("It was killed."), Result(error="Lost.", damaged=True, is_lost=True)]
                )
                life.end(name, failure if chance.random() < 0.3 else answer(life.work[name][1]))
        for start in life.step().start:
            in_dragonfly.update(start.task.images if start.kind is Kind.PREHEAT else ())
        status = life.last.status
        assert sum(each.kind is Kind.PULL for each, _ in life.work.values()) <= 3
        assert in_dragonfly <= ({*status.dragonfly.images, *status.dragonfly.retired} if status.dragonfly else set())
        assert life.released.isdisjoint(entry.image.partition("/")[2] for entry in status.sources)

    life.world = replace(life.world, window=None)
    life.obj["spec"]["lifecycle"] = {}
    life.edit()
    settled = life.run(300, answer)
    assert settled["phase"] == "Ready" and life.step().status.stored() == settled and not life.last.events
    life.obj["metadata"]["deletionTimestamp"] = format_time(life.now)
    life.run(300, answer)
    assert not life.last.has_finalizer and not life.work and not in_dragonfly
    assert written and life.released >= written


def made(kind, status, age=0, **spec):
    labels = {"lowtide.dev/dataset": "a", "lowtide.dev/work": kind}
    meta = {"name": "a", "uid": "1", "labels": labels, "creationTimestamp": format_time(START - age)}
    return {"metadata": meta, "spec": {"containers": [{}], **spec}, "status": status}


def container(**state):
    return {"containerStatuses": [{"name": "transfer", "state": state}]}


FAILED = {"type": "Failed", "status": "True", "lastTransitionTime": format_time(START - 60)}
UNSCHEDULABLE = {"conditions": [{"status": "False", "reason": "Unschedulable", "message": "no room"}]}


@pytest.mark.parametrize(
    ("conditions", "pod", "age", "told"),
    [
        ([], container(running={}), 7000, None),
        ([], UNSCHEDULABLE, 60, None),
        ([], UNSCHEDULABLE, 700, "did not start within 10m. Unschedulable: no room"),
        ([], None, 700, "did not start"),
        ([], container(waiting={"reason": "ImagePullBackOff"}), 1, "cannot start. ImagePullBackOff"),
        ([], container(terminated={"reason": "OOMKilled", "exitCode": 137}), 1, "OOMKilled"),
        ([FAILED], None, 100, "stopped or deleted"),
        ([FAILED | {"lastTransitionTime": format_time(START)}], container(running={}), 100, None),
        ([FAILED | {"reason": "DeadlineExceeded"}], None, 100, "datasets.timeout"),
    ],
)
def test_a_job_that_cannot_end_by_itself_counts_as_failed(conditions, pod, age, told):
    found = work.of_job(made("copy", {"conditions": conditions}, age), [made("copy", pod)] if pod else [], START)
    assert told in found.result.error if told else found.is_active


def test_a_gate_is_no_failure():
    found = work.of_job(made("copy", {}, 7000), [made("copy", {}, schedulingGates=[{"name": objects.GATE}])], START)
    assert found.is_spent and not found.result


@pytest.mark.parametrize(
    ("status", "age", "told"),
    [
        (container(waiting={"reason": "CreateContainerError"}), 1, ""),
        ({"phase": "Failed", "reason": "Evicted"} | container(terminated={}), 1, "Evicted"),
        ({}, 7300, "datasets.timeout"),
    ],
)
def test_a_pull_counts_only_once_the_runtime_has_the_image(status, age, told):
    error = work.of_pull(made("pull", status, age), START, 7200).result.error
    assert told in error and bool(error) == bool(told)


def test_the_kubelet_expands_nothing_in_a_url():
    life = Life(dataset("a", {"name": "file", "url": "https://a.invalid/$(HTTPS_PROXY)"}))
    job = job_for(life.step().start[0], life.obj, {"spec": {"containers": [{}]}}, CONFIG, [])
    assert "$" not in str(job) and job["spec"]["template"]["metadata"]["labels"][objects.WRITER_LABEL] == "true"
