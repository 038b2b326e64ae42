"""Both Dockerfiles build, and each image does its job as its own user."""

import json
import os

import pytest

from testbed import images
from testbed.container_images import Buildah
from testbed.processes import run
from testbed.product import Webhook

pytestmark = pytest.mark.timeout(1200)
USER = 65532


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    with Buildah(tmp_path_factory.mktemp("buildah")) as buildah:
        yield buildah


def hand_over(folder):
    for path in [folder, *folder.rglob("*")]:
        os.chown(path, USER, USER)


def test_the_job_image_collects(buildah, tmp_path):
    image = buildah.build("job")
    assert buildah.config(image)["User"] == f"{USER}:{USER}"
    kept = images.image("kept")
    images.write(tmp_path, "app:1", kept)
    images.write(tmp_path, "app", images.image("untagged"))
    images.age(tmp_path, 86400)
    hand_over(tmp_path)

    lowtide = buildah.entrypoint(image, folders=[tmp_path])
    done = run(*lowtide, "gc", "run", "--root", tmp_path, "--offline", "--delete-untagged", "--yes", "-o", "json")

    assert json.loads(done.stdout)["freedBytes"] > 0
    assert images.stored_blobs(tmp_path) == kept.closure


def test_the_webhook_image_serves_the_api_server(buildah, cluster, tmp_path):
    image = buildah.build("webhook")
    assert buildah.config(image)["User"] == f"{USER}:{USER}"
    kubeconfig = tmp_path / "kubeconfig"
    flattened = cluster.kubectl(
        "config", "view", "--flatten", "--kubeconfig", cluster.kubeconfig_for("lowtide-webhook")
    )
    kubeconfig.write_text(flattened.stdout)
    hand_over(tmp_path)

    program = buildah.entrypoint(image, folders=[tmp_path], env={"KUBECONFIG": kubeconfig})
    with Webhook(cluster, tmp_path, program=program) as webhook:
        assert webhook.request("GET", "/readyz").status == 200
