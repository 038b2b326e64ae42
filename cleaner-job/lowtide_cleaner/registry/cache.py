"""The registry's descriptor cache in Redis. An entry that outlived its blob would let a push skip that blob."""

import ssl
from collections.abc import Iterable
from functools import cached_property
from importlib.util import find_spec
from itertools import islice
from typing import Any

from lowtide.config import RedisConfig
from lowtide.errors import ConfigError, Reason, Refused
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, Item

_BATCH = 1000
_SECONDS = 15


class DescriptorCache:
    def __init__(self, config: RedisConfig, password: str | None) -> None:
        if not find_spec("redis"):
            raise ConfigError("A Redis cache needs its client. Install Lowtide with its extra: pip install '.[redis]'.")
        self._config, self._password = config, password

    def __str__(self) -> str:
        return f"Redis at {', '.join(self._config.addrs)}"

    def forget(self, items: Iterable[Item]) -> int:
        """Returns how many entries there were."""
        import redis  # noqa: PLC0415 (it is optional)

        commands, count = (command for item in items for command in _removals(item)), 0
        try:
            while batch := list(islice(commands, _BATCH)):
                pipeline = self._client.pipeline(transaction=False)
                for command in batch:
                    pipeline.execute_command(*command)
                count += sum(pipeline.execute())
        except (redis.RedisError, redis.exceptions.RedisClusterException, OSError) as error:
            cause = str(error).rstrip(".")
            raise Refused(
                Reason.REGISTRY_CACHES,
                f"Cannot take entries out of the registry's cache in {self}: "
                f"{cause.replace(self._password, '…') if self._password else cause}. Check registry.redis.",
            ) from None
        return count

    @cached_property
    def _client(self) -> Any:
        import redis  # noqa: PLC0415

        config = self._config
        nodes = [(host.strip("[]"), int(port)) for host, _, port in (each.rpartition(":") for each in config.addrs)]
        line: dict[str, Any] = {"socket_timeout": _SECONDS, "socket_connect_timeout": 5, "protocol": 2}
        if config.tls:
            line |= {"ssl": True, "ssl_ca_certs": config.ca_file and str(config.ca_file)}
            line["ssl_exclude_verify_flags"] = [ssl.VERIFY_X509_STRICT]
        login: dict[str, Any] = {"username": config.username, "password": self._password}
        if config.master_name:
            sentinels: Any = redis.Sentinel(nodes, sentinel_kwargs=line, **line)
            return sentinels.master_for(config.master_name, db=config.db, **login)
        if len(nodes) > 1:
            members = [redis.cluster.ClusterNode(*node) for node in nodes]  # type: ignore[no-untyped-call]
            return redis.RedisCluster(startup_nodes=members, **line, **login)
        return redis.Redis(host=nodes[0][0], port=nodes[0][1], db=config.db, **line, **login)


def _removals(item: Item) -> list[tuple[str, ...]]:
    """A repository's entries must go too, or a push of the blob to another repository would bring them to life."""
    digests = {item.name, item.target} - {""}
    if item.kind == BLOB:
        return [("DEL", f"blobs::{item.name}")]
    if item.kind not in (LAYER, MANIFEST):
        return []
    members = f"repository::{item.repository}::blobs"
    commands: list[tuple[str, ...]] = [("SREM", members, digest) for digest in digests]
    commands += [("DEL", f"{members}::{digest}") for digest in digests]
    # A blob that was pushed by another digest than the one that it is stored by has an entry for that too.
    return [*commands, ("DEL", f"blobs::{item.name}")] if item.target else commands
