"""The install's config: what `init` has learned, on top of what is there."""

from lowtide.errors import ConfigError
from lowtide.resources import Object
from lowtide_cleaner.install.discovery import Installs
from lowtide_cleaner.install.site import Options, Site

PROFILE_FILES = (".yaml", ".yml")


def config_for(site: Site, options: Options, earlier: Object, instance: str | None) -> Object:
    """`earlier` is the config so far. Its settings stay, as losing one, such as `minAge`, could cost images."""
    registry = {key: value for part in site.parts for key, value in part.config.items()}
    files = [entry for entry in earlier.get("profiles", []) if entry.endswith(PROFILE_FILES)]
    profiles = [*site.profiles, *files] if options.profiles else earlier.get("profiles", site.profiles)
    ours: Object = {"namespace": options.namespace, **({"instance": instance} if instance else {})}
    # Once there, they stay, as their finalizers need the controller.
    if options.datasets or "datasets" in earlier:
        ours["datasets"] = (earlier.get("datasets") or {}) | ({"pullHost": h} if (h := options.pull_host) else {})
    elif options.pull_host:
        raise ConfigError("--pull-host is for Datasets. Give --datasets too.")
    return earlier | ours | {"registry": registry, "profiles": profiles}


def instance_for(installs: Installs, options: Options, earlier: Object) -> str | None:
    """A new install is named after its namespace. One that has the shipped names keeps them, unless another has too."""
    if earlier.get("namespace", options.namespace) != options.namespace:
        return options.namespace
    if instance := earlier.get("instance"):
        return str(instance)
    has_shipped_names = installs.owner_of_shipped_names == options.namespace
    return None if has_shipped_names or (earlier and not installs.owner_of_shipped_names) else options.namespace


def refuse_to_replace(installs: Installs, options: Options) -> None:
    if installs.workload not in (None, options.workload):
        raise ConfigError(
            f"The namespace {options.namespace} has an install for {installs.workload}, which this one would replace. "
            "A namespace holds one install, so give each registry a namespace of its own, or uninstall that one first."
        )
