"""Errors that reach the user as one message and an exit code."""

from enum import StrEnum

EXIT_DAMAGE = 4


class Reason(StrEnum):
    """Why something was refused. Each has an entry in docs/runbook.md."""

    CLUSTER_GONE = "ClusterGone"
    CLUSTER_UNREADABLE = "ClusterUnreadable"
    DRAIN_TIMEOUT = "DrainTimeout"
    IMAGE_CHANGED = "ImageChanged"
    IMAGE_IN_USE = "ImageInUse"
    IMAGE_KEPT = "ImageKept"
    IMAGE_NEEDED = "ImageNeeded"
    IMAGE_NOT_FOUND = "ImageNotFound"
    INVALID_POLICY = "InvalidPolicy"
    KIND_GONE = "KindGone"
    KIT_BUILDING = "KitBuilding"
    KITS_FORBIDDEN = "KitsForbidden"
    LEASE_HELD = "LeaseHeld"
    NEWER_FORMAT = "NewerFormat"
    NO_REPOSITORIES = "NoRepositories"
    NOT_CONFIRMED = "NotConfirmed"
    NOT_RESTORABLE = "NotRestorable"
    OTHER_CLUSTER = "OtherCluster"
    OTHER_COLLECTOR = "OtherCollector"
    OWNER_KIND_MISSING = "OwnerKindMissing"
    POLICY_CHANGED = "PolicyChanged"
    QUARANTINE_NEEDED = "QuarantineNeeded"
    RECORD_DAMAGED = "RecordDamaged"
    REGISTRY_CACHES = "RegistryCaches"
    REGISTRY_DENIED = "RegistryDenied"
    REGISTRY_NOT_READY = "RegistryNotReady"
    REGISTRY_UNREACHABLE = "RegistryUnreachable"
    REGISTRY_WRITABLE = "RegistryWritable"
    RUN_UNFINISHED = "RunUnfinished"
    STORAGE_FULL = "StorageFull"
    STORAGE_INCONSISTENT = "StorageInconsistent"
    STORAGE_LOCKED = "StorageLocked"
    STORAGE_NOT_WRITABLE = "StorageNotWritable"
    STORAGE_SPLIT = "StorageSplit"
    TOO_MANY_DELETIONS = "TooManyDeletions"
    UNKNOWN_KIND = "UnknownKind"
    WEBHOOK_RUNNING = "WebhookRunning"
    WRONG_REGISTRY = "WrongRegistry"


class LowtideError(Exception):
    """Something failed. The message names the cause and, where there is one, the fix."""

    exit_code = 1

    @staticmethod
    def of(error: OSError) -> "LowtideError":
        where = f"{error.filename}: " if error.filename else ""
        return LowtideError(f"{where}{error.strerror or error}. Check the storage and its permissions, and run again.")


class ConfigError(LowtideError):
    """The command line, the config file or a file that it names is wrong."""

    exit_code = 2


class Refused(LowtideError):
    """Going on would not be safe, so nothing was deleted."""

    exit_code = 3

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
