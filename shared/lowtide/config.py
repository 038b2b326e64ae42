"""The one config file of the CLI, the Job and the webhook."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lowtide import defaults, documents, names
from lowtide.documents import Duration, Model, ObjectName
from lowtide.image_names import HOST_PATTERN, ImageRef
from lowtide.kinds import KindName
from lowtide.policies import Policy, named_once
from lowtide.units import parse_duration
from lowtide.urls import registry_url


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "") / path.expanduser()


FilePath = Annotated[Path, AfterValidator(_beside_config)]
_Url = Annotated[str, AfterValidator(registry_url)]
_DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


class FilesystemConfig(Model):
    rootdirectory: FilePath = Path("/var/lib/registry")
    maxthreads: Any = None


class S3Config(Model):
    """Its keys are spelt as in the registry's config. Without credentials, those of the usual AWS chain are used."""

    # Distribution takes a number where text is meant, and a bucket's name may be one.
    model_config = ConfigDict(alias_generator=None, coerce_numbers_to_str=True)

    bucket: str = Field(pattern="^[A-Za-z0-9][A-Za-z0-9._-]*$")
    rootdirectory: str = ""
    region: str | None = None
    regionendpoint: str = ""
    forcepathstyle: bool | None = None
    secure: bool = True
    skipverify: bool = False
    usedualstack: bool | None = None
    usefipsendpoint: bool | None = None
    accesskey: SecretStr | None = None
    secretkey: SecretStr | None = None
    sessiontoken: SecretStr | None = None
    encrypt: bool = False
    keyid: str = ""
    storageclass: str = "STANDARD"
    objectacl: str = "private"
    accelerate: Any = None
    chunksize: Any = None
    loglevel: Any = None
    multipartcopychunksize: Any = None
    multipartcopymaxconcurrency: Any = None
    multipartcopythresholdsize: Any = None
    redirectendpoint: Any = None
    useragent: Any = None
    v4auth: Any = None

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: inner for key, inner in value.items() if key not in cls.model_fields or inner not in (None, "")}

    @field_validator("regionendpoint")
    @classmethod
    def _no_credentials(cls, endpoint: str) -> str:
        if "@" in endpoint:
            raise ValueError("must not hold credentials: use accesskey and secretkey, or the AWS variables")
        return endpoint


class StorageConfig(Model):
    """distribution's `storage` section. The keys that don't say where the data is are accepted, for pasting."""

    filesystem: FilesystemConfig | None = None
    s3: S3Config | None = Field(None, validation_alias=AliasChoices("s3", "s3aws"))
    cache: Any = None
    delete: Any = None
    maintenance: Any = None
    redirect: Any = None
    tag: Any = None

    @model_validator(mode="after")
    def _one_driver(self) -> "StorageConfig":
        if bool(self.filesystem) == bool(self.s3):
            raise ValueError("must have either `filesystem` or `s3`")
        return self


def _address(text: str) -> str:
    if not re.fullmatch(r"([-\w.]+|\[[0-9a-fA-F:.]+\]):[0-9]{1,5}", text, re.ASCII):
        raise ValueError("must be HOST:PORT, such as redis:6379")
    return text


