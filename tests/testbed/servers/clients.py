"""crane, oras, cosign and skopeo, making images and checking them."""

import json
import os
import tempfile
from pathlib import Path

from testbed.builders import images
from testbed.servers.processes import run
from testbed.servers.tools import tool

SBOM = "application/vnd.example.sbom"


class Clients:
    """They reach only the registry: cosign signs with a key of its own, and has no transparency log."""

    def __init__(self, registry, folder):
        self.registry, self._folder = registry, folder
        folder.mkdir()
        self._run("cosign", "generate-key-pair")

    def _run(self, program, *args, check=True):
        env = {"HOME": self._folder, "DOCKER_CONFIG": self._folder, "COSIGN_PASSWORD": "", "SSL_CERT_FILE": os.devnull}
        # cosign asks for Sigstore's trust root even with --offline, and does without if it finds none.
        env["TUF_MIRROR"] = self.registry.url
        return run(tool(program), *args, env=env, cwd=self._folder, check=check)

    def _skopeo(self, *args):
        return self._run("skopeo", "--insecure-policy", *args).stdout

    def at(self, image):
        return f"{self.registry.host}/{image}"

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

    def assert_signed(self, pinned):
        flags = "--key=cosign.pub", "--insecure-ignore-tlog", "--offline"
        [claim] = json.loads(self._run("cosign", "verify", *flags, self.at(pinned)).stdout)
        assert claim["critical"]["image"]["docker-manifest-digest"] == images.split(pinned)[1]

    def assert_whole(self, pinned, artifact):
        flags = "--all", "--src-tls-verify=false"
        self._skopeo("copy", *flags, f"docker://{self.at(pinned)}", f"dir:{self._folder / 'pulled'}")
        self.assert_signed(pinned)
        self.assert_signed(artifact)
        found = json.loads(self._run("oras", "discover", "--plain-http", "--format=json", self.at(pinned)).stdout)
        assert [each["reference"] for each in found["manifests"]] == [self.at(artifact)]
        self._run("oras", "pull", "--plain-http", "--output=attached", self.at(artifact))
        assert (self._folder / "attached/sbom.txt").read_text() == f"The parts of {pinned}"

    def pull_files(self, artifact):
        """By oras. Returns each file's content, by its name."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            self._run("oras", "pull", "--plain-http", f"--output={folder}", self.at(artifact))
            return {path.name: path.read_bytes() for path in Path(folder).iterdir()}

    def assert_gone(self, pinned, artifact):
        images.assert_gone(self.registry, pinned, artifact)
        repository, hashes = images.split(pinned)[0], [each.partition(":")[2] for each in (pinned, artifact)]
        assert not [tag for tag in self.registry.tags(repository) if any(each in tag for each in hashes)]
