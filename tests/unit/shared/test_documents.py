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
