"""Where references are looked for: which kinds, and which clusters."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from lowtide.config import Config, OtherCluster
from lowtide.errors import ConfigError, Reason, Refused
from lowtide.globs import glob_matcher
from lowtide.kube import ApiError, Kube
from lowtide.profiles import Kind, Profile, builtin_names, load_profiles
from lowtide.resources import CLEANUP_KINDS, CORE_WORKLOADS, DATA_POLICIES, Resource
from lowtide_cleaner.cluster.discovery import Discovery

IGNORED_KINDS = (
    "secrets",
    # These only report on what runs, or has run.
    *("events", "events.events.k8s.io", "nodes", "componentstatuses", "leases.coordination.k8s.io"),
    *("endpoints", "endpointslices.discovery.k8s.io", "customresourcedefinitions.apiextensions.k8s.io"),
    "*.metrics.k8s.io",
    # Scanners name every image that they have seen.
    *("*.aquasecurity.github.io", "*.wgpolicyk8s.io", "*.openreports.io", "*.secscan.quay.redhat.com"),
    *("*.spdx.softwarecomposition.kubescape.io", "*reports.kyverno.io"),
    *map(str, (*CLEANUP_KINDS, DATA_POLICIES)),
)


@dataclass
class Source:
    """A kind whose objects are searched."""

    resource: Resource
    # What the configured profiles say of it.
    kinds: list[Kind] = field(default_factory=list)
    # What the other built-in profiles say. Of that, only what keeps an image counts.
    unconfigured: list[Kind] = field(default_factory=list)
    # Whether Lowtide, the config or a profile names it, as opposed to the cluster alone.
    declared: bool = True

    def served_by(self, served: Discovery) -> Resource | None:
        found = served.version_of(self.resource)
        if found and found.version != self.resource.version and any(kind.owns for kind in self.kinds):
            raise ApiError(
                404,
                f"The cluster serves {found.api_version}, and the profile knows {self.resource.version}. Update it.",
            )
        return found


def ignored_by(config: Config) -> Callable[[str], bool]:
    """Tells whether runs pass over PLURAL.GROUP, or all of *.GROUP."""
    matches = glob_matcher((*IGNORED_KINDS, *config.references.ignore_kinds))
    extra = {str(kind.resource) for kind in config.references.extra_kinds}
    return lambda kind: kind not in extra and matches(kind)


def sources_of(config: Config, profiles: Sequence[Profile]) -> list[Source]:
    """The declared kinds. Those of a configured profile can't be ignored."""
    sources = {resource: Source(resource) for resource in CORE_WORKLOADS}
    for kind in (kind for profile in profiles for kind in profile.kinds):
        sources.setdefault(kind.resource, Source(kind.resource)).kinds.append(kind)

    def in_any_version(resource: Resource) -> Source:
        known = next((each for each in sources if str(each) == str(resource)), resource)
        return sources.setdefault(known, Source(known))

    # A file of the user's may bear a built-in profile's name.
    configured = {profile.name for profile in profiles}.intersection(config.profiles)
    for profile in load_profiles(name for name in builtin_names() if name not in configured):
        for kind in profile.kinds:
            in_any_version(kind.resource).unconfigured.append(kind)
    for extra in config.references.extra_kinds:
        in_any_version(extra.resource)
    is_ignored = ignored_by(config)
    return [source for source in sources.values() if source.kinds or not is_ignored(str(source.resource))]


def require_extra_kinds(config: Config, served: Collection[str]) -> None:
    """`served` is what any of the clusters serves."""
    if absent := [str(kind.resource) for kind in config.references.extra_kinds if str(kind.resource) not in served]:
        raise Refused(
            Reason.UNKNOWN_KIND,
            f"references.extraKinds names {', '.join(absent)}, which no cluster serves. "
            "Compare its apiVersion and plural with `kubectl api-resources`, or take it out.",
        )


def connect(other: OtherCluster) -> Kube:
    fix = "Check its kubeconfig and context under references.clusters."
    try:
        if not (other.kubeconfig or other.context):
            # The defaults would lead to the own cluster, and the other's images would look unused.
            raise ConfigError("Give it a kubeconfig or a context under references.clusters.")
        return Kube.connect(context=other.context, file=other.kubeconfig, fix=fix)
    except ConfigError as error:
        raise Refused(Reason.CLUSTER_UNREADABLE, f"Cannot read the cluster {other.name}. {error}") from None
