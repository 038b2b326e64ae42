"""The registry's own config, read as the registry reads it."""

from pathlib import Path

import pytest

from lowtide.errors import ConfigError
from lowtide_cleaner.registry.settings import Settings

EVERY_KEY = """
storage:
  s3:
    {accesskey: 123, secretkey: a, region: eu-west-1, regionendpoint: "", forcepathstyle: "T", accelerate: false,
     bucket: 2024-01-01, encrypt: "1", keyid: 7, secure: y, skipverify: "False", v4auth: true, chunksize: "5242880",
     multipartcopychunksize: 1, multipartcopymaxconcurrency: 1, multipartcopythresholdsize: 1, rootdirectory: 5,
     usedualstack: f, usefipsendpoint: "0", loglevel: off, objectacl: private, storageclass: standard_ia, useragent: x,
     redirectendpoint: x, credentialsendpoint: passed over, secure: true}
  redirect: {disable: true}
  tag: {concurrencylimit: 8}
"""


def storage(text, **variables):
    return Settings.of(text, "config.yml", variables).storage()


@pytest.mark.parametrize("driver", ["s3", "s3aws"])
def test_every_key_and_spelling_of_s3(driver):
    s3 = storage(EVERY_KEY.replace("s3:", f"{driver}:")).s3
    assert (s3.bucket, s3.rootdirectory, s3.accesskey.get_secret_value()) == ("2024-01-01", "5", "123")
    assert (s3.forcepathstyle, s3.encrypt, s3.skipverify, s3.usedualstack) == (True, True, False, False)


@pytest.mark.parametrize(
    ("text", "variables", "root"),
    [
        ("storage: filesystem", {}, "/var/lib/registry"),
        ("storage: {filesystem: }", {}, "/var/lib/registry"),
        ("storage: {filesystem: {rootDirectory: /passed/over}}", {}, "/var/lib/registry"),
        ("storage: {filesystem: {rootdirectory: data}}", {}, "data"),
        ("storage: {filesystem: {rootdirectory: /a}}", {"REGISTRY_STORAGE_FILESYSTEM_ROOTDIRECTORY": "/b"}, "/b"),
        ("storage: {filesystem: {rootdirectory: /a}}", {"REGISTRY_STORAGE_FILESYSTEM": "{rootdirectory: /b}"}, "/b"),
        ("storage: {s3: {bucket: a}}", {"REGISTRY_STORAGE": "filesystem", "REGISTRY_PORT": "{"}, "/var/lib/registry"),
    ],
)
def test_the_root_is_the_one_that_the_registry_serves(text, variables, root):
    assert storage(text, **variables).filesystem.rootdirectory == Path(root)


def test_a_second_driver_from_a_variable_is_refused_as_the_registry_does():
    with pytest.raises(ConfigError, match="name 2 storage drivers"):
        storage("storage: filesystem", REGISTRY_STORAGE_S3_BUCKET="images")


def test_version_3_numbers_the_entries_of_a_list():
    variables = {"REGISTRY_REDIS_ADDRS_1": "c:3", "REGISTRY_REDIS_ADDRS_2": "d:4", "REGISTRY_REDIS_MASTERNAME": "main"}
    settings = Settings.of("redis: {addrs: ['a:1', 'b:2']}", "config.yml", variables)
    assert settings.redis() == {"addrs": ["a:1", "c:3", "d:4"], "masterName": "main"}
