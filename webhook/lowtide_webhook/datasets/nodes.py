"""Deciding which nodes are to pull a Dataset's images."""

from lowtide.datasets.spec import Lifecycle, ToNodes
from lowtide.datasets.status import NodeStatus, Status
from lowtide_webhook.datasets.plan import Plan, Start, time_of
from lowtide_webhook.datasets.work import Kind, fingerprint

# A status must fit into etcd with thousands of nodes.
_MOST_MESSAGES = 5


def decide_nodes(
    plan: Plan, wanted: ToNodes, status: Status, lifecycle: Lifecycle, may_start: bool
) -> list[NodeStatus]:
    """Returns the nodes that lack the images. One that is not Ready keeps its entry, and is not waited for."""
    sources = [entry for entry in status.sources if entry.served and entry.served.runnable]
    images, versions = {entry.name: entry.image for entry in sources}, [(each.image, each.digest) for each in sources]
    content, known = fingerprint(versions), {entry.name: entry for entry in status.nodes}
    selected = [node for node in plan.world.nodes if images and wanted.selector.matches(node.labels)]
    status.nodes = [known.get(node.name) or NodeStatus(name=node.name) for node in selected]

    due, lacking = [], []
    for node, entry in zip(selected, status.nodes, strict=True):
        if not node.is_ready:
            entry.forget_failures()
            continue
        name, revision = Kind.PULL.name_for(plan.name, node.name), fingerprint(node.uid, content)
        plan.take_result(entry, name, revision)
        if entry.revision != revision:
            lacking.append(entry)
        at = lifecycle.verify_after(time_of(entry.verified_at)) if entry.revision == revision else 0.0
        if plan.is_due(entry, name, at) and may_start:
            due.append((entry.failures, Start(name, Kind.PULL, revision, node=node.name, images=images)))
    room = wanted.max_parallel - len(plan.running(Kind.PULL))
    for _, start in sorted(due, key=lambda each: each[0])[: max(room, 0)]:
        plan.start(start)

    for entry in [entry for entry in status.nodes if entry.message][_MOST_MESSAGES:]:
        entry.message = ""
    if images:
        ready = sum(node.is_ready for node in selected)
        status.nodes_ready = f"{ready - len(lacking)}/{ready}"
    return lacking
