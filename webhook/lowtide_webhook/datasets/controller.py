"""The controller's loop: observe, decide on each Dataset that may need it, and act."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from lowtide.config import DatasetsConfig
from lowtide.datasets.spec import Policy, selecting
from lowtide.datasets.status import Status
from lowtide.errors import LowtideError
from lowtide.kube import ApiError, Kube, ignoring
from lowtide.resources import CLEANUP_RUNS, DATA_POLICIES, DATASETS, PODS, Object
from lowtide.units import parse_time
from lowtide_webhook.datasets import released
from lowtide_webhook.datasets.actions import Actions
from lowtide_webhook.datasets.decisions import decide
from lowtide_webhook.datasets.dragonfly import needed_in_dragonfly
from lowtide_webhook.datasets.plan import Decision, World
from lowtide_webhook.datasets.room import room_left
from lowtide_webhook.datasets.view import View
from lowtide_webhook.datasets.work import Kind, Work
from lowtide_webhook.loop import Loop

_RESYNC_SECONDS = 2.0
_CONCURRENT_WRITES = 8
# After so long, a Pod that is being deleted is taken to be on a dead node.
_STUCK_SECONDS = 300.0


class _Settled(NamedTuple):
    """A decision that was carried out, with what it went by."""

    version: str
    work: list[Work]
    decision: Decision


class Controller:
    def __init__(self, kube: Kube, config: DatasetsConfig, host: str, guard: Callable[[], None]) -> None:
        self._kube, self._config = kube, config
        self._loop = Loop("controller", self._reconcile, self._pause)
        self.view = View(kube, config, host, self._loop.wake)
        self._actions = Actions(kube, config, self.view, guard)
        self._world: World | None = None
        # By UID.
        self._settled: dict[str, _Settled] = {}
        self._last_started: dict[str, float] = {}

    def start(self) -> None:
        self._loop.start()

    def _pause(self) -> float:
        soonest = min((each.decision.wake or math.inf for each in self._settled.values()), default=math.inf)
        return min(max(soonest - self._kube.now(), 0.1), _RESYNC_SECONDS) if self._world else 0.2

    def _reconcile(self) -> list[str]:
        if behind := self.view.behind():
            return [f"Nothing is decided while {', '.join(behind)} cannot be followed."] if self._world else []
        now, datasets = self._kube.now(), self.view.objects(DATASETS)
        if (world := self.view.world(now)) != self._world:
            self._world, self._settled = world, {}
        work = defaultdict(list)
        for each in (*self.view.work(now), *self._actions.refused.values()):
            work[each.dataset].append(each)

        problems: list[str] = []
        decided = list(self._decide(datasets, world, work, now, problems))
        let_go = {name for _, decision in decided for name in decision.released}
        taken = {name for _, decision in decided for name in decision.claimed}
        try:
            if let_go or taken:
                released.update(self._kube, let_go, taken)
        except ApiError as error:
            problems.append(f"Cannot record what Datasets have let go: {error}")
            decided = [entry for entry in decided if not entry[1].released]
        problems += self._carry_out(decided, datasets, work)
        self._tidy(datasets, work, now)
        self._report_on_policies(datasets, world)
        self._actions.catch_up()
        return problems

    def _decide(
        self, datasets: list[Object], world: World, work: dict[str, list[Work]], now: float, problems: list[str]
    ) -> Iterator[tuple[Object, Decision]]:
        """Those that have waited longest come first, so that none takes all the room."""
        free = Counter(dict.fromkeys(Kind, self._config.max_jobs) | {Kind.PULL: self._config.max_pulls})
        free.subtract(each.kind for found in work.values() for each in found if each.is_active)
        uids = {dataset["metadata"]["uid"] for dataset in datasets}
        self._settled = {uid: settled for uid, settled in self._settled.items() if uid in uids}
        self._last_started = {uid: self._last_started.get(uid, 0.0) for uid in uids}
        for dataset in sorted(datasets, key=lambda each: self._last_started[each["metadata"]["uid"]]):
            # A purge that is under way does not know of what would be preheated now, and might take it.
            if free[Kind.PURGE] < self._config.max_jobs:
                free[Kind.PREHEAT] = 0
            meta, own = dataset["metadata"], work.get(dataset["metadata"]["name"], [])
            if (last := self._settled.get(meta["uid"])) and (last.version, last.work) == (meta["resourceVersion"], own):
                is_due = (last.decision.wake or math.inf) <= now
                if not is_due and not any(free[kind] > 0 for kind in last.decision.queued):
                    continue
            self._settled.pop(meta["uid"], None)
            try:
                decision = decide(dataset, world, own, free, now)
            except Exception as error:
                # Such as a status that someone has edited. The others must go on.
                problems.append(f"Cannot decide on {DATASETS.describe(dataset)}: {error!r}")
                continue
            free.subtract(start.kind for start in decision.start)
            if decision.start:
                self._last_started[meta["uid"]] = now
            yield dataset, decision

    def _carry_out(
        self, decided: list[tuple[Object, Decision]], datasets: list[Object], work: dict[str, list[Work]]
    ) -> list[str]:
        statuses = {}
        if any(start.task for _, decision in decided for start in decision.start):
            statuses = {each["metadata"]["name"]: Status.of(each) for each in datasets}
            statuses |= {each["metadata"]["name"]: decision.status for each, decision in decided}
        keep = sorted(image for name, status in statuses.items() for image in needed_in_dragonfly(name, status))
        room = room_left(self.view.objects(CLEANUP_RUNS), statuses.values())

        def attempt(dataset: Object, decision: Decision) -> str | None:
            meta = dataset["metadata"]
            try:
                self._actions.carry_out(dataset, decision, keep, room)
            except LowtideError as error:
                # An object that has changed or gone brings its own event.
                is_ordinary = isinstance(error, ApiError) and error.status in (404, 409)
                return None if is_ordinary else f"{DATASETS.describe(dataset)}: {error}"
            # What was started may be gone again before the watch shows it.
            if not decision.start:
                self._settled[meta["uid"]] = _Settled(meta["resourceVersion"], work.get(meta["name"], []), decision)
            return None

        with ThreadPoolExecutor(_CONCURRENT_WRITES) as pool:
            return list(filter(None, pool.map(lambda entry: attempt(*entry), decided)))

    def _tidy(self, datasets: list[Object], work: dict[str, list[Work]], now: float) -> None:
        for name in work.keys() - {dataset["metadata"]["name"] for dataset in datasets}:
            for orphan in work[name]:
                if not orphan.is_leaving:
                    self._actions.delete(orphan)
        for pod in self.view.objects(PODS):
            meta = pod["metadata"]
            if meta.get("deletionGracePeriodSeconds") and now - parse_time(meta["deletionTimestamp"]) > _STUCK_SECONDS:
                with ignoring(409):
                    self._kube.delete(
                        PODS.path_of(pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
                    )

    def _report_on_policies(self, datasets: list[Object], world: World) -> None:
        matched, governed = Counter[str](), Counter[str]()
        for dataset in datasets if world.policies else ():
            found = [policy.name for policy in selecting(world.policies, dataset)]
            matched.update(found)
            governed.update(found[:1])
        policies = {policy.name: policy for policy in world.policies}
        for obj in self.view.objects(DATA_POLICIES):
            if (policy := policies.get(obj["metadata"]["name"])) and policy == Policy.of(obj):
                status = {"observedGeneration": obj["metadata"]["generation"]}
                status |= {"matched": matched[policy.name], "governed": governed[policy.name]}
                status |= {"state": "Invalid", "message": policy.problem} if policy.problem else {"state": "Active"}
                with ignoring(404, 409):
                    self._actions.set_status(DATA_POLICIES, obj, status)
