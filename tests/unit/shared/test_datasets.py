import pytest
import yaml

from lowtide import documents
from lowtide.config import Config, DragonflyConfig
from lowtide.datasets.sources import Source
from lowtide.datasets.spec import Selector, dataset_of, policy_of
from lowtide_cleaner.transfer.manager import id_by_url
from testbed import PROJECT

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("image", "url", "name", "tag"),
    [
        ("python:3.13", "https://registry-1.docker.io", "library/python:3.13", "3.13"),
        (" docker://docker.io/acme/web\n", "https://registry-1.docker.io", "acme/web:latest", "latest"),
        (f"localhost:5000/web:2@{DIGEST}", "https://localhost:5000", f"web@{DIGEST}", "2"),
        (f"oci://[::1]:5000/a/b@{DIGEST}", "https://[::1]:5000", f"a/b@{DIGEST}", "latest"),
    ],
)
def test_an_image_is_named_as_in_a_pod(image, url, name, tag):
    source = Source(name="a", image=image)
    assert (source.upstream[0], str(source.upstream[1]), source.tag) == (url, name, tag)


def test_a_checksum_may_be_written_as_tools_print_it():
    assert Source(name="a", url="https://a.invalid/b", sha256=f"{DIGEST.upper()}\n").sha256 == "a" * 64


@pytest.mark.parametrize(
    ("operator", "values", "matched"),
    [("In", ["x"], ["x"]), ("NotIn", ["x"], ["y", None]), ("Exists", [], ["x", "y"]), ("DoesNotExist", [], [None])],
)
def test_a_selector_works_as_in_kubernetes(operator, values, matched):
    selector = Selector(matchExpressions=[{"key": "k", "operator": operator, "values": values}])
    assert [value for value in ("x", "y", None) if selector.matches({"k": value} if value else {})] == matched


@pytest.mark.parametrize("text", ["datasets:", "datasets: {}", "{profiles: [datasets], datasets: {maxJobs: 1}}"])
def test_the_configs_section_brings_the_profile(text):
    config = documents.validate(Config, yaml.safe_load(text), "config")
    assert config.datasets and config.profiles == ("datasets",)


@pytest.mark.parametrize(
    ("settings", "task_id"),
    [
        ({"tag": "foo", "application": "bar"}, "06408fbf247ddaca478f8cb9565fe5591c28efd0994b8fea80a6a87d3203c5ca"),
        (
            {"piece_length": 1024},
            "9f7c9aafbc6f30f8f41a96ca77eeae80c5b60964b3034b0ee43ccf7b2f9e52b8",
        ),
    ],
)
def test_a_task_has_the_id_that_dragonflys_own_code_gives(settings, task_id):
    assert id_by_url("https://example.com", DragonflyConfig.model_construct(**settings)) == task_id


def test_every_setting_in_the_manual_is_taken():
    dragonfly = {"url": "http://a:1/", "tokenSecret": "a", "registryUrl": "https://b", "idByDigest": False, "tag": "a"}
    dragonfly |= {"application": "a", "pieceLength": 4 << 20, "purgeTimeout": "1m"}
    section = {"pullHost": "a.b:1", "pullSecret": "a", "maxJobs": 1, "maxPulls": 1, "timeout": "1h", "retryAfter": "1s"}
    config = documents.validate(Config, {"datasets": section | {"dragonfly": dragonfly}}, "config").datasets
    manual = (PROJECT / "docs/datasets.md").read_text()
    for model in config, config.dragonfly:
        assert model.model_fields_set == type(model).model_fields.keys()
        assert [key for key in model.model_dump(by_alias=True) if key not in manual] == []


def test_the_manuals_examples_are_valid():
    texts = [(PROJECT / name).read_text() for name in ("README.md", "docs/datasets.md")]
    blocks = [yaml.safe_load(block.partition("```")[0]) for text in texts for block in text.split("```yaml\n")[1:]]
    checks = {"Dataset": dataset_of, "DataLifecyclePolicy": policy_of}
    assert len([checks[block["kind"]](block) for block in blocks if block.get("kind") in checks]) == 3
