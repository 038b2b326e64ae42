"""Where requests would go. None is sent."""

import pytest

from lowtide.config import S3Config
from lowtide_cleaner.storage.s3.bucket import _connect
from testbed.servers.processes import NO_AWS

AT = {"regionendpoint": "https://s3.invalid"}


@pytest.mark.parametrize(
    ("section", "url"),
    [
        ({}, "https://images.s3.eu-west-1.amazonaws.com/"),
        ({"forcepathstyle": True}, "https://s3.eu-west-1.amazonaws.com/images/"),
        ({"bucket": "with.dots"}, "https://s3.eu-west-1.amazonaws.com/with.dots/"),
        ({"usedualstack": True}, "https://images.s3.dualstack.eu-west-1.amazonaws.com/"),
        (AT, "https://s3.invalid/images/"),
        (AT | {"forcepathstyle": True}, "https://s3.invalid/images/"),
        (AT | {"forcepathstyle": False}, "https://images.s3.invalid/"),
    ],
)
def test_the_fast_path_goes_where_the_registry_goes(monkeypatch, section, url):
    for name, value in NO_AWS.items():
        monkeypatch.setenv(name, value)
    config = {"bucket": "images", "region": "eu-west-1", "accesskey": "dummy", "secretkey": "dummy"} | section
    assert _connect(S3Config(**config))[1]._url == url
