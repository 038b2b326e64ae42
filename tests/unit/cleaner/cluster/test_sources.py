"""The kinds that runs read, and the shipped rights to them."""

import pytest
import yaml

from lowtide import documents
from lowtide.config import Config
from lowtide.profiles import Profile, builtin_names, load_profiles
from lowtide_cleaner.cluster.usage.sources import sources_of
from testbed import PROJECT


@pytest.mark.parametrize("path", ["chart/install/cleaner-rbac.yaml", "examples/other-cluster.yaml"])
def test_the_shipped_role_reads_every_built_in_kind(path):
    objects = yaml.safe_load_all((PROJECT / "manifests" / path).read_text())
    [rules] = [obj["rules"] for obj in objects if obj["kind"] == "ClusterRole"]
    readable = {
        (group, plural)
        for rule in rules
        if {"list", "watch"} <= set(rule["verbs"])
        for group in rule["apiGroups"]
        for plural in rule["resources"]
    }
    assert readable >= {(source.resource.group, source.resource.plural) for source in sources_of(Config(), [])}
    assert readable.isdisjoint({("", "secrets"), ("", "*"), ("*", "*")})


def test_no_config_drops_a_built_in_kind_or_has_it_listed_twice():
    known = {str(kind.resource) for profile in load_profiles(builtin_names()) for kind in profile.kinds}
    newer = {"apiVersion": "kubevirt.io/v2", "kind": "VirtualMachine", "plural": "virtualmachines"}
    namesake = documents.validate(Profile, {"name": "kubevirt", "kinds": [newer]}, "mine.yaml")
    config = documents.validate(Config, {"profiles": ["mine.yaml"], "references": {"extraKinds": [newer]}}, "config")
    read = [str(source.resource) for source in sources_of(config, [namesake])]
    assert known <= set(read) and len(read) == len(set(read))
