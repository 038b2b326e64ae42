import pytest

from lowtide.misspellings import suspicions
from lowtide.policies import Policy


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"keepTags": ["v.*"]}, "write 'v*'"),
        ({"repositories": ["registry.example.com/ci/*"]}, "as in 'ci/*'"),
        ({"ttl": "6m"}, "6m is in minutes"),
        ({"tags": ["*.*.*", "v?.*", "1.*"], "ttl": "90m"}, None),
    ],
    ids=str,
)
def test_what_is_warned_of_at_apply(fields, warning):
    found = suspicions(Policy.model_validate({"name": "a", "repositories": ["ci/*"]} | fields))
    assert [warning in text for text in found] == [True] * bool(warning)
