"""What a run could not read, and how to let it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lowtide import names
from lowtide.config import Config
from lowtide.errors import Reason, Refused
from lowtide.resources import Object
from lowtide.units import first_few

# In manifests/examples/other-cluster.yaml.
_READER = "lowtide-reader"


class Unread(NamedTuple):
    # "" for the own cluster.
    cluster: str
    # PLURAL.GROUP, or *.GROUP for a group that would not say what it has.
    kind: str
    problem: str
    forbidden: bool = False

    def __str__(self) -> str:
        return f"{self.kind} in the cluster {self.cluster}" if self.cluster else self.kind


def unread_refusal(unread: Sequence[Unread], config: Config) -> Refused:
    text = f"Cannot read {first_few(list(map(str, unread)))}, whose objects may name images."
    forbidden = defaultdict(list)
    for each in unread:
        if each.forbidden:
            forbidden[each.cluster].append(each.kind)
    for cluster, kinds in forbidden.items():
        text += f" {how_to_grant(kinds, config, cluster)}"
    if broken := next((each for each in unread if not each.forbidden), None):
        text += f" {broken.problem}"
    return Refused(Reason.CLUSTER_UNREADABLE, f"{text} If a kind keeps no image, add it to references.ignoreKinds.")


def how_to_grant(kinds: Iterable[str], config: Config, cluster: str = "") -> str:
    patch = [{"op": "add", "path": "/rules/-", "value": rule} for rule in reading_rules(kinds)]
    lead = f"In the cluster {cluster}, run" if cluster else "Run `lowtide init` again and apply its folder, or run"
    role, text = _READER if cluster else config.cluster_wide(names.CRON_JOB), json.dumps(patch, separators=(",", ":"))
    return f"{lead} `kubectl patch clusterrole {role} --type=json -p '{text}'`."


def reading_rules(kinds: Iterable[str], narrow: Iterable[str] = ()) -> list[Object]:
    """For whole groups, so that kinds which come later are covered. Not for the `narrow` ones, nor that of Secrets."""
    plurals = defaultdict(set)
    for plural, _, group in (kind.partition(".") for kind in kinds):
        plurals[group].add(plural)
    whole = sorted(plurals.keys() - {"", *narrow})
    rules = [([group], sorted(plurals[group])) for group in sorted(plurals) if group not in whole]
    if whole:
        rules.append((whole, ["*"]))
    return [{"apiGroups": groups, "resources": resources, "verbs": ["list", "watch"]} for groups, resources in rules]
