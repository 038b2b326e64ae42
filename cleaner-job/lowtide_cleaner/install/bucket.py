"""How the cleaner's Pod reaches a registry's S3 bucket."""

from lowtide import documents
from lowtide.config import S3Config
from lowtide.errors import ConfigError
from lowtide.resources import Object
from lowtide_cleaner.install.access import mounting
from lowtide_cleaner.install.container import Container, Key
from lowtide_cleaner.install.settings import major_version
from lowtide_cleaner.install.site import Part
from lowtide_cleaner.registry.settings import Settings

# The registry's key, and the variable that the AWS chain reads.
_CREDENTIALS = {
    "accesskey": "AWS_ACCESS_KEY_ID",
    "secretkey": "AWS_SECRET_ACCESS_KEY",
    "sessiontoken": "AWS_SESSION_TOKEN",
}
_CA_FOLDER = "/etc/lowtide-s3-ca"


def bucket_parts(container: Container, settings: Settings, secret: str | None) -> list[Part]:
    """`secret` names a Secret with the AWS variables, in place of the registry's own source."""
    given = settings.driver()[1]
    section = {key: value for key, value in given.items() if key not in _CREDENTIALS}
    if "regionendpoint" in section and (version := major_version(container)):
        # Version 2 reads no such key, and always uses path style there.
        section["forcepathstyle"] = version == "2" or section.get("forcepathstyle", False)
    if "region" not in section and (region := container.variables("AWS_REGION".__eq__)):
        section["region"] = region["AWS_REGION"]
    config = documents.validate(S3Config, section, f"The registry's storage.s3 ({settings.origin})")
    place = f"s3://{config.bucket}/{config.rootdirectory.strip('/')}".rstrip("/")
    keys = _keys_in(container, secret) if secret else _keys_of_registry(container, given)
    env = [
        {"name": variable, "valueFrom": {"secretKeyRef": {"name": key.name, "key": key.key}}}
        for variable, key in keys.items()
    ]
    source = ", ".join(sorted({f"Secret {key.name}" for key in keys.values()}))
    return [
        Part(("Storage", f"{place} at {config.regionendpoint or 'Amazon'}"), {"storage": {"s3": section}}),
        Part(
            ("S3 access", source or "the AWS chain: give the service account lowtide-cleaner the registry's role"),
            container={"env": env} if env else {},
        ),
        *_ca(container),
    ]


def _keys_in(container: Container, secret: str) -> dict[str, Key]:
    keys = {variable: Key("Secret", secret, variable) for variable in list(_CREDENTIALS.values())[:2]}
    for key in keys.values():
        container.read(key)
    return keys


def _keys_of_registry(container: Container, section: Object) -> dict[str, Key]:
    keys = {}
    for setting, variable in _CREDENTIALS.items():
        name = f"REGISTRY_STORAGE_S3_{setting.upper()}" if section.get(setting) else variable
        if key := container.secret_behind(name):
            keys[variable] = key
        elif section.get(setting) or container.variables(variable.__eq__):
            raise ConfigError(
                f"The registry's S3 {setting} is not a Secret's key of its own, and the install holds no secret. "
                "Make a Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and give it by --s3-secret."
            )
    return keys


def _ca(container: Container) -> list[Part]:
    files = container.variables(("AWS_CA_BUNDLE", "SSL_CERT_FILE").__contains__)
    key = container.source_of(files[min(files)]) if files else None
    if not key:
        return []
    part = mounting(("S3 CA", str(key)), "s3-ca", _CA_FOLDER, [(key, "ca.crt")])
    part.container["env"] = [{"name": "AWS_CA_BUNDLE", "value": f"{_CA_FOLDER}/ca.crt"}]
    return [part]
