"""Builds and starts Lowtide's container images with buildah, on a base that is made here, so nothing is pulled.

This needs root. buildah runs in its own mount and PID namespaces, so it leaves nothing on the machine.
"""

import json
import os
import shutil
import ssl
from pathlib import Path

from testbed import PROJECT, tools
from testbed.processes import run

BASE = "localhost/lowtide-base"
_PYTHON = "3.13.16"
_BASE_PACKAGES = (
    *("libc6", "libgcc-s1", "libstdc++6", "dash"),
    *("coreutils", "libacl1", "libattr1", "libgmp10", "libpcre2-8-0", "libselinux1"),
)
# buildah writes to /etc/cni, /run/lock and /var/lib whatever it is told. It also runs itself again with an empty
# environment, so its libraries have to be in the loader's cache.
_SHIELD = """
set -e
scratch=$0 libraries=$1
shift
mount -t tmpfs tmpfs "$scratch"
mkdir "$scratch/upper" "$scratch/work"
mount -t overlay overlay -o "lowerdir=/etc,upperdir=$scratch/upper,workdir=$scratch/work" /etc
for folder in /run/lock /var/cache /var/lib; do mount -t tmpfs tmpfs $folder; done
/sbin/ldconfig -X "$libraries"/lib/*-linux-gnu "$libraries"/usr/lib/*-linux-gnu
exec "$@"
"""


def base_root():
    """The files of a stand-in for `python:3.13-slim`: a few Debian packages, and Python in /usr/local."""

    def install(root):
        tools.unpack_debian(_BASE_PACKAGES, root)
        tools.install_conda([f"python =={_PYTHON}", "pip"], root / "usr/local", runs_at=Path("/usr/local"))
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)
        (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")

    return tools.installed(f"base-image-{_PYTHON}", install)


class Buildah:
    """A store of images in `folder`."""

    def __init__(self, folder):
        if os.geteuid() != 0:
            raise PermissionError("Building the container images needs root.")
        self._folder = Path(folder)
        (self._folder / "shield").mkdir(parents=True)
        self._policy = self._folder / "policy.json"
        self._policy.write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))

    def __enter__(self):
        container = self("from", "--signature-policy", self._policy, "scratch")
        self("copy", container, base_root(), "/")
        self("config", "--env", "PATH=/usr/local/bin:/usr/bin:/bin", container)
        self("commit", "--signature-policy", self._policy, "--rm", container, BASE)
        return self

    def __exit__(self, *_):
        # Every layer is a full copy, so the store is large.
        shutil.rmtree(self._folder / "store")

    def __call__(self, *args):
        return run(*self.command(*args), timeout=900).stdout.strip()

    def command(self, *args):
        buildah = Path(tools.tool("buildah"))
        return [
            *("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
            *("sh", "-c", _SHIELD, self._folder / "shield", buildah.parents[2]),
            *("env", "BUILDAH_ISOLATION=chroot", buildah, "--storage-driver=vfs"),
            *("--root", self._folder / "store", "--runroot", self._folder / "run", *args),
        ]

    def build(self, name):
        """Builds `Dockerfile.<name>`, and returns the image's name."""
        image = f"localhost/lowtide-{name}"
        options = ["--pull-never", "--signature-policy", self._policy, "--build-arg", f"BASE={BASE}", "--tag", image]
        # pip inside has to trust whatever this machine trusts, as a proxy may stand between it and the index.
        if trusted := ssl.get_default_verify_paths().cafile:
            (self._folder / "pip.conf").write_text("[global]\ncert = /etc/pip-ca.crt\n")
            options += ["--volume", f"{trusted}:/etc/pip-ca.crt:ro"]
            options += ["--volume", f"{self._folder / 'pip.conf'}:/etc/pip.conf:ro"]
        self("bud", *options, "--file", PROJECT / f"Dockerfile.{name}", PROJECT)
        return image

    def config(self, image):
        return json.loads(self("inspect", "--type=image", image))["OCIv1"]["config"]

    def entrypoint(self, image, *, folders=(), env=None):
        """The command that runs the image's entry point as its user, on this network, with `folders` mounted."""
        container = self("from", "--pull-never", "--signature-policy", self._policy, image)
        options = [f"--volume={folder}:{folder}" for folder in folders]
        options += [f"--env={name}={value}" for name, value in (env or {}).items()]
        return self.command("run", *options, container, "--", *self.config(image)["Entrypoint"])
