"""What the registry's cache of blob descriptors means for the install: a way to its Redis, or a restart in each run."""

from lowtide.errors import ConfigError
from lowtide_cleaner.install.access import mounting
from lowtide_cleaner.install.container import Container, Key
from lowtide_cleaner.install.site import Options, Part
from lowtide_cleaner.registry.settings import Settings

_FOLDER = "/etc/lowtide-redis"


def cache_parts(container: Container, settings: Settings, options: Options, notes: list[str]) -> list[Part]:
    if not settings.cache:
        return []
    redis = settings.redis() if settings.cache == "redis" else {}
    # No other Pod can reach a Redis beside the registry, which starts anew with it.
    if not redis or redis["addrs"][0].startswith(("localhost:", "127.", "[::1]")):
        notes.append(
            "The registry caches blob descriptors, so each cleanup must restart it. This turns the cache off (if Helm "
            "or an operator owns the registry, set the variable there):\n"
            f"  kubectl -n {options.namespace} set env {options.workload} -c {container.spec['name']} "
            "REGISTRY_STORAGE_CACHE_BLOBDESCRIPTOR=none"
        )
        return []
    parts = []
    for setting, name, key in (
        ("passwordFile", "password", _password(container, settings, options)),
        ("caFile", "ca", _authority(container, redis.get("caFile"))),
    ):
        if key:
            parts.append(mounting((f"Redis {name}", str(key)), f"redis-{name}", f"{_FOLDER}/{name}", [(key, name)]))
            redis[setting] = f"{_FOLDER}/{name}/{name}"
    summary = f"Redis at {', '.join(redis['addrs'])}; runs clear what they remove, and need no restart"
    return [Part(("Cache", summary), {"redis": redis}), *parts]


def _password(container: Container, settings: Settings, options: Options) -> Key | None:
    if options.redis_secret:
        name, _, key = options.redis_secret.partition(":")
        container.read(given := Key("Secret", name, key or "password"))
        return given
    if not settings.get("redis", "password"):
        return None
    if found := container.secret_behind("REGISTRY_REDIS_PASSWORD"):
        return found
    raise ConfigError(
        "The password of the registry's Redis is not a Secret's key of its own, and the install holds no secret. "
        "Make a Secret with the key password, and give it by --redis-secret."
    )


def _authority(container: Container, path: str | None) -> Key | None:
    key = container.source_of(path) if path else None
    if path and not key:
        raise ConfigError("The CA of the registry's Redis is in no Secret or ConfigMap. Mount it from one.")
    return key
