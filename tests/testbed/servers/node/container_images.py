"""Builds the node's images with buildah, on a base that is made here, so nothing is pulled.

This needs root. buildah runs in its own mount and PID namespaces, and keeps its layers in `.tools`.
"""

import hashlib
import json
import shlex
import shutil
import ssl
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from testbed import PROJECT
from testbed.servers import released, tools
from testbed.servers.processes import run

PREFIX = "localhost/testbed"
BASE = f"{PREFIX}/base:1"
PAUSE = f"{PREFIX}/pause:1"
REGISTRY = f"{PREFIX}/registry:1"
LOWTIDE = [
    f"{PREFIX}/lowtide-{name}:{tag}" for name in ("job", "webhook") for tag in (version("lowtide"), released.VERSION)
]
ARCHIVE = tools.TOOLS / "node-images.tar"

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
mkdir -p /etc/containers
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >/etc/containers/policy.json
/sbin/ldconfig -X "$libraries"/lib/*-linux-gnu "$libraries"/usr/lib/*-linux-gnu
exec "$@"
"""


def build_archive():
    """Leaves all images in `ARCHIVE`, unless it was made from these same sources."""
    stamp, sources = ARCHIVE.with_suffix(".sources"), _digest_of_sources()
    if stamp.exists() and stamp.read_text() == sources:
        return
    print("Building the container images", file=sys.stderr)
    stamp.unlink(missing_ok=True)
    buildah = Buildah(tools.installed(f"image-store-{_PYTHON}", lambda store: Buildah(store).add_own_images()))
    # The release's images are built once, and stay in the store.
    tools.installed(f"released-images-{released.COMMIT}", lambda _: buildah.make_images(released.source()))
    buildah.make_images(PROJECT)
    with tempfile.TemporaryDirectory(dir=tools.TOOLS) as layout:
        for image in (PAUSE, REGISTRY, *LOWTIDE):
            buildah("push", "--disable-compression", image, f"oci:{layout}:{image}")
        shutil.make_archive(ARCHIVE.with_suffix(""), "tar", layout)
    stamp.write_text(sources)


def _digest_of_sources():
    context = [line[1:] for line in (PROJECT / ".dockerignore").read_text().split() if line.startswith("!")]
    roots = [Path(__file__), PROJECT / "Makefile", *PROJECT.glob("Dockerfile.*"), *(PROJECT / name for name in context)]
    files = sorted(path for root in roots for path in (root, *root.rglob("*")) if path.is_file())
    digests = {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files if path.suffix != ".pyc"}
    return hashlib.sha256(json.dumps(digests).encode()).hexdigest()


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
        self._folder = folder
        (folder / "shield").mkdir(exist_ok=True)
        self._shield = [
            *("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
            *("sh", "-c", _SHIELD, folder / "shield", Path(tools.tool("buildah")).parents[2]),
            *("env", "BUILDAH_ISOLATION=chroot"),
        ]
        self._program = [tools.tool("buildah"), "--storage-driver=overlay"]
        self._program += [f"--root={folder / 'store'}", f"--runroot={folder / 'run'}"]

    def __call__(self, *args):
        return run(*self._shield, *self._program, *args, timeout=900).stdout.strip()

    def add_own_images(self):
        self._derive(BASE, "scratch", "--env=PATH=/usr/local/bin:/usr/bin:/bin", files=(base_root(), "/"))
        self._derive(PAUSE, BASE, '--entrypoint=["sleep", "infinity"]', "--user=65535:65535")
        # Laid out like the official image.
        command = ['--entrypoint=["registry"]', "--cmd=serve /etc/docker/registry/config.yml"]
        self._derive(REGISTRY, BASE, *command, files=(tools.tool("docker-registry"), "/bin/registry"))

    def _derive(self, image, parent, *settings, files=None):
        container = self("from", "--pull-never", parent)
        if files:
            self("copy", container, *files)
        self("config", *settings, container)
        self("commit", "--rm", container, image)

    def make_images(self, project):
        """Runs `make images`, as a user would."""
        options = ["--pull-never", "--layers"]
        # pip inside has to trust whatever this machine trusts, as a proxy may stand between it and the index.
        if trusted := ssl.get_default_verify_paths().cafile:
            (self._folder / "pip.conf").write_text("[global]\ncert = /etc/pip-ca.crt\n")
            options += ["--volume", f"{trusted}:/etc/pip-ca.crt:ro"]
            options += ["--volume", f"{self._folder / 'pip.conf'}:/etc/pip.conf:ro"]
        settings = [f"BUILDER={shlex.join(self._program)}", f"ARGS={shlex.join(options)}", f"BASE={BASE}", "PUSH="]
        run(*self._shield, "make", "images", *settings, f"IMAGE_PREFIX={PREFIX}", cwd=project, timeout=1200)
        # With a name, the build stage outlives the pruning of older builds, and so pip's downloads do.
        stage = ["--target=build", f"--tag={PREFIX}/build-stage", f"--file={project / 'Dockerfile.job'}"]
        self("build", *options, f"--build-arg=BASE={BASE}", *stage, project)
        self("rmi", "--prune")