class RedisConfig(Model):
    """Where the registry caches blob descriptors. As for the registry, several addresses are a Redis Cluster."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    addrs: tuple[Annotated[str, AfterValidator(_address)], ...] = Field(min_length=1)
    # With it, the addresses are sentinels.
    master_name: str | None = None
    db: int = Field(0, ge=0)
    username: str | None = None
    password_file: FilePath | None = None
    tls: bool = False
    ca_file: FilePath | None = None


class RegistryConfig(Model):
    url: _Url | None = None
    ca_file: FilePath | None = None
    username: str | None = None
    username_file: FilePath | None = None
    password_file: FilePath | None = None
    docker_config_file: FilePath | None = None
    storage: StorageConfig | None = None
    redis: RedisConfig | None = None
    workload: str | None = Field(None, pattern=f"^({_DNS_LABEL}/)?(deployment|statefulset)/[a-z0-9][-a-z0-9.]*$")


def _undo_window(value: object) -> float | str:
    try:
        return defaults.AUTO if value == defaults.AUTO else parse_duration(value)
    except ValueError as error:
        raise ValueError(f"{error}, or write auto") from None


class GcConfig(Model):
    mode: Literal["Online", "ReadOnly"] = "Online"
    min_age: Duration = defaults.MIN_AGE
    drain_timeout: Duration = 1800
    settle: Duration = defaults.SETTLE
    timeout: Duration = defaults.TIMEOUT
    undo_window: Annotated[float | Literal["auto"], BeforeValidator(_undo_window)] = defaults.AUTO
    keep_after_use: Duration = 7 * 86400.0
    max_delete_percent: float = Field(50.0, ge=0, le=100, strict=True)
    lease_duration: Duration = 60
    restart_timeout: Duration = 120

    @field_validator("lease_duration", "restart_timeout", "timeout")
    @classmethod
    def _long_enough(cls, seconds: float) -> float:
        if seconds < 1:
            raise ValueError("must be at least 1s")
        return seconds


class OtherCluster(Model):
    """Another cluster that pulls from the registry."""

    name: str = Field(min_length=1)
    kubeconfig: FilePath | None = None
    context: str | None = None


def _ignorable(name: str) -> str:
    if not re.fullmatch(r"([-a-z0-9]+|\*(?=\.))(\.[-a-z0-9]+)*", name):
        raise ValueError(f"{name[:40]!r} is not PLURAL.GROUP or *.GROUP; see `kubectl api-resources -o name`")
    if name == "pods":
        raise ValueError("Pods are always read; take them out")
    return name


class ReferencesConfig(Model):
    extra_kinds: tuple[KindName, ...] = ()
    ignore_kinds: tuple[Annotated[str, AfterValidator(_ignorable)], ...] = ()
    clusters: tuple[OtherCluster, ...] = ()

    @field_validator("clusters")
    @classmethod
    def _named_once(cls, clusters: tuple[OtherCluster, ...]) -> tuple[OtherCluster, ...]:
        if len({other.name for other in clusters}) < len(clusters):
            raise ValueError("two clusters have the same name; rename one")
        return clusters


class NotifyConfig(Model):
    # The URL of a chat's incoming webhook is its secret, so it has a file of its own.
    url_file: FilePath | None = None


def _host(text: str) -> str:
    if not re.fullmatch(HOST_PATTERN, text) or not ImageRef(f"{text}/a").host:
        raise ValueError("must be HOST or HOST:PORT as in a Pod's image, such as registry.example.com")
    return text


class DragonflyConfig(Model):
    url: _Url
    # With the key `token`, and perhaps `ca.crt`.
    token_secret: ObjectName
    registry_url: _Url | None = None
    # These make a task's ID, so they must be as the peers have them.
    id_by_digest: bool = True
    tag: str = ""
    application: str = ""
    piece_length: int | None = Field(None, ge=4 << 20, le=64 << 20)
    purge_timeout: Duration = 900


class DatasetsConfig(Model):
    pull_host: Annotated[str, AfterValidator(_host)] | None = None
    pull_secret: ObjectName | None = None
    max_jobs: int = Field(4, ge=1)
    max_pulls: int = Field(10, ge=1)
    timeout: Annotated[Duration, Field(ge=1)] = 7200
    retry_after: Annotated[Duration, Field(ge=1)] = 10
    dragonfly: DragonflyConfig | None = None


class Config(Model):
    namespace: str | None = Field(None, pattern=f"^{_DNS_LABEL}$")
    # It ends the names of the install's cluster-wide objects.
    instance: str | None = Field(None, pattern=f"^{_DNS_LABEL}$")
    registry: RegistryConfig = RegistryConfig()
    profiles: tuple[str, ...] = ()
    references: ReferencesConfig = ReferencesConfig()
    policies: Annotated[tuple[Policy, ...], AfterValidator(named_once)] = ()
    gc: GcConfig = GcConfig()
    notify: NotifyConfig = NotifyConfig()
    datasets: DatasetsConfig | None = None

    @model_validator(mode="before")
    @classmethod
    def _datasets_bring_their_profile(cls, value: Any) -> Any:
        """A bare `datasets:` turns them on too."""
        if not isinstance(value, dict) or "datasets" not in value:
            return value
        profiles = value.get("profiles", [])
        if isinstance(profiles, list | tuple) and names.DATASETS_PROFILE not in profiles:
            profiles = [*profiles, names.DATASETS_PROFILE]
        return value | {"datasets": value["datasets"] or {}, "profiles": profiles}

    def cluster_wide(self, name: str) -> str:
        """What this install calls a ClusterRole, a binding or a webhook configuration of the shipped manifests."""
        return f"{name}-{self.instance}" if self.instance else name

    def with_gc(self, **values: object) -> "Config":
        return self.model_copy(update={"gc": self.gc.model_copy(update=values)})

    @field_validator("profiles")
    @classmethod
    def _profile_files_beside_config(cls, entries: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        return tuple(str(_beside_config(Path(e), info)) if e.endswith((".yaml", ".yml")) else e for e in entries)


def load_config(path: Path | None) -> Config:
    return documents.load(Config, path) if path else Config()
