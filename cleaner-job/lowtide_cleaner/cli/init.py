"""`lowtide init`."""

import re
import shlex
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import click

from lowtide import logs, names
from lowtide.config import Config
from lowtide.documents import MAX_DOCUMENT_BYTES, validate
from lowtide.errors import ConfigError
from lowtide.image_names import HOST_PATTERN
from lowtide.kube import Kube
from lowtide.profiles import builtin_names, load_profiles
from lowtide.resources import Object
from lowtide.schedule import check_zone, next_run
from lowtide.workload import KINDS
from lowtide_cleaner.cli.invocation import Invocation, pass_invocation
from lowtide_cleaner.cli.previews import url_option
from lowtide_cleaner.install import additions, helm, overlay
from lowtide_cleaner.install.config import config_for, instance_for, refuse_to_replace
from lowtide_cleaner.install.discovery import is_installed, read_cluster, read_installs
from lowtide_cleaner.install.folder import Folder
from lowtide_cleaner.install.site import Options, Site
from lowtide_cleaner.install.survey import survey

_NAME = "[a-z0-9][-a-z0-9.]*"
_SECRET_KEY = rf"{_NAME}(:[-.\w]+)?"
_Check = Callable[[click.Context, click.Parameter, str | None], str | None]


def _shaped(pattern: str, example: str) -> _Check:
    def check(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(pattern, value, re.ASCII):
            raise click.BadParameter(f"write it as {param.metavar}, such as {example}.")
        return value and value.rstrip("/")

    return check


def _each(check: _Check) -> Callable[[click.Context, click.Parameter, tuple[str, ...]], tuple[str | None, ...]]:
    return lambda ctx, param, values: tuple(check(ctx, param, value) for value in values)


def _workload(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    """The kind may be spelt as for kubectl."""
    if value is None:
        return None
    match = re.fullmatch(f"({_NAME})/([.A-Za-z]+)/({_NAME})", value)
    spelling = match[2].lower().removesuffix(".apps") if match else ""
    kind = {"deploy": "deployment", "sts": "statefulset"}.get(spelling, spelling.removesuffix("s"))
    if not match or kind not in KINDS:
        raise click.BadParameter("write it as NS/deployment/NAME or NS/statefulset/NAME.")
    return f"{match[1]}/{kind}/{match[3]}"


@click.command()
@click.option(
    "--workload", metavar="NS/KIND/NAME", callback=_workload, help="The registry's Deployment or StatefulSet."
)
@click.option(
    "--deployment",
    metavar="NS/NAME",
    callback=_shaped(f"{_NAME}/{_NAME}", "registry/docker-registry"),
    help="Short for --workload NS/deployment/NAME.",
)
@click.option("--helm", "for_helm", is_flag=True, help="Write the Helm chart and its values, in place of an overlay.")
@click.option("--schedule", metavar="CRON", help="When to clean, such as '0 4 * * *'. Without it, nothing runs.")
@click.option("--time-zone", metavar="TZ", help="The schedule's time zone, such as Europe/Berlin.")
@click.option("--profile", "profiles", metavar="NAME", multiple=True, help="A built-in profile [default: by CRDs].")
@click.option(
    "--extra-kind",
    "extra_kinds",
    metavar="PLURAL.GROUP",
    multiple=True,
    callback=_each(_shaped(_NAME, "secrets")),
    help="A kind to read though it is ignored by default, such as secrets for Helm's releases.",
)
@click.option(
    "--cluster",
    "clusters",
    metavar="NAME=SECRET[:KEY]",
    multiple=True,
    callback=_each(_shaped(rf"{_NAME}={_NAME}(:\w[-.\w]*)?", "edge=edge-kubeconfig")),
    help="Another cluster that uses the registry, and its kubeconfig [default key: kubeconfig].",
)
@click.option(
    "--image-prefix",
    metavar="REGISTRY/PATH",
    callback=_shaped(r"[a-zA-Z0-9][-a-zA-Z0-9.]*(:\d+)?(/[a-z0-9][-a-z0-9._]*)*/?", "registry.example.com/tools"),
    help="Where the images lowtide-job and lowtide-webhook are.",
)
@click.option(
    "--image-pull-secret",
    "image_pull_secrets",
    metavar="NAME",
    multiple=True,
    callback=_each(_shaped(_NAME, "pull")),
    help="A Secret to pull those images with, besides the registry's own.",
)
@click.option("--datasets", is_flag=True, help="Also install the Dataset controller. It then stays.")
@click.option(
    "--pull-host",
    metavar="HOST[:PORT]",
    callback=_shaped(HOST_PATTERN, "registry.example.com"),
    help="How nodes name the registry, for Datasets [default: its URL's host].",
)
@click.option("-o", "--output", "folder", required=True, metavar="DIR", type=Path, help="The folder to write.")
@click.option("--context", metavar="NAME", help="The kubeconfig context.")
@click.option("--container", metavar="NAME", help="The registry's container, if that is unclear.")
@click.option("--registry-config", type=click.File("rb"), metavar="FILE", help="A copy of the registry's config.")
@partial(url_option, name="registry_url", help="The registry's address [default: its Service].")
@click.option(
    "--ca-secret",
    metavar="NAME[:KEY]",
    callback=_shaped(_SECRET_KEY, "registry-tls:ca.crt"),
    help="The Secret with the registry's CA [default key: ca.crt].",
)
@click.option(
    "--s3-secret",
    metavar="NAME",
    callback=_shaped("[a-z0-9][-a-z0-9.]*", "lowtide-s3"),
    help="A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
)
@click.option(
    "--credentials-secret",
    metavar="NAME[:KEY]",
    callback=_shaped(_SECRET_KEY, "lowtide-credentials"),
    help="An image pull Secret, or one with a password that may pull [default key: password].",
)
@click.option(
    "--redis-secret",
    metavar="NAME[:KEY]",
    callback=_shaped(_SECRET_KEY, "redis:redis-password"),
    help="The Secret with the password of the registry's Redis [default key: password].",
)
@click.option("--username", metavar="NAME", help="Whose password that is [default: the Secret's key username].")
@click.option(
    "--user",
    metavar="UID[:GID]",
    callback=_shaped(r"\d{1,10}(:\d{1,10})?", "1000:1000"),
    help="Who owns the registry's files [default: as in its Pod template].",
)
@pass_invocation
def init(
    invocation: Invocation,
    /,
    workload: str | None,
    deployment: str | None,
    for_helm: bool,
    folder: Path,
    context: str | None,
    registry_config: BinaryIO | None,
    **flags: Any,
) -> None:
    """Write an overlay, or Helm values, to install Lowtide beside a registry.

    It changes nothing in the cluster, and prints the command that does.
    """
    if bool(workload) == bool(deployment):
        raise click.UsageError("Name the registry by either --workload NS/KIND/NAME or --deployment NS/NAME.")
    given = registry_config.read(MAX_DOCUMENT_BYTES + 1) if registry_config else None
    if given and len(given) > MAX_DOCUMENT_BYTES:
        raise ConfigError("--registry-config is larger than the limit of 1 MiB. Check that it is the right file.")
    namespace, kind, name = (workload or str(deployment).replace("/", "/deployment/")).split("/")
    options = Options(namespace, kind, name, registry_config=given, **flags)
    _check(options)
    target, settings_file = Folder(folder), helm.VALUES if for_helm else overlay.CONFIG
    settings = target.settings(settings_file)
    earlier = (settings.get("config") or {}) if for_helm else settings
    if for_helm and (settings.get("datasets") or {}).get("enabled"):
        options = replace(options, datasets=True)
    validate(Config, earlier, str(folder / settings_file))
    context = context or invocation.context

    kube = Kube.connect(namespace, context)
    cluster = read_cluster(kube, options)
    installs = read_installs(kube, cluster.cron_jobs)
    refuse_to_replace(installs, options)
    if (other := earlier.get("namespace", namespace)) != namespace and is_installed(kube, other):
        raise ConfigError(f"{folder} is the folder of the install in the namespace {other}. Give -o a new folder.")
    site = survey(cluster, options)
    instance = namespace if for_helm else instance_for(installs, options, earlier)
    config = additions.with_references(config_for(site, options, earlier, instance), options, kube, cluster.lookup)
    site = replace(site, additions=additions.needed_by(config, folder, kube))
    if for_helm:
        target.write(helm.render(site, options, config, _command_line(), settings))
    else:
        if with_crds := target.applies_crds() and installs.crds_may_be_pruned:
            site.notes.append(
                "The CRDs stay in this overlay for now, or Argo CD or Flux might prune them, and every policy with "
                "them. Sync it, and run `lowtide init` again as an admin. Until then, don't `kubectl delete -k` it."
            )
        target.write(overlay.render(site, options, config, _command_line(), with_crds))

    found = dict(part.summary for part in (*site.parts, *site.additions.parts))
    found |= {"Profiles": ", ".join(config["profiles"] or []) or "none", "Schedule": _timing(options)}
    notes = _notes(site, options, config["profiles"] or [])
    if "datasets" in config:
        found["Datasets"] = f"with the controller {names.DATASETS}"
        notes += _notes_on_datasets(config)
    steps = _steps(options, folder, context, for_helm, "datasets" in config)
    invocation.show(
        lambda: {"folder": str(folder), "config": config, "notes": notes, "nextSteps": steps},
        lambda: "\n\n".join(
            [
                "\n".join(f"{heading + ':':<11} {logs.printable(line)}" for heading, line in found.items()),
                *notes,
                f"Wrote {folder}. Next:\n" + "\n".join(f"  {step}" for step in steps),
            ]
        ),
    )


def _check(options: Options) -> None:

    check_zone(options.time_zone)
    if options.schedule is not None and next_run(options.schedule, options.time_zone, time.time()) is None:
        raise ConfigError(f"The schedule {options.schedule!r} never fires. Check its day and month.")
    if unknown := [name for name in options.profiles if name not in builtin_names()]:
        raise ConfigError(f"Unknown profile {unknown[0]!r}. Give a built-in one: {', '.join(builtin_names())}.")


def _timing(options: Options) -> str:
    if not options.schedule:
        return "none, so the CronJob is suspended; give --schedule to set one"
    return f"{options.schedule} ({options.time_zone or 'in the time zone of the control plane, most often UTC'})"


def _notes(site: Site, options: Options, profiles: list[str]) -> list[str]:

    notes = [*site.notes, *site.additions.notes]
    if missing := [name for name in site.profiles if name not in profiles]:
        notes.append(f"The cluster has kinds of {', '.join(missing)}, which `profiles` in the config leaves out.")
    if {profile.name for profile in load_profiles(builtin_names()) if not profile.repositories}.issuperset(profiles):
        notes.append(
            "No profile manages a repository, so every image stays until a policy selects it. "
            "Till then, runs remove only unused blobs, stale links and old uploads."
        )
    if not options.image_prefix:
        notes.append("Without --image-prefix, the nodes must already hold the images lowtide-job and lowtide-webhook.")
    return notes


def _notes_on_datasets(config: Object) -> list[str]:
    notes, registry = [], config["registry"]
    if not config["datasets"].get("pullHost"):
        host = urlsplit(registry["url"]).netloc
        notes.append(f"Nodes are to pull Datasets from {host}. If they know the registry otherwise, give --pull-host.")
    if registry.keys() & {"passwordFile", "dockerConfigFile"} and not config["datasets"].get("pullSecret"):
        notes.append(
            "Datasets are pushed with Lowtide's account, which must be allowed to. For nodes and Dragonfly to pull "
            "them, name an image pull Secret as datasets.pullSecret in the config."
        )
    return notes


def _steps(options: Options, folder: Path, context: str | None, for_helm: bool, has_datasets: bool) -> list[str]:
    where = ["--context", context] if context else []
    ours = ["lowtide", *where, "-n", options.namespace]
    release = ["upgrade", "--install", "lowtide", str(folder / helm.CHART), "-f", str(folder / helm.VALUES)]
    by_helm = ["helm", *(["--kube-context", context] if context else []), "-n", options.namespace, *release]
    steps = [
        by_helm if for_helm else ["kubectl", *where, "apply", "-k", str(folder)],
        *(
            ["kubectl", *where, "-n", options.namespace, "rollout", "status", f"deployment/{name}"]
            for name in (names.WEBHOOK_SERVICE, *([names.DATASETS] if has_datasets else []))
        ),
        [*ours, "doctor"],
        [*ours, "job", "--", "gc", "check"],
    ]
    return [shlex.join(step) for step in steps]


def _command_line() -> str:
    """For the folder's header, as an upgrade repeats it."""
    ctx = click.get_current_context()
    words = ["lowtide", "init"]
    for param in ctx.command.params:
        if (value := ctx.params.get(str(param.name))) and param.name not in ("folder", "context"):
            for each in value if isinstance(value, tuple) else [value]:
                words += [param.opts[0]] if each is True else [param.opts[0], str(getattr(each, "name", each))]
    return shlex.join([*words, "-o", "."])
