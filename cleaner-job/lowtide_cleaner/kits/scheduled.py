"""Pruning as the first step of a run."""

from lowtide_cleaner.cluster.cluster import Cluster


def prune_for_run(cluster: Cluster) -> None:
    for profile in cluster.profiles:
        if profile.kits and profile.kits.scheduled:
            raise NotImplementedError
