"""The cluster that a command works in."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lowtide.config import Config
from lowtide.errors import Reason, Refused
from lowtide.expressions import ExpressionError
from lowtide.kube import ApiError, Kube
from lowtide.profiles import Profile
from lowtide_cleaner.storage import Isolation


@contextmanager
def or_refuse(what: object) -> Iterator[None]:
    """Failing to read something never counts as its absence."""
    try:
        yield
    except (ApiError, ExpressionError) as error:
        raise Refused(Reason.CLUSTER_UNREADABLE, f"Cannot read {what}. {error}") from None


@dataclass(frozen=True)
class Cluster:
    kube: Kube
    config: Config
    profiles: list[Profile]

    @property
    def isolation(self) -> Isolation:
        """Even a pull can put an entry back into Redis, so a run must then look again as if pushes had raced it."""
        is_read_only = self.config.gc.mode == "ReadOnly" and not self.config.registry.redis
        return Isolation.READ_ONLY if is_read_only else Isolation.ONLINE

    def other_collector(self) -> Refused | None:
        for profile in self.profiles:
            for sign in profile.other_collectors:
                with or_refuse(f"whether {profile.name}'s own collector is at work"):
                    found = self.kube.find(sign.resource.path(sign.namespace, sign.name))
                if found:
                    return Refused(
                        Reason.OTHER_COLLECTOR,
                        f"{sign.resource.describe(found)} shows that {profile.name}'s own collector is at work. "
                        "Run when it is done, and schedule the two apart.",
                    )
        return None
