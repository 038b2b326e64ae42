"""How the cleaner's Pod reaches the registry's data: the volume, the node and the user."""

from collections.abc import Callable
from pathlib import PurePosixPath

from lowtide.errors import ConfigError
from lowtide.resources import Object
from lowtide_cleaner.install.bucket import bucket_parts
from lowtide_cleaner.install.container import Container, Mounted
from lowtide_cleaner.install.site import Options, Part
from lowtide_cleaner.model import layout
from lowtide_cleaner.registry.settings import Settings

MOUNT_POINT = PurePosixPath("/var/lib/registry")
_SHARE_IT = "Keep the registry's data on a PersistentVolumeClaim, or an nfs or hostPath volume."


def storage_parts(
    container: Container, settings: Settings, selector: Object, claim: Callable[[str], Object], options: Options
) -> list[Part]:
    """`selector` finds the registry's Pods, and `claim` reads a PersistentVolumeClaim."""
    driver, parameters = settings.driver()
    if driver == "s3":
        return [*bucket_parts(container, settings, options.s3_secret), _same_nodes(container.pod)]
    root = str(parameters.get("rootdirectory", MOUNT_POINT))
    return [*_filesystem(container, root, selector, claim), _user(container, options.user)]


def _filesystem(container: Container, root: str, selector: Object, claim: Callable[[str], Object]) -> list[Part]:
    found, inside = _data_mount(container, root)
    # The folders below the mount don't join the subPath: the kubelet would create missing ones as root.
    sub_path = found.mount.get("subPath") or container.expand(found.mount.get("subPathExpr", ""))
    if "$(" in f"{sub_path}/{found.below}":
        raise ConfigError("The registry's folder depends on its Pod, so no other Pod can find it. Give it a fixed one.")
    source, name, one_node = _volume(found.volume, claim)
    folder = PurePosixPath(sub_path) / found.below
    volume = Part(
        ("Storage", name + (f", folder {folder}" if folder.parts else "")),
        {"storage": {"filesystem": {"rootdirectory": str(MOUNT_POINT / found.below)}}},
        {"volumes": [{"name": "storage", **source}]},
        {
            "volumeMounts": [
                {"name": "storage", "mountPath": str(MOUNT_POINT / inside)}
                | ({"subPath": sub_path} if sub_path else {})
            ]
        },
    )
    return [volume, _same_node(selector) if one_node else _same_nodes(container.pod)]


def _data_mount(container: Container, root: str) -> tuple[Mounted, str]:
    """The mount that holds the registry's files, and where it is below the root directory, if it is."""
    top = container.absolute(root)
    for point, mount in container.mounts():
        if any(point.is_relative_to(top / folder) for folder in (layout.BLOBS, layout.REPOSITORIES)):
            raise ConfigError(
                f"The volume {mount['name']!r} is mounted at {point}, and so holds only part of the registry's files. "
                "Lowtide moves files within one volume, so put all that is under docker/ on one."
            )
    for inside in reversed(layout.TREE_FOLDERS):
        if (found := container.mounted(str(top / inside))) and not found.below.parts:
            return found, inside
    if not (found := container.mounted(root)):
        raise ConfigError(f"The registry's root directory is on no volume, so no other Pod can reach it. {_SHARE_IT}")
    return found, ""


def _volume(volume: Object, claim: Callable[[str], Object]) -> tuple[Object, str, bool]:
    """Its source, its description, and whether only one node has it."""
    kind = next(key for key in volume if key != "name")
    source = {key: value for key, value in volume[kind].items() if key != "readOnly" and value}
    if kind == "nfs":
        return {kind: source}, f"NFS share {source['server']}:{source['path']}", False
    if kind == "hostPath":
        return {kind: source}, f"host path {source['path']}", True
    if kind == "per-replica":
        raise ConfigError(
            f"Each replica has a claim {volume['name']!r} of its own, so they are separate registries behind one "
            "address. Scale the StatefulSet to one replica, or let all share one ReadWriteMany claim or a bucket."
        )
    if kind != "persistentVolumeClaim":
        raise ConfigError(
            f"The registry's data is on the {kind} volume {volume['name']!r}, which Lowtide's Pod cannot share. "
            + _SHARE_IT
        )
    modes = claim(source["claimName"])["spec"]["accessModes"]
    if "ReadWriteOncePod" in modes:
        raise ConfigError(
            f"The claim {source['claimName']} is ReadWriteOncePod, so Lowtide's Pod cannot mount it beside the "
            "registry's. Bind its volume to a ReadWriteOnce claim."
        )
    return {kind: source}, f"claim {source['claimName']} ({', '.join(modes)})", "ReadWriteMany" not in modes


def _same_node(selector: Object) -> Part:
    # By the workload's selector, which holds for the Pods of every restart, and not by today's node or Pod.
    term = {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return Part(("Runs on", "the registry's node"), pod={"affinity": affinity})


def _same_nodes(pod: Object) -> Part:
    # Other nodes may have no route to the storage, or no driver for it.
    nodes = (pod.get("affinity") or {}).get("nodeAffinity")
    fields = {"nodeSelector": pod.get("nodeSelector"), "affinity": nodes and {"nodeAffinity": nodes}}
    return Part(("Runs on", "any node that the registry may use"), pod={k: v for k, v in fields.items() if v})


def _user(container: Container, given: str | None) -> Part:
    theirs = (container.pod.get("securityContext") or {}) | (container.spec.get("securityContext") or {})
    user, group = theirs.get("runAsUser"), theirs.get("runAsGroup", 0)
    if given:
        user_text, _, group_text = given.partition(":")
        user, group = int(user_text), int(group_text or group)
    elif user is None and theirs.get("runAsNonRoot"):
        raise ConfigError(
            "The registry runs as a user that its Pod template doesn't name. Give that user by --user UID[:GID]; "
            "`id` in the registry's container prints it."
        )
    ours = {"runAsNonRoot": bool(user), "runAsUser": user or 0, "runAsGroup": group}
    # As fsGroup, the kubelet would walk and chown the whole volume at each run.
    if groups := {*theirs.get("supplementalGroups", []), theirs.get("fsGroup")} - {None}:
        ours["supplementalGroups"] = sorted(groups)
    ours |= {key: theirs[key] for key in ("seLinuxOptions", "seLinuxChangePolicy") if theirs.get(key)}
    added = [] if user else _root_capabilities(theirs.get("capabilities") or {})
    guess = " (its Pod template names no user; if its image does, give --user)" if user is None else ""
    return Part(
        ("Runs as", f"{user or 'root'}:{group}{guess}"),
        pod={"securityContext": ours},
        container={"securityContext": {"capabilities": {"drop": ["ALL"], "add": added}}} if added else {},
    )


def _root_capabilities(theirs: Object) -> list[str]:
    """Root needs these to write in a folder of another owner, and to hand that owner the folders that it makes."""
    dropped, added = ({name.upper() for name in theirs.get(key, [])} for key in ("drop", "add"))
    return [name for name in ("CHOWN", "DAC_OVERRIDE") if name in added or not {name, "ALL"} & dropped]
