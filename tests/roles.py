"""`make roles` writes the RBAC rules in manifests/ from the list of rights that `doctor` checks."""

from textwrap import indent

import yaml

from lowtide import names
from lowtide.profiles import builtin_names, load_profiles
from lowtide.resources import CRDS, DEPLOYMENTS
from lowtide_cleaner.install.roles import rules_of, shipped_kinds
from lowtide_cleaner.operate import rights
from lowtide_cleaner.operate.rights import Right
from testbed import PROJECT

# Stands for the namespace that Lowtide is installed in.
_OWN = "(own)"


def rewritten(folder=PROJECT / "manifests"):
    """Each file that has such roles, as it should be."""
    # The shipped roles may delete no kit.
    profiles = [each for each in load_profiles(builtin_names()) if not (each.kits and each.kits.scheduled)]
    # Those to postpone Datasets come with their controller.
    datasets = load_profiles([names.DATASETS_PROFILE])
    platforms = [each for each in profiles if each.name != names.DATASETS_PROFILE]
    reading = {
        "Finding references. `lowtide doctor` says how to add other API groups": list(rights.to_read(shipped_kinds()))
    }
    doctor = {"The doctor's search for image fields that no run reads": [Right("list", CRDS)]}
    registry = {"The registry": rights.on_registry(DEPLOYMENTS, _OWN, "registry")}
    files = {
        "chart/install/cleaner-rbac.yaml": {**reading, **rights.of_cleaner(_OWN, platforms, None), **doctor},
        "chart/install/webhook-rbac.yaml": rights.of_webhook(_OWN, platforms, None, names.WEBHOOK_CONFIGURATION),
        "chart/install/registry-rbac.yaml": registry,
        "chart/install/viewer-rbac.yaml": rights.of_viewer(_OWN),
        "chart/datasets/rbac.yaml": rights.of_controller(_OWN),
        "chart/datasets/postponing-rbac.yaml": {"Postponing and resuming Datasets": rights.to_postpone(datasets)},
        "chart/uninstall/rbac.yaml": rights.of_uninstaller(_OWN, profiles),
        "chart/uninstall/registry-rbac.yaml": registry,
        "examples/other-cluster.yaml": {"The cluster's identity": [rights.CLUSTER_IDENTITY], **reading},
    }
    for name, grants in files.items():
        purposes = {right: purpose for purpose, group in reversed(grants.items()) for right in group}
        documents = (folder / name).read_text().split("---\n")
        yield folder / name, "---\n".join(_with_rules(document, grants, purposes) for document in documents)


def _with_rules(document, order, purposes):
    head, found, _ = document.partition("\nrules:\n")
    if not found:
        return document
    text, is_role = "# `make roles` writes these rules.\n", "\nkind: Role\n" in head
    # A Role in another namespace would need that one to exist, so the ClusterRole has those rights too.
    ours = [right for right in purposes if (right.namespace == _OWN) == is_role]
    for purpose in order:
        if rules := rules_of(right for right in ours if purposes[right] == purpose):
            text += f"# {purpose}.\n{yaml.safe_dump(rules, default_flow_style=None, sort_keys=False, width=110)}"
    return head + found + indent(text, "  ")


if __name__ == "__main__":
    for path, content in rewritten():
        path.write_text(content)
