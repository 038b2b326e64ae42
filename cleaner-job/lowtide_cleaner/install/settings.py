"""Finding the config of a registry in the cluster, and its version."""

from lowtide.errors import ConfigError
from lowtide.image_names import ImageRef
from lowtide_cleaner.install.container import Container
from lowtide_cleaner.registry.settings import Settings, is_setting

_DEFAULT_FILES = {"2": "/etc/docker/registry/config.yml", "3": "/etc/distribution/config.yml"}
# What matters here of the file that both official images ship.
_IMAGE_DEFAULT = """
storage: {cache: {blobdescriptor: inmemory}, filesystem: {rootdirectory: /var/lib/registry}}
http: {addr: ":5000"}
"""


def read_settings(container: Container, given: bytes | None = None) -> Settings:
    """`given` stands in for a file that the API doesn't show."""
    text, origin = (given, "--registry-config") if given is not None else _file(container)
    return Settings.of(text, origin, container.variables(lambda name: bool(is_setting(name))))


def major_version(container: Container) -> str | None:
    """Of distribution, where an official image's tag tells."""
    image = ImageRef.parse(container.spec.get("image", ""))
    is_official = image.repository.rpartition("/")[2] in ("registry", "distribution")
    major = (image.tag or "").removeprefix("v").partition(".")[0]
    return major if is_official and major in _DEFAULT_FILES else None


def _file(container: Container) -> tuple[bytes | str, str]:
    paths = _paths(container)
    for path in paths:
        if key := container.source_of(path):
            return container.read(key), str(key)
    for path in paths:
        if found := container.mounted(path):
            raise ConfigError(
                f"Cannot read the registry's config {path}: no ConfigMap or Secret of the volume "
                f"{found.volume['name']!r} holds it. Give a copy of the file by --registry-config."
            )
    return _IMAGE_DEFAULT, "in the image, taken to be the official default; if not, give --registry-config"


def _paths(container: Container) -> list[str]:
    words = container.words
    named = words[words.index("serve") + 1 :][:1] if "serve" in words else []
    if named := named or [word for word in words if word.endswith((".yml", ".yaml"))][-1:]:
        return named
    # The image's own arguments come before this variable, and only a command drops those.
    if words and (variable := container.variables("REGISTRY_CONFIGURATION_PATH".__eq__)):
        return list(variable.values())
    version = major_version(container)
    return [_DEFAULT_FILES[version]] if version else list(_DEFAULT_FILES.values())
