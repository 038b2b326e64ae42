"""What extra kinds, other clusters and the user's own profiles add to an install."""

from collections.abc import Sequence
from pathlib import Path

from lowtide import documents, names
from lowtide.config import Config, OtherCluster
from lowtide.errors import ConfigError
from lowtide.kube import Kube, ignoring
from lowtide.profiles import load_profiles
from lowtide.resources import SECRETS, Object
from lowtide_cleaner.cluster.discovery import Discovery
from lowtide_cleaner.cluster.usage.sources import ignored_by
from lowtide_cleaner.cluster.usage.unread import reading_rules
from lowtide_cleaner.install.config import PROFILE_FILES
from lowtide_cleaner.install.container import Lookup
from lowtide_cleaner.install.roles import rules_of, shipped_kinds
from lowtide_cleaner.install.site import Additions, Options, Part
from lowtide_cleaner.operate import rights

# A kubeconfig's path below it is SECRET/KEY, so that the config alone tells a later `init` what to mount.
_KUBECONFIGS = Path("/etc/lowtide-clusters")


def with_references(config: Object, options: Options, kube: Kube, lookup: Lookup) -> Object:
    """Adds to the config's `references`, and takes nothing away: a forgotten option must not cost images."""
    references, served = dict(config.get("references") or {}), Discovery(kube)
    for name in options.extra_kinds:
        plural, _, group = name.partition(".")
        if not (found := served.find(group, plural)):
            raise ConfigError(
                f"The cluster serves no {name}. Give --extra-kind as `kubectl api-resources -o name` does."
            )
        known = references.get("extraKinds", [])
        if not any((kind["plural"], kind["apiVersion"].rpartition("/")[0]) == (plural, group) for kind in known):
            references["extraKinds"] = [*known, {"apiVersion": found.api_version, "kind": found.kind, "plural": plural}]
    given = [entry.partition("=")[::2] for entry in dict.fromkeys(options.clusters)]
    if len(dict(given)) < len(given):
        raise ConfigError("Two --cluster options have the same name. Give each cluster its own.")
    for name, source in given:
        secret, key = source.split(":") if ":" in source else (source, "kubeconfig")
        if key not in (lookup("Secret", secret) or {}):
            raise ConfigError(
                f"Found no key {key!r} in a Secret {options.namespace}/{secret}. Make it by `kubectl -n "
                f"{options.namespace} create secret generic {secret} --from-file={key}=FILE`."
            )
        known = references.get("clusters", [])
        if all(other["name"] != name for other in known):
            known = [*known, {"name": name}]
        path = {"kubeconfig": str(_KUBECONFIGS / secret / key)}
        references["clusters"] = [other | path if other["name"] == name else other for other in known]
    return config | {"references": references} if references else config


def needed_by(document: Object, folder: Path, kube: Kube) -> Additions:
    config = documents.validate(Config, document, f"The config in {folder}")
    # A ConfigMap has no folders, so a profile that is elsewhere is the user's to mount.
    files = [name for name in dict.fromkeys(config.profiles) if name.endswith(PROFILE_FILES) and "/" not in name]
    profiles = load_profiles(str(folder / name) for name in files)
    extra = [kind.resource for kind in config.references.extra_kinds]
    # The shipped roles may delete no kit.
    pruning = rights.to_prune_kits(load_profiles(name for name in config.profiles if not name.endswith(PROFILE_FILES)))
    postponing = list(rights.to_postpone(profiles))
    served = Discovery(kube)
    declared = rules_of([*rights.to_read(extra), *rights.to_clean_for(profiles), *pruning, *postponing])
    rules = {
        names.CRON_JOB: declared + _other_groups(served, config),
        names.WEBHOOK_SERVICE: rules_of(postponing),
        names.UNINSTALL: rules_of(right for right in postponing if right.verb != "watch"),
    }
    mounted = [other for other in config.references.clusters if _secret_key(other)]
    notes = [
        f"This cluster does not serve {resource} of references.extraKinds. Unless another does, runs are refused."
        for resource in extra
        if not served.version_of(resource)
    ] + [
        f"The kubeconfig of the cluster {other.name} is not mounted, so runs are refused unless you mount it. "
        f"Give --cluster {other.name}=SECRET."
        for other in config.references.clusters
        if other not in mounted
    ]
    if SECRETS not in extra and _has_helm_releases(kube):
        notes.append(
            "The cluster has Helm releases. What a run has seen in use stays for gc.keepAfterUse, which covers a "
            "rollback. To keep the images of every revision and every hook, give --extra-kind secrets: runs then read "
            "all Secrets."
        )
    texts = {name: (folder / name).read_text(encoding="utf-8") for name in files}
    return Additions(rules, texts, [_mounts(mounted)] if mounted else [], notes)


def _other_groups(served: Discovery, config: Config) -> list[Object]:
    """Rules for the API groups that the shipped role leaves out."""
    granted = {(kind.plural, kind.group) for kind in shipped_kinds()}
    kinds, silent = served.listable(ignored_by(config))
    wanted = [str(kind) for kind in kinds if granted.isdisjoint({(kind.plural, kind.group), ("*", kind.group)})]
    return reading_rules([*wanted, *silent], narrow=(kind.partition(".")[2] for kind in config.references.ignore_kinds))


def _has_helm_releases(kube: Kube) -> bool:
    with ignoring(403):
        return bool(kube.get(SECRETS.path(), fieldSelector="type=helm.sh/release.v1", limit=1)["items"])
    return False


def _secret_key(other: OtherCluster) -> Path | None:
    path = other.kubeconfig
    return path.relative_to(_KUBECONFIGS) if path and path.parent.parent == _KUBECONFIGS else None


def _mounts(clusters: Sequence[OtherCluster]) -> Part:
    # Without a Secret, the run starts all the same, and its refusal says what is missing.
    sources = [
        {"secret": {"name": path.parent.name, "optional": True, "items": [{"key": path.name, "path": str(path)}]}}
        for path in dict.fromkeys(filter(None, map(_secret_key, clusters)))
    ]
    return Part(
        ("Clusters", ", ".join(other.name for other in clusters)),
        pod={"volumes": [{"name": "clusters", "projected": {"sources": sources}}]},
        container={"volumeMounts": [{"name": "clusters", "mountPath": str(_KUBECONFIGS), "readOnly": True}]},
    )
