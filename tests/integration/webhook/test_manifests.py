"""What the shipped manifests allow, as the API server sees it."""

import pytest

from testbed.builders.objects import build, pod
from testbed.servers.api import ApiError


def test_both_pod_templates_pass_pod_security_restricted(api):
    webhook = api.get("Deployment", "lowtide-webhook", "lowtide")["spec"]
    cleaner = api.get("CronJob", "lowtide-cleaner", "lowtide")["spec"]
    assert (cleaner["suspend"], cleaner["concurrencyPolicy"]) == (True, "Forbid")
    for template in (webhook["template"], cleaner["jobTemplate"]["spec"]["template"]):
        created = api.create(build("v1", "Pod", "a", "lowtide", spec=template["spec"]), dry_run=True)
        assert created["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    with pytest.raises(ApiError, match="restricted"):
        api.create(pod("lax", namespace="lowtide"), dry_run=True)


@pytest.mark.parametrize(
    ("account", "action", "answer"),
    [
        ("cleaner", "get secrets/dvcr-garbage-collection -n d8-virtualization", "yes"),
        ("cleaner", "get secrets/lowtide-webhook-tls -n lowtide", "no"),
        ("cleaner", "list secrets -A", "no"),
        ("cleaner", "delete pods -A", "no"),
        ("webhook", "get secrets/other -n lowtide", "no"),
        ("webhook", "create secrets -n lowtide", "no"),
        ("webhook", "update leases/lowtide-maintenance -n lowtide", "no"),
        ("webhook", "create mutatingwebhookconfigurations", "no"),
        ("webhook", "patch datasets -n lowtide", "no"),
        ("cleaner", "patch datasets -n lowtide", "no"),
        ("datasets", "create jobs -n lowtide", "no"),
    ],
)
def test_rights(cluster, account, action, answer):
    user = f"--as=system:serviceaccount:lowtide:lowtide-{account}"
    assert cluster.kubectl("auth", "can-i", *action.split(), user, check=False).stdout.strip() == answer
