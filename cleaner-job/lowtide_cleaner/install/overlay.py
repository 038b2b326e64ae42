"""The kustomize overlay's files, from what `init` has learned."""

from collections.abc import Iterator
from copy import deepcopy

import yaml

from lowtide import names, shipped
from lowtide.names import UNINSTALL
from lowtide.resources import MUTATING, VALIDATING, Object
from lowtide.workload import KINDS
from lowtide_cleaner.install.roles import rules_of
from lowtide_cleaner.install.site import Options, Part, Site, joined
from lowtide_cleaner.install.yaml_text import commented, dump
from lowtide_cleaner.operate import rights

CONFIG, POLICIES = "config.yaml", "policies.yaml"
_CLUSTER_WIDE = ("ClusterRole", "ClusterRoleBinding", MUTATING.kind, VALIDATING.kind)
_NO_POLICIES = """\
# Yours to edit: ImageLifecyclePolicies, with `---` between them. They need no namespace. For example:
#
# apiVersion: lowtide.dev/v1alpha1
# kind: ImageLifecyclePolicy
# metadata: {name: builds}
# spec: {repositories: ["ci/**"], keepLast: 10}
"""
# The overlay's copy of the shipped manifests.
_SHIPPED = "lowtide"


def render(site: Site, options: Options, config: Object, command: str, with_crds: bool = False) -> dict[str, str]:
    """Each file's text by its path. `command` is how `init` was called."""
    added, instance = site.additions, config.get("instance")
    copied = shipped.files("base", "crds", "uninstall", "chart/crds", "chart/install", "chart/uninstall")
    job = _job(site, [*site.parts, *added.parts])
    timing: Object = {"suspend": not options.schedule, "schedule": options.schedule, "timeZone": options.time_zone}
    cron_job = {"spec": {key: value for key, value in timing.items() if value is not None} | {"jobTemplate": job}}

    if has_datasets := "datasets" in config:
        copied |= shipped.files("datasets", "chart/datasets")
    base = f"{_SHIPPED}/{'datasets' if has_datasets else 'base'}"
    resources = [*([f"{_SHIPPED}/crds"] if with_crds else []), base, POLICIES]
    deployments = [names.WEBHOOK_SERVICE, *([names.DATASETS] if has_datasets else [])]
    install = _kustomization(options, resources, names.CONFIG_MAP, [*added.profile_files], ["job", "webhook"])
    install["patches"] = [{"path": "cleaner.yaml"}, _registry_patch("lowtide-registry", options)]
    install["patches"] += _configuration_patches(copied, instance) if instance else []
    install["patches"] += _rule_patches(site, names.CRON_JOB, names.WEBHOOK_SERVICE)
    for name in deployments if site.every_pod else ():
        patch = _patch("apps/v1", "Deployment", name, {"spec": {"template": {"spec": site.every_pod}}})
        install["patches"].append({"patch": dump(patch)})
    if has_datasets:
        template = _job(site, site.client_parts, "transfer")["spec"]
        install["patches"].append({"patch": dump(_patch("v1", "PodTemplate", names.DATASETS, template))})
    install["replacements"] = [_rolling(deployments)]
    install["labels"] = [{"pairs": {names.PART_OF_LABEL: "lowtide"}}]
    copies = {f"profiles/{name}": text for name, text in added.profile_files.items()}
    uninstall = _kustomization(options, [f"../{_SHIPPED}/uninstall"], UNINSTALL, [*copies], ["job"])
    uninstall["patches"] = [
        {"path": "job.yaml"},
        {"patch": dump(_patch("batch/v1", "Job", names.RESUME_JOB, _job(site, [])))},
        _registry_patch(f"{UNINSTALL}-registry", options),
        *_rule_patches(site, UNINSTALL),
    ]
    if instance:
        install["transformers"] = uninstall["transformers"] = [_renaming(instance)]
    return {f"{_SHIPPED}/{path}": text for path, text in copied.items()} | {
        "kustomization.yaml": commented(f"Written by: {command}", install),
        CONFIG: commented(
            "Yours to edit; then apply again. `lowtide init` rewrites `namespace` and `registry`, and keeps the rest.",
            config,
        ),
        POLICIES: _NO_POLICIES,
        "cleaner.yaml": commented(
            "When the cleaner runs, and how it reaches the registry.",
            _patch("batch/v1", "CronJob", names.CRON_JOB, cron_job),
        ),
        "uninstall/kustomization.yaml": commented(
            "Apply this after `kubectl delete -k` of the folder above.", uninstall
        ),
        f"uninstall/{CONFIG}": commented("A copy, as kustomize reads no file above its folder.", config),
        "uninstall/job.yaml": commented(
            "As the cleaner's Pod.", _patch("batch/v1", "Job", UNINSTALL, _job(site, site.parts))
        ),
        **{f"uninstall/{path}": text for path, text in copies.items()},
    }


def _rolling(deployments: list[str]) -> Object:
    """They read the config only when they start. Unlike a checksum, a copy in a Pod template follows later edits."""
    target = {"fieldPaths": [f"spec.template.metadata.annotations.[{names.GROUP}/config]"], "options": {"create": True}}
    return {
        "source": {"kind": "ConfigMap", "name": names.CONFIG_MAP, "fieldPath": f"data.[{CONFIG}]"},
        "targets": [{"select": {"kind": "Deployment", "name": name}, **deepcopy(target)} for name in deployments],
    }


def _job(site: Site, parts: list[Part], name: str = "cleaner") -> Object:
    container = joined([{"name": name}, *(part.container for part in parts)])
    pod = joined([site.every_pod, *(part.pod for part in parts), {"containers": [container]}])
    return {"spec": {"template": {"spec": pod}}}


def _rule_patches(site: Site, *roles: str) -> list[Object]:
    return [
        {
            "target": {"kind": "ClusterRole", "name": role},
            "patch": dump([{"op": "add", "path": "/rules/-", "value": rule} for rule in rules]),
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


def _registry_patch(role: str, options: Options) -> Object:
    rules = rules_of(rights.on_registry(KINDS[options.kind], options.namespace, options.name))
    step = {"op": "replace", "path": "/rules", "value": rules}
    return {"target": {"kind": "Role", "name": role}, "patch": dump([step])}


def _renaming(instance: str) -> str:
    """kustomize changes the bindings' references along with the names."""
    fields = [{"kind": kind, "path": "metadata/name"} for kind in _CLUSTER_WIDE]
    return dump(
        _patch("builtin", "PrefixSuffixTransformer", "instance", {"suffix": f"-{instance}", "fieldSpecs": fields})
    )


def _configuration_patches(copied: dict[str, str], instance: str) -> Iterator[Object]:
    """Points the webhook's right to register itself at the renamed configurations."""
    objects = yaml.safe_load_all(copied["chart/install/webhook-rbac.yaml"])
    for place, rule in enumerate(next(obj for obj in objects if obj["kind"] == "ClusterRole")["rules"]):
        if MUTATING.plural in rule["resources"]:
            name = f"{names.WEBHOOK_CONFIGURATION}-{instance}"
            step = {"op": "replace", "path": f"/rules/{place}/resourceNames", "value": [name]}
            yield {"target": {"kind": "ClusterRole", "name": names.WEBHOOK_SERVICE}, "patch": dump([step])}


def _patch(api_version: str, kind: str, name: str, fields: Object) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}
