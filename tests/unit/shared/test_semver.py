import pytest

from lowtide.semver import parse_range, parse_version

VERSIONS = ["0.0.3", "0.2.3", "0.3.0", "1.0.0", "1.2.0-rc.2", "1.2.0-rc.10", "1.2.0", "v1.2.9", "1.3", "2.0.0_build"]


def test_versions_sort_by_precedence():
    assert sorted(VERSIONS[1::2] + VERSIONS[::2], key=parse_version) == VERSIONS


@pytest.mark.parametrize(
    ("wanted", "matched"),
    [
        ("*", "0.0.3 0.2.3 0.3.0 1.0.0 1.2.0 v1.2.9 1.3 2.0.0_build"),
        ("1.2", "1.2.0 v1.2.9"),
        ("1.X", "1.0.0 1.2.0 v1.2.9 1.3"),
        ("2.0.0+other", "2.0.0_build"),
        ("^1.2.1", "v1.2.9 1.3"),
        ("^0.2", "0.2.3"),
        ("^0.0.3", "0.0.3"),
        ("~1.2.0", "1.2.0 v1.2.9"),
        ("~> 1", "1.0.0 1.2.0 v1.2.9 1.3"),
        (">1.2", "1.3 2.0.0_build"),
        (">= 1.0, <= 1.2, != 1.2.9", "1.0.0 1.2.0"),
        ("0.3 - 1.0 || >=2", "0.3.0 1.0.0 2.0.0_build"),
        (">=1.2.0-rc.3 <1.2.1", "1.2.0-rc.10 1.2.0"),
    ],
)
def test_ranges(wanted, matched):
    assert [text for text in VERSIONS if parse_range(wanted)(parse_version(text))] == matched.split()


@pytest.mark.parametrize("text", ["", "main", "1.2.3.4", ">", "1 ||", "1 " * 200])
def test_what_is_no_range(text):
    assert parse_range(text) is None
