"""The tasks `preheat` and `purge`. Each is confirmed by asking the peers what they hold.

A blob's task may have either of two IDs, depending on Dragonfly's release and settings, so both count.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lowtide.config import Config
from lowtide.datasets.tasks import DRAGONFLY_SECRET, PULL_SECRET, Preheat, Purge, Result
from lowtide.errors import ConfigError, LowtideError
from lowtide.image_names import ImageRef
from lowtide.units import first_few, format_count
from lowtide_cleaner.registry.client import open_writer
from lowtide_cleaner.registry.repository import Repository
from lowtide_cleaner.runtime.parallel import in_parallel
from lowtide_cleaner.transfer.images import Read
from lowtide_cleaner.transfer.manager import Host, Manager, id_by_digest, id_by_url
from lowtide_cleaner.transfer.secrets import Secret


class _Leaf(NamedTuple):
    """One platform of an image, or an artifact."""

    url: str
    # For each of its blobs, the IDs by URL and by digest.
    tasks: list[tuple[str, str]]


class Dragonfly:
    def __init__(self, config: Config, secrets: Path) -> None:
        if not config.datasets or not config.datasets.dragonfly:
            raise ConfigError("datasets.dragonfly is not set in Lowtide's config.")
        self._config, self._registry = config.datasets.dragonfly, open_writer(config.registry)
        self._url = self._config.registry_url or self._registry.url
        # It gets the account that nodes get, and never Lowtide's own, which may push.
        self._pull_secret = Secret(secrets / PULL_SECRET, config.datasets.pull_secret)
        token = Secret(secrets / DRAGONFLY_SECRET, self._config.token_secret)
        self._manager = Manager(self._config, token, config.datasets.timeout)

    def preheat(self, task: Preheat) -> Result:
        leaves = self._leaves(task.images, required=True)
        lacking = leaves
        if task.peers:
            held = self._holders(leaves, task.scope)
            lacking = [leaf for leaf in leaves if any(len(held[ids]) < task.peers for ids in leaf.tasks)]
            if not lacking:
                return Result(peers=task.peers)
        jobs = self._manager.run("preheat", (self._arguments(leaf, task.scope) for leaf in lacking))
        if failed := [job for job in jobs if job.hosts("failure_tasks")]:
            count = format_count(len({host.key for job in failed for host in job.hosts("failure_tasks")}), "peer")
            raise LowtideError(
                f"{count} failed to preheat. See the manager's job {first_few([str(j.id) for j in failed])}."
            )
        # With one seed peer, each blob may go to another.
        reached = {host.key for job in jobs for host in job.hosts("success_tasks")}
        peers = 1 if task.scope == "single_seed_peer" else max(len(reached), 1)
        if short := [ids for ids, hosts in self._holders(lacking, task.scope).items() if len(hosts) < peers]:
            raise LowtideError(
                f"The manager reported success, but too few peers hold {format_count(len(short), 'blob')}. Check its "
                "peers, and that datasets.dragonfly has the registry's URL as they do."
            )
        return Result(peers=peers, repaired=len(lacking) if task.peers else 0)

    def purge(self, task: Purge, keep: Sequence[str]) -> Result:
        doomed = sorted(_ids(self._leaves(task.images)) - _ids(self._leaves(keep)))
        self._manager.run("delete_task", ({"task_id": each} for each in doomed))
        if left := [each for each, hosts in self._manager.holders(doomed).items() if hosts]:
            raise LowtideError(f"Peers still hold {format_count(len(left), 'blob')} after the purge.")
        return Result()

    def _arguments(self, leaf: _Leaf, scope: str) -> dict[str, object]:
        config, login = self._config, self._pull_secret.login(self._url, any_host=True)
        optional = {"tag": config.tag, "application": config.application, "piece_length": config.piece_length}
        return {
            "type": "image",
            "url": leaf.url,
            "scope": scope,
            "enable_task_id_based_blob_digest": config.id_by_digest,
            **{key: value for key, value in optional.items() if value},
            **dict(zip(("username", "password"), login or (), strict=False)),
        }

    def _holders(self, leaves: list[_Leaf], scope: str) -> dict[tuple[str, str], set[tuple[str, str]]]:
        """For each blob. A peer that has only pulled it is no seed peer."""

        def counts(host: Host) -> bool:
            return host.is_finished and (scope == "all_peers" or host.host_type != "normal")

        found = self._manager.holders(sorted(_ids(leaves)))
        blobs = (ids for leaf in leaves for ids in leaf.tasks)
        return {ids: {host.key for each in ids for host in found[each] if counts(host)} for ids in blobs}

    def _leaves(self, images: Iterable[str], required: bool = False) -> list[_Leaf]:
        """Unless it is `required`, an image that is gone from the registry has none."""

        def of(name: str, digest: str) -> Iterator[_Leaf]:
            repository, base = Repository(self._registry, name), f"{self._url}/v2/{name}"
            if not (document := repository.manifest(digest)):
                if required:
                    raise LowtideError(f"{name}@{digest} is missing from the registry.")
                return
            read = Read.of(document, repository)
            if tasks := [(id_by_url(f"{base}/blobs/{blob}", self._config), id_by_digest(blob)) for blob in read.blobs]:
                yield _Leaf(f"{base}/manifests/{digest}", tasks)
            for entry in json.loads(document.data).get("manifests") or ():
                # BuildKit lists its attestations as platforms, which no node pulls.
                if entry["digest"] in read.manifest.children and (entry.get("platform") or {}).get("os") != "unknown":
                    yield from of(name, entry["digest"])

        refs = map(ImageRef.parse, images)
        return [leaf for found in in_parallel(lambda ref: list(of(ref.repository, ref.digest)), refs) for leaf in found]


def _ids(leaves: list[_Leaf]) -> set[str]:
    return {each for leaf in leaves for ids in leaf.tasks for each in ids}
