"""The policies of a cluster and its config file: reading them, and writing their status."""

import logging
from collections.abc import Collection, Mapping, Sequence

from lowtide.errors import ConfigError, Reason, Refused
from lowtide.kube import ApiError
from lowtide.policies import Policy, in_force, policy_of
from lowtide.resources import POLICIES, Object
from lowtide_cleaner.cluster.cluster import Cluster, or_refuse
from lowtide_cleaner.cluster.discovery import Discovery
from lowtide_cleaner.planning.retention import Tally

log = logging.getLogger(__name__)

_SECONDS = 10.0
_LONGEST_MESSAGE = 2000
_NO_STATUS = dict.fromkeys(("matched", "kept", "expired", "message"))


class Policies:
    """As they are at one moment. Each of `previewed` takes the place of any other of its name."""

    def __init__(self, cluster: Cluster, previewed: Sequence[Policy] = ()) -> None:
        self._kube = cluster.kube
        replaced = {policy.name for policy in previewed}
        with or_refuse(POLICIES):
            self._objects = {name: obj for obj in self._list() if (name := obj["metadata"]["name"]) not in replaced}
        by_name = {policy.name: policy for policy in (*cluster.config.policies, *previewed)}
        self._problems: dict[str, str] = {}
        for name, obj in self._objects.items():
            source = POLICIES.describe(obj)
            if name in by_name:
                self._problems[name] = f"{source}: metadata.name is also the name of a policy in the config file."
                continue
            try:
                by_name[name] = policy_of(obj, source)
            except ConfigError as error:
                self._problems[name] = str(error)
        self.in_force = in_force(by_name.values())

    @property
    def warnings(self) -> list[str]:
        return [f"{text} It is suspended, so it is passed over." for text in self._faults(suspended=True)]

    def cover(self, repository: str) -> bool:
        return any(policy.covers(repository) for policy in self.in_force)

    def note_problem(self, name: str, problem: str) -> None:
        self._problems[name] = problem

    def refusal(self) -> Refused | None:
        """A suspended one protects nothing, whatever it was meant to say."""
        if not (faults := self._faults(suspended=False)):
            return None
        return Refused(
            Reason.INVALID_POLICY,
            f"{' '.join(faults[:3])} It may be meant to protect images. Correct it, and run again.",
        )

    def change_since(self, planned: "Policies", repositories: Collection[str]) -> Refused | None:
        """Only a policy that covers one of `repositories`, before or after, has a say in what they lose."""
        old, new = ({policy.name: policy for policy in each.in_force} for each in (planned, self))
        for policy in (*planned.in_force, *self.in_force):
            before, after = old.get(policy.name), new.get(policy.name)
            same = before and after and before.model_dump() == after.model_dump()
            if not same and any(map(policy.covers, repositories)):
                return Refused(
                    Reason.POLICY_CHANGED,
                    f"The policy {policy.name} has changed since the plan was made, and may now keep some of it. "
                    "Run again.",
                )
        return None

    def write_status(self, tallies: Mapping[str, Tally]) -> None:
        """Of those that have a tally, or can have none. Nothing depends on it, so a failure is only a warning."""
        for name, obj in self._objects.items():
            if problem := self._problems.get(name):
                status: Object = {"state": "Invalid", "message": problem[:_LONGEST_MESSAGE]}
            elif _is_suspended(obj):
                status = {"state": "Suspended"}
            elif name in tallies:
                status = {"state": "Active", **tallies[name].counts}
                if remark := tallies[name].remark:
                    status["message"] = remark[:_LONGEST_MESSAGE]
            else:
                continue
            status["observedGeneration"] = obj["metadata"]["generation"]
            if status != obj.get("status"):
                try:
                    self._kube.patch(POLICIES.path_of(obj, "status"), {"status": _NO_STATUS | status}, timeout=_SECONDS)
                except ApiError as error:
                    log.warning("The status of the policy %s is not up to date. %s", name, error)

    def _faults(self, suspended: bool) -> list[str]:
        return [
            text for name, text in self._problems.items() if _is_suspended(self._objects.get(name, {})) == suspended
        ]

    def _list(self) -> list[Object]:
        try:
            return list(self._kube.objects(POLICIES, self._kube.namespace))
        except ApiError as error:
            # Rights are checked first, so a kind that does not exist may answer 403.
            if error.status not in (403, 404) or Discovery(self._kube).version_of(POLICIES):
                raise
            return []


def _is_suspended(obj: Object) -> bool:
    return (obj.get("spec") or {}).get("suspend") is True
