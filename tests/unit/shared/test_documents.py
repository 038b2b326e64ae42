import pytest

from lowtide.config import load_config
from lowtide.documents import MAX_DOCUMENT_BYTES
from lowtide.errors import ConfigError


def test_the_size_limit_is_exact(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("namespace: ours #".ljust(MAX_DOCUMENT_BYTES, "x"))
    assert load_config(file).namespace == "ours"
    file.write_text(file.read_text() + "x")
    with pytest.raises(ConfigError, match="limit of 1 MiB"):
        load_config(file)


@pytest.mark.parametrize("entry", ["[{0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}]}}"], ids=["lists", "merges"])
def test_an_alias_bomb_is_refused_and_a_plain_alias_is_not(tmp_path, entry):
    lines = ["a0: &a0 {b: c}", *(f"a{n + 1}: &a{n + 1} {entry.format(f'*a{n}')}" for n in range(40))]
    (file := tmp_path / "config.yaml").write_text("\n".join(lines))
    with pytest.raises(ConfigError, match="aliases expand it past the limit"):
        load_config(file)
    file.write_text("gc: {minAge: &both 2h, timeout: *both}")
    assert load_config(file).gc.timeout == 7200


@pytest.mark.parametrize(
    "slip",
    [
        *(
            f"secretkey: {mark}hunter2"
            for mark in ("*", "!", "!a!", "!!int ", "!!bool ", "!!map ", "@", "a,", "[", "'")
        ),
        *("secretkey:hunter2", "secretkey hunter2", "secretkey=hunter2", "secretkey: {hunter2}", "hunter2"),
        "secretkey:hunter2, secretkey:hunter2",
    ],
)
def test_no_slip_gets_a_key_quoted(tmp_path, slip):
    (file := tmp_path / "config.yaml").write_text(f"registry: {{storage: {{s3: {{bucket: a, {slip} }}}}}}")
    with pytest.raises(ConfigError) as raised:
        load_config(file)
    assert "hunter2" not in str(raised.value)
