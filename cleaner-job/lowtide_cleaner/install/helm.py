"""The Helm chart's values, from what `init` has learned, and a copy of the chart."""

from lowtide import names, shipped
from lowtide.resources import Object
from lowtide_cleaner.install.site import Options, Part, Site, joined
from lowtide_cleaner.install.yaml_text import commented

VALUES, CHART = "values.yaml", "chart"
_YOURS = """\
Edit `config` but for its `registry`. Add `policies`, `cleaner`, `webhook`, `datasets`, `uninstall` or `image.tag`.
`lowtide init` keeps those, and rewrites the rest. chart/values.yaml explains each."""


def render(site: Site, options: Options, config: Object, command: str, earlier: Object) -> dict[str, str]:
    """Each file's text by its path. `earlier` are the values so far, and `command` is how `init` was called."""
    added = site.additions
    roles = {"cleaner": names.CRON_JOB, "webhook": names.WEBHOOK_SERVICE, "uninstall": names.UNINSTALL}
    ours = {
        "image": _stated((earlier.get("image") or {}) | {"prefix": options.image_prefix}),
        "imagePullSecrets": site.every_pod.get("imagePullSecrets"),
        "tolerations": site.every_pod.get("tolerations"),
        "schedule": options.schedule,
        "timeZone": options.time_zone,
        "config": config,
        "profileFiles": added.profile_files,
        "access": _fields(site.parts),
        "otherClusters": _fields(added.parts),
        "rules": _stated({key: added.rules.get(role) for key, role in roles.items()}),
    }
    if "datasets" in config:
        ours["datasets"] = _stated(
            (earlier.get("datasets") or {}) | {"enabled": True, "access": _fields(site.client_parts)}
        )
    values = _stated(ours) | {key: value for key, value in earlier.items() if key not in ours}
    return shipped.files(CHART) | {VALUES: commented(f"Written by: {command}\n{_YOURS}", values)}


def _fields(parts: list[Part]) -> Object:
    pod = joined(part.pod for part in parts)
    own = {"podSecurityContext": pod.pop("securityContext", None)}
    return _stated(own | pod | joined(part.container for part in parts))


def _stated(values: Object) -> Object:
    return {key: value for key, value in values.items() if value}
