"""Images as crane, oras, cosign and skopeo make them, checked by those clients after Lowtide has been at work."""

import json
import os

import pytest

from testbed import images
from testbed.objects import pod
from testbed.processes import run
from testbed.tools import tool

SBOM = "application/vnd.example.sbom"


class Clients:
    """They reach only the registry: cosign signs with a key of its own, and has no transparency log."""

    def __init__(self, registry, folder):
        self._registry, self._folder = registry, folder
        folder.mkdir()
        self._run("cosign", "generate-key-pair")

    def _run(self, program, *args, check=True):
        env = {"HOME": self._folder, "DOCKER_CONFIG": self._folder, "COSIGN_PASSWORD": "", "SSL_CERT_FILE": os.devnull}
        return run(tool(program), *args, env=env, cwd=self._folder, check=check)

    def _skopeo(self, *args):
        return self._run("skopeo", "--insecure-policy", *args).stdout

    def at(self, image):
        return f"{self._registry.host}/{image}"

    def build(self, image, *mutations):
        """With a layer of its own. Returns `repo@digest`."""
        (self._folder / "layer.tgz").write_bytes(images.layer(f"{image} {mutations}", 4096).data)
        self._run("crane", "append", "--oci-empty-base", "-f", "layer.tgz", "-t", self.at(image))
        if mutations:
            self._run("crane", "mutate", self.at(image), *mutations)
        return self.pinned(image)

    def build_multi_arch(self, image):
        """The tag moves on to the index, so that its children have none."""
        children = [self.build(image, "--set-platform", f"linux/{each}") for each in ("amd64", "arm64")]
        self._run("crane", "index", "append", "-t", self.at(image), *(f"-m={self.at(each)}" for each in children))
        return self.pinned(image)

    def pinned(self, image):
        return f"{images.split(image)[0]}@{self._run('crane', 'digest', self.at(image)).stdout.strip()}"

    def copy(self, image, to):
        """As a Docker manifest list, so with new manifests on the same layers."""
        flags = "--all", "--format=v2s2", "--src-tls-verify=false", "--dest-tls-verify=false"
        self._skopeo("copy", *flags, f"docker://{self.at(image)}", f"docker://{self.at(to)}")
        return self.pinned(to)

    def sign(self, image):
        self._run("cosign", "sign", "--key=cosign.key", "--tlog-upload=false", "--yes", self.at(image))

    def attach(self, image):
        """Returns the artifact's `repo@digest`."""
        (self._folder / "sbom.txt").write_text(f"The parts of {image}")
        flags = "--plain-http", f"--artifact-type={SBOM}", "--format=json"
        digest = json.loads(self._run("oras", "attach", *flags, self.at(image), "sbom.txt").stdout)["digest"]
        return f"{images.split(image)[0]}@{digest}"

    def release(self, pinned):
        """Signs an image, attaches a parts list, and signs that too."""
        self.sign(pinned)
        self.sign(artifact := self.attach(pinned))
        return pinned, artifact

    def assert_whole(self, pinned, artifact):
        flags = "--all", "--src-tls-verify=false"
        self._skopeo("copy", *flags, f"docker://{self.at(pinned)}", f"dir:{self._folder / 'pulled'}")
        for signed in (pinned, artifact):
            flags = "--key=cosign.pub", "--insecure-ignore-tlog", "--offline"
            claims = json.loads(self._run("cosign", "verify", *flags, self.at(signed)).stdout)
            assert claims[0]["critical"]["image"]["docker-manifest-digest"] == images.split(signed)[1]
        found = json.loads(self._run("oras", "discover", "--plain-http", "--format=json", self.at(pinned)).stdout)
        assert [each["reference"] for each in found["manifests"]] == [self.at(artifact)]
        self._run("oras", "pull", "--plain-http", "--output=attached", self.at(artifact))
        assert (self._folder / "attached/sbom.txt").read_text() == f"The parts of {pinned}"

    def assert_gone(self, pinned, artifact):
        images.assert_gone(self._registry, pinned, artifact)
        repository, hashes = images.split(pinned)[0], [each.partition(":")[2] for each in (pinned, artifact)]
        assert not [tag for tag in self._registry.tags(repository) if any(each in tag for each in hashes)]


@pytest.fixture
def clients(registry, tmp_path):
    return Clients(registry, tmp_path / "clients")


def test_a_run_keeps_used_images_signed_as_the_answers_foretold(cluster, registry, lowtide, clients, tmp_path):
    kept = clients.release(clients.build_multi_arch("cvi/app:kept"))
    copied = clients.release(clients.copy("cvi/app:kept", "cvi/copy:kept"))
    before = images.stored_blobs(registry.root)
    gone = clients.release(clients.build_multi_arch("cvi/app:gone"))
    cluster.api.create(pod("by-tag", clients.at("cvi/app:kept")))
    cluster.api.create(pod("by-digest", clients.at(copied[0])))

    [why] = lowtide("why", clients.at(kept[1]), "-o", "json").expect(0).json["images"]
    assert not why["goes"] and "Pod default/by-tag" in why["chain"][-1]["message"]
    listed = lowtide("ls", "-o", "json").expect(0).json["images"]
    going = {f"{image['repository']}@{image['digest']}" for image in listed if image["goes"]}
    assert gone[0] in going and going.isdisjoint([*kept, copied[1]])
    # The Pod names the copy by digest, so only its tag goes.
    assert [image["goes"] for image in listed if image["tag"] == "kept"] == [False, True]
    space = lowtide("du", "-o", "json").expect(0).json
    assert space["storedBytes"] == sum(images.stored_blobs(registry.root).values())
    lowtide("gc", "check", "--html", tmp_path / "page.html").expect(0)
    assert "cvi/copy" in (tmp_path / "page.html").read_text()

    assert lowtide("gc", "auto-cleanup", "-o", "json").expect(0).json["freedBytes"] == space["reclaimableBytes"]

    clients.assert_whole(*kept)
    clients.assert_whole(*copied)
    clients.assert_gone(*gone)
    assert images.stored_blobs(registry.root).keys() <= before.keys()
    assert lowtide("gc", "check", "-o", "json").expect(0).json["reclaimableBytes"] == 0


def test_delete_takes_an_images_signatures_along_and_leaves_its_copy_whole(cluster, registry, lowtide, clients):
    gone = clients.release(clients.build_multi_arch("app:v1"))
    copied = clients.release(clients.copy("app:v1", "app:docker"))

    lowtide("delete", clients.at("app:v1"), "--yes", gc={"minAge": "1h"}).expect(0)

    clients.assert_gone(*gone)
    clients.assert_whole(*copied)


def test_a_policy_keeps_the_last_build_and_one_that_is_labelled(cluster, registry, lowtide, clients):
    labelled = clients.build("ci/app:1", "--label", "lowtide.dev/keep=true")
    expired = clients.release(clients.build("ci/app:2"))
    last = clients.release(clients.build_multi_arch("ci/app:3"))

    lowtide("gc", "auto-cleanup", policies=[{"name": "builds", "repositories": ["ci/*"], "keepLast": 1}]).expect(0)
    assert "lowtide.dev/keep" in lowtide("delete", "ci/app:1", "--yes").expect(3).stderr

    clients.assert_gone(*expired)
    clients.assert_whole(*last)
    images.assert_pulls(registry, labelled, "ci/app:1", "ci/app:3")
