"""RBAC rules from the list of rights."""

from collections import defaultdict
from collections.abc import Iterable

from lowtide.profiles import builtin_names, load_profiles
from lowtide.resources import CORE_WORKLOADS, SERVICES, Object, Resource
from lowtide_cleaner.operate.rights import Right

# RBAC has no way to say "all but Secrets". `lowtide init` adds the other groups that it finds.
_CORE_KINDS = (
    "configmaps limitranges namespaces persistentvolumeclaims persistentvolumes resourcequotas serviceaccounts"
)
_GROUPS = (
    "admissionregistration.k8s.io apiregistration.k8s.io autoscaling certificates.k8s.io coordination.k8s.io "
    "flowcontrol.apiserver.k8s.io internal.apiserver.k8s.io networking.k8s.io node.k8s.io policy "
    "rbac.authorization.k8s.io resource.k8s.io scheduling.k8s.io storage.k8s.io storagemigration.k8s.io"
)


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
