"""The overlay's files, from what `init` has learned."""

from pathlib import Path
from typing import Any

import yaml

from lowtide import names
from lowtide.resources import Object
from lowtide_cleaner.install.site import Options, Part, Site

CONFIG = "config.yaml"
UNINSTALL = "lowtide-uninstall"
PROFILE_FILES = (".yaml", ".yml")
# The overlay's copy of the shipped manifests.
_SHIPPED = "lowtide"
# The webhook reads its config only when it starts. Unlike a checksum, a copy in its Pod template follows later edits.
_ROLL_WEBHOOK = {
    "source": {"kind": "ConfigMap", "name": names.CONFIG_MAP, "fieldPath": f"data.[{CONFIG}]"},
    "targets": [
        {
            "select": {"kind": "Deployment", "name": "lowtide-webhook"},
            "fieldPaths": [f"spec.template.metadata.annotations.[{names.GROUP}/config]"],
            "options": {"create": True},
        }
    ],
}


def shipped_manifests() -> dict[str, str]:
    # A wheel holds them in this package. An editable install runs from the checkout, which has them at its top.
    package = Path(__file__).parent
    root = package / "manifests" if (package / "manifests").is_dir() else package.parents[2] / "manifests"
    paths = [path for folder in ("base", "crds", "uninstall") for path in sorted((root / folder).rglob("*.yaml"))]
    return {str(path.relative_to(root)): path.read_text(encoding="utf-8") for path in paths}


def config_for(site: Site, options: Options, earlier: Object) -> Object:
    """`earlier` is the config so far. Its settings stay, as losing one, such as `minAge`, could cost images."""
    registry = {key: value for part in site.parts for key, value in part.config.items()}
    files = [entry for entry in earlier.get("profiles", []) if entry.endswith(PROFILE_FILES)]
    profiles = [*site.profiles, *files] if options.profiles else earlier.get("profiles", site.profiles)
    return earlier | {"namespace": options.namespace, "registry": registry, "profiles": profiles}


def config_text(config: Object) -> str:
    return _text(
        "Yours to edit; then apply again. `lowtide init` rewrites `namespace` and `registry`, and keeps the rest.",
        config,
    )


def render(site: Site, options: Options, config: str, shipped: dict[str, str], command: str) -> dict[str, str]:
    """Each file's text by its path. `command` is how `init` was called."""
    added = site.additions
    job = _job(site, [*site.parts, *added.parts])
    timing: Object = {"suspend": not options.schedule, "schedule": options.schedule, "timeZone": options.time_zone}
    cron_job = {"spec": {key: value for key, value in timing.items() if value is not None} | {"jobTemplate": job}}

    resources = [f"{_SHIPPED}/crds", f"{_SHIPPED}/base"]
    install = _kustomization(options, resources, names.CONFIG_MAP, [*added.profile_files], ["job", "webhook"])
    install["patches"] = [{"path": "cleaner.yaml"}, *_role_patches(shipped, "base", "lowtide-registry", options)]
    install["patches"] += _rule_patches(site, names.CRON_JOB, names.WEBHOOK_SERVICE)
    if site.every_pod:
        webhook = _patch("apps/v1", "Deployment", "lowtide-webhook", {"spec": {"template": {"spec": site.every_pod}}})
        install["patches"].append({"patch": _dump(webhook)})
    install["replacements"] = [_ROLL_WEBHOOK]
    copies = {f"profiles/{name}": text for name, text in added.profile_files.items()}
    uninstall = _kustomization(options, [f"../{_SHIPPED}/uninstall"], UNINSTALL, [*copies], ["job"])
    uninstall["patches"] = [
        {"path": "job.yaml"},
        *_role_patches(shipped, "uninstall", f"{UNINSTALL}-registry", options),
        *_rule_patches(site, UNINSTALL),
    ]
    return {f"{_SHIPPED}/{path}": text for path, text in shipped.items()} | {
        "kustomization.yaml": _text(f"Written by: {command}", install),
        CONFIG: config,
        "cleaner.yaml": _text(
            "When the cleaner runs, and how it reaches the registry.",
            _patch("batch/v1", "CronJob", names.CRON_JOB, cron_job),
        ),
        "uninstall/kustomization.yaml": _text("Apply this after `kubectl delete -k` of the folder above.", uninstall),
        f"uninstall/{CONFIG}": _text("A copy, as kustomize reads no file above its folder.", yaml.safe_load(config)),
        "uninstall/job.yaml": _text(
            "As the cleaner's Pod.", _patch("batch/v1", "Job", UNINSTALL, _job(site, site.parts))
        ),
        **{f"uninstall/{path}": text for path, text in copies.items()},
    }


def _job(site: Site, parts: list[Part]) -> Object:
    container = _joined([{"name": "cleaner"}, *(part.container for part in parts)])
    pod = _joined([site.every_pod, *(part.pod for part in parts), {"containers": [container]}])
    return {"spec": {"template": {"spec": pod}}}


def _rule_patches(site: Site, *roles: str) -> list[Object]:
    return [
        {
            "target": {"kind": "ClusterRole", "name": role},
            "patch": _dump([{"op": "add", "path": "/rules/-", "value": rule} for rule in rules]),
        }
        for role in roles
        if (rules := site.additions.rules.get(role))
    ]


def _kustomization(
    options: Options, resources: list[str], config_map: str, files: list[str], images: list[str]
) -> Object:
    # With no hash in the name, no old ConfigMap outlives `kubectl delete -k`.
    generator = {"name": config_map, "behavior": "replace", "files": [CONFIG, *files]}
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "namespace": options.namespace,
        "resources": resources,
        "configMapGenerator": [generator | {"options": {"disableNameSuffixHash": True}}],
    }
    renamed = [{"name": f"lowtide-{name}", "newName": f"{options.image_prefix}/lowtide-{name}"} for name in images]
    return kustomization | ({"images": renamed} if options.image_prefix else {})


def _role_patches(shipped: dict[str, str], folder: str, role: str, options: Options) -> list[Object]:
    """Points each of the Role's rules on Deployments at the registry's."""
    objects = [obj for path, text in shipped.items() if path.startswith(folder) for obj in yaml.safe_load_all(text)]
    patches = []
    for obj in objects:
        if isinstance(obj, dict) and obj.get("kind") == "Role" and obj["metadata"]["name"] == role:
            steps = [
                {"op": "replace", "path": f"/rules/{place}/resourceNames", "value": [options.deployment]}
                for place, rule in enumerate(obj["rules"])
                if rule["resources"][0].startswith("deployments")
            ]
            patches.append({"target": {"kind": "Role", "name": role}, "patch": _dump(steps)})
    return patches


def _patch(api_version: str, kind: str, name: str, fields: Object) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def _joined(pieces: list[Object]) -> Object:
    whole: Object = {}
    for piece in pieces:
        for key, value in piece.items():
            whole[key] = whole.get(key, []) + value if isinstance(value, list) else value
    return whole


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Go reads more as a number or a boolean than Python does, such as 1e3 and y.
        doubtful = text[:1].isdigit() or text.lower() in ("y", "n")
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else '"' if doubtful else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _dump(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=120)


def _text(comment: str, document: object) -> str:
    return "".join(f"# {line}\n" for line in comment.splitlines()) + _dump(document)
