"""Installs the programs that tests run into `.tools/`, on first use and without root.

`python -m testbed.servers.tools [PROGRAM…]` installs them ahead of time and links them into `.tools/bin`.
"""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from testbed import PROJECT

TOOLS = PROJECT / ".tools"
BIN = TOOLS / "bin"

LOWTIDE = Path(sys.executable).with_name("lowtide")
DVCR_CLEANER = Path(sys.executable).with_name("dvcr-cleaner")
LOWTIDE_WEBHOOK = Path(sys.executable).with_name("lowtide-webhook")

# Program: its conda-forge package and version.
CONDA = {
    "actionlint": ("actionlint", "1.7.12"),
    "coredns": ("coredns", "1.8.4"),
    "cosign": ("cosign", "2.6.0"),
    "crane": ("crane", "0.21.6"),
    "etcd": ("etcd", "3.4.16"),
    "garage": ("garage", "2.2.0"),
    "helm": ("kubernetes-helm", "4.2.0"),
    **dict.fromkeys(
        ["kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler", "kubelet"],
        ("kubernetes-server", os.environ.get("TEST_KUBERNETES", "1.34.3")),
    ),
    "kubectl": ("kubernetes-client", "1.34.3"),
    "minio": ("minio-server", "2025.01.20.14.49.07"),
    "oras": ("oras", "1.2.3"),
    "python3.13": ("python", "3.13.16"),
    "redis-server": ("redis-server", "8.8.0"),
    "skopeo": ("skopeo", "1.22.0"),
}

# Program: the Debian packages to unpack for it. An archive keeps only the current build of
# a package, so the machine's release is what pins these (Debian 12: distribution 2.8.2).
DEBIAN = {
    "buildah": ("buildah", "libgpgme11", "libassuan0", "libdevmapper1.02.1", "libsubid4", "libseccomp2"),
    "docker-registry": ("docker-registry",),
    "hey": ("hey",),
    "promtool": ("prometheus",),
}

EVERYDAY = (
    *("etcd", "kube-apiserver", "kubectl", "helm", "crane", "cosign", "oras", "skopeo"),
    *("docker-registry", "garage", "minio", "redis-server"),
)


@functools.cache
def tool(program: str) -> str:
    """The path of a program, which is installed first if need be."""
    if program == "docker-registry" and (chosen := os.environ.get("TEST_REGISTRY")):
        return chosen
    if program in CONDA:
        return str(conda_prefix(*CONDA[program]) / "bin" / program)
    if program not in DEBIAN:
        raise KeyError(f"{program} is not a known program: add it to CONDA or DEBIAN in {__file__}")
    if shutil.which("apt-get"):
        return str(debian_root(program, DEBIAN[program]) / "usr/bin" / program)
    if found := shutil.which(program):
        return found
    raise RuntimeError(f"There is no apt-get to fetch {program} with. Install it and put it on PATH by that name.")


def conda_prefix(package: str, version: str) -> Path:
    return installed(f"{package}-{version}", lambda prefix: install_conda([f"{package} =={version}"], prefix))


def debian_root(name: str, packages: Iterable[str]) -> Path:
    return installed(f"debian-{name}", lambda root: unpack_debian(packages, root))


def installed(name: str, install: Callable[[Path], None]) -> Path:
    """The folder `.tools/<name>`, filled by `install` once, however many processes ask at a time."""
    folder = TOOLS / name
    done = TOOLS / f"{name}.done"
    if done.exists():
        return folder
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            print(f"Installing {name} into .tools", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            done.touch()
    return folder


def install_conda(specs: list[str], prefix: Path, runs_at: Path | None = None) -> None:
    """Installs conda-forge packages into `prefix`, to be used there or after a move to `runs_at`."""
    # Without -P, the modules beside the installer would hide the libraries that have their names.
    installer = [sys.executable, "-P", Path(__file__).with_name("conda.py")]
    subprocess.run([*installer, TOOLS / "cache", prefix, runs_at or prefix, *specs], check=True, timeout=900)


def unpack_debian(packages: Iterable[str], root: Path) -> None:
    """Unpacks packages, without their dependencies. No maintainer script runs, so no service starts."""
    with tempfile.TemporaryDirectory() as scratch:
        # Package lists of our own: the machine may have none, and only root could fetch those.
        Path(scratch, "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}"]
        apt += ["-o", "APT::Sandbox::User=root", "-o", "Acquire::Languages=none"]
        # An unrelated source that is down fails the update, so the download has the last word.
        update = subprocess.run([*apt, "update"], capture_output=True, text=True, timeout=600)
        download = subprocess.run(
            [*apt, "download", *packages], cwd=scratch, capture_output=True, text=True, timeout=600
        )
        if download.returncode:
            raise RuntimeError(f"apt-get download failed:\n{update.stderr}{download.stderr}")
        for archive in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg", "-x", archive, root], check=True, timeout=120)


def link_into_bin(programs: Iterable[str]) -> None:
    """Gathers programs in `.tools/bin`, so that one entry in PATH serves a person's shell."""
    for program in programs:
        target = tool(program)
        BIN.mkdir(exist_ok=True)
        (BIN / program).unlink(missing_ok=True)
        (BIN / program).symlink_to(os.path.relpath(target, BIN))


if __name__ == "__main__":
    link_into_bin(sys.argv[1:] or EVERYDAY)
