"""A Dataset's status, which is all that the controller remembers of it. The CRD describes each field."""

from enum import StrEnum

import msgspec

from lowtide.resources import Object


class Phase(StrEnum):
    PENDING = "Pending"
    PROVISIONING = "Provisioning"
    READY = "Ready"
    DEGRADED = "Degraded"
    FAILED = "Failed"
    EXPIRED = "Expired"
    TERMINATING = "Terminating"


class State(StrEnum):
    PENDING = "Pending"
    COPYING = "Copying"
    READY = "Ready"
    # The last good version is served.
    STALE = "Stale"
    FAILED = "Failed"


class Record(msgspec.Struct, rename="camel", omit_defaults=True, kw_only=True):
    pass


class Progress(Record, kw_only=True):
    """Of one piece of work that is done again and again."""

    # A fingerprint of what was last achieved.
    revision: str = ""
    verified_at: str = ""
    failures: int = 0
    retry_at: str = ""
    message: str = ""
    # The start of the UID of the last Job or Pod whose end is counted here.
    counted: str = ""

    def forget_failures(self) -> None:
        self.failures, self.retry_at, self.message = 0, "", ""


class Served(Record, kw_only=True):
    """The version of a source that is in the registry."""

    digest: str = ""
    bytes: int = 0
    attachments: int = 0
    # Whether a node can pull it, as it can't a file or a chart.
    runnable: bool = False
    # Of a file: its content, and its ETag or else its time.
    sha256: str = ""
    validator: str = ""


class SourceStatus(Progress, kw_only=True):
    name: str
    state: str = ""
    image: str = ""
    digest: str = ""
    size: str = ""
    served: Served | None = None
    # Those that its Jobs may have written.
    tags: list[str] = []
    copied_at: str = ""
    refreshed_at: str = ""
    damaged: bool = False


class NodeStatus(Progress, kw_only=True):
    name: str


class DragonflyStatus(Progress, kw_only=True):
    # Empty once it is to hold nothing.
    scope: str = ""
    # As `repository@digest`: what it may hold, and of that what is to go.
    images: list[str] = []
    retired: list[str] = []
    peers: int = 0
    purge: Progress | None = None
    purge_by: str = ""


class Status(Record, kw_only=True):
    observed_generation: int = 0
    phase: str = ""
    conditions: list[Object] = []
    lifecycle: dict[str, str] = {}
    expires_at: str = ""
    purged: bool = False
    refresh_request: str = ""
    # For `kubectl get`.
    sources_ready: str = ""
    nodes_ready: str = ""
    size: str = ""
    sources: list[SourceStatus] = []
    nodes: list[NodeStatus] = []
    dragonfly: DragonflyStatus | None = None

    @classmethod
    def of(cls, dataset: Object) -> "Status":
        return msgspec.convert(dataset.get("status") or {}, cls)

    def stored(self) -> Object:
        status: Object = msgspec.to_builtins(self)
        return status

    def condition(self, kind: str) -> Object:
        return next((entry for entry in self.conditions if entry.get("type") == kind), {})

    @property
    def served_bytes(self) -> int:
        return sum(entry.served.bytes for entry in self.sources if entry.served)

    @property
    def is_failing(self) -> bool:
        return self.condition("Degraded").get("status") == "True"

    @property
    def problem(self) -> str:
        """What is wrong, or else what it waits for."""
        return str(self.condition("Degraded" if self.is_failing else "Ready").get("message", ""))
