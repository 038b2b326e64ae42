"""What is stated in two places agrees."""

import hashlib
import json
from importlib.metadata import version

import yaml

from lowtide import names, shipped
from lowtide.config import Config, DatasetsConfig
from lowtide.policies import PolicySpec
from lowtide.resources import CLEANUP_KINDS, DATASET_KINDS
from lowtide_cleaner.operate.rights import OWN_CRDS

KINDS = (*CLEANUP_KINDS, *DATASET_KINDS)
FILES = shipped.files("base", "datasets", "uninstall", "chart")


def keys(model):
    return {field.alias for field in model.model_fields.values()}


def test_the_charts_schema_knows_every_setting():
    values = json.loads(FILES["chart/values.schema.json"])["properties"]
    assert values["policies"]["additionalProperties"]["properties"].keys() == keys(PolicySpec)
    assert (sections := values["config"]["properties"]).keys() == keys(Config)
    for name in "registry", "references", "gc", "notify":
        assert sections[name]["properties"].keys() == keys(Config.model_fields[name].annotation)
    assert sections["datasets"]["properties"].keys() == keys(DatasetsConfig)


def test_all_have_the_packages_version():
    chart = yaml.safe_load(FILES["chart/Chart.yaml"])
    images = [
        image
        for name in ("base", "datasets", "uninstall")
        for image in yaml.safe_load(FILES[f"{name}/kustomization.yaml"])["images"]
    ]
    assert {chart["version"], chart["appVersion"], *(image["newTag"] for image in images)} == {version("lowtide")}


def test_a_changed_crd_has_a_new_revision():
    """The webhook applies a CRD only over a lower revision. After a change, raise that, and note both here."""
    crds = {crd["metadata"]["name"]: crd for crd in (yaml.safe_load(shipped.crd(kind)) for kind in KINDS)}
    assert tuple(crds) == OWN_CRDS
    assert [
        (
            crd["metadata"]["annotations"][names.REVISION_ANNOTATION],
            hashlib.sha256(str(crd["spec"]).encode()).hexdigest()[:8],
        )
        for crd in crds.values()
    ] == [("1", "1206fbbd"), ("1", "1eb61de8"), ("1", "be286bb8"), ("1", "75325289")]
