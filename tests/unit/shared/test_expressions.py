import pytest

from lowtide.expressions import Expression

OBJECT = {"metadata": {"name": "a"}, "spec": {"size": 1, "sizes": [1, 2], "none": None}, "status": {"x": 1, "y": 2}}


@pytest.mark.parametrize(
    "source",
    [
        "object.spec.size == 1 && object.?spec.?sizes.orValue([]).size() == 2",
        "object.status.x == 1 && object.status.size() == 2",
        "object.status.size () == 2",
        "object.status.size // a method all the same\n() == 2",
        "object.status.exists(key, key == 'y')",
        "object.spec.size == 1 && object['status'].y == 2",
        "object\n  .status.y == 2 && object.metadata.name == 'a'",
        "object.status['y'] == 2 && 'x' in object.status",
        "[object].all(each, each.status.y == 2) && size(object) == 3",
        "has(object.spec.size) && !has(object.spec.missing)",
        "object.?spec.?none.?inner.orValue(true)",
    ],
)
def test_an_expression_sees_all_that_it_selects(source):
    assert Expression(source, bool)(OBJECT)
