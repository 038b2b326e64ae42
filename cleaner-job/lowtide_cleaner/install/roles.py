"""RBAC rules from the list of rights. `python -m lowtide_cleaner.install.roles DIR` rewrites those in manifests/."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from textwrap import indent

import yaml

from lowtide.profiles import builtin_names, load_profiles
from lowtide.resources import CORE_WORKLOADS, CRDS, SERVICES, Object, Resource
from lowtide_cleaner.operate import rights
from lowtide_cleaner.operate.rights import Grants, Right

# RBAC has no way to say "all but Secrets". `lowtide init` adds the other groups that it finds.
_CORE_KINDS = (
    "configmaps limitranges namespaces persistentvolumeclaims persistentvolumes resourcequotas serviceaccounts"
)
_GROUPS = (
    "admissionregistration.k8s.io apiregistration.k8s.io autoscaling certificates.k8s.io coordination.k8s.io "
    "flowcontrol.apiserver.k8s.io internal.apiserver.k8s.io networking.k8s.io node.k8s.io policy "
    "rbac.authorization.k8s.io resource.k8s.io scheduling.k8s.io storage.k8s.io storagemigration.k8s.io"
)
# Stands for the namespace that Lowtide is installed in.
_OWN = "(own)"


def shipped_kinds() -> list[Resource]:
    """What the shipped roles may read: Kubernetes' own kinds but Secrets, and those of the built-in profiles."""
    return [
        *CORE_WORKLOADS,
        SERVICES,
        *(Resource("v1", "", plural) for plural in _CORE_KINDS.split()),
        *(Resource(f"{group}/v1", "", "*") for group in _GROUPS.split()),
        *(kind.resource for profile in load_profiles(builtin_names()) for kind in profile.kinds),
    ]


def rules_of(needed: Iterable[Right]) -> list[Object]:
    """One rule for the resources of a group that have the same verbs."""
    verbs: dict[tuple[str, str, str | None], set[str]] = defaultdict(set)
    for right in needed:
        resource = "/".join(filter(None, [right.resource.plural, right.subresource]))
        verbs[right.resource.group, resource, right.name].add(right.verb)
    rules: dict[object, Object] = {}
    for (group, resource, name), allowed in verbs.items():
        names = {"resourceNames": [name]} if name else {}
        rule = {"apiGroups": [group], "resources": [], **names, "verbs": sorted(allowed)}
        rules.setdefault(str(rule), rule)["resources"].append(resource)
    return list(rules.values())


def rewritten(folder: Path) -> Iterator[tuple[Path, str]]:
    """Each file that has such roles, as it should be."""
    # The shipped roles may delete no kit.
    profiles = [each for each in load_profiles(builtin_names()) if not (each.kits and each.kits.scheduled)]
    reading = {
        "Finding references. `lowtide doctor` says how to add other API groups": list(rights.to_read(shipped_kinds()))
    }
    doctor = {"The doctor's search for image fields that no run reads": [Right("list", CRDS)]}
    files: dict[str, Grants] = {
        "base/cleaner-rbac.yaml": {**reading, **rights.of_cleaner(_OWN, profiles, None), **doctor},
        "base/webhook-rbac.yaml": rights.of_webhook(_OWN, profiles, None),
        "base/registry-rbac.yaml": {"The registry's Deployment": rights.on_registry(_OWN, "registry")},
        "examples/other-cluster.yaml": {"The cluster's identity": [rights.CLUSTER_IDENTITY], **reading},
    }
    for name, grants in files.items():
        purposes = {right: purpose for purpose, group in reversed(grants.items()) for right in group}
        documents = (folder / name).read_text().split("---\n")
        yield folder / name, "---\n".join(_with_rules(document, grants, purposes) for document in documents)


def _with_rules(document: str, order: Iterable[str], purposes: Mapping[Right, str]) -> str:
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
    for path, content in rewritten(Path(sys.argv[1])):
        path.write_text(content)
