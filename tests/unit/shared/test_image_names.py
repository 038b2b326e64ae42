import pytest

from lowtide.errors import ConfigError
from lowtide.image_names import ImageRef, bare

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "host", "rest"),
    [
        ("app", "", ("app", None, "")),
        ("team/app:v1", "", ("team/app", "v1", "")),
        ("registry:5000/app", "registry:5000", ("app", None, "")),
        (f"localhost/app@{DIGEST}", "localhost", ("app", None, DIGEST)),
        (f"r.example/team/app:v1@{DIGEST}", "r.example", ("team/app", "v1", DIGEST)),
        ("my.app:v1", "", ("my.app", "v1", "")),
    ],
)
def test_a_name_is_split_as_clients_split_it(text, host, rest):
    ref = ImageRef.parse(text)
    assert (ref.is_valid(), ref.host, ref.without_host()) == (True, host, rest)


@pytest.mark.parametrize(
    "text", ["", "App", "app:", "app@", "app:v1@", "app@sha256:a", "a//b", "app:a:b", "r.example/"]
)
def test_a_broken_name_is_not_valid(text):
    assert not ImageRef.parse(text).is_valid()


@pytest.mark.parametrize(
    ("text", "pulled"), [("app", "app:latest"), ("app:v1", "app:v1"), (f"app:v1@{DIGEST}", f"app@{DIGEST}")]
)
def test_a_pull_goes_by_the_digest_or_else_the_tag(text, pulled):
    assert str(ImageRef.parse(text).as_pulled()) == pulled


def test_what_is_pasted_around_a_name_goes_and_an_endless_one_is_refused():
    assert bare(" oci://r.example/app/\n") == "r.example/app"
    with pytest.raises(ConfigError, match="1,024"):
        bare("a" * 1025)
