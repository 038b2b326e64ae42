"""A real small filesystem, to fill up or to mount in odd places."""

import errno
import os
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from testbed.builders import images
from testbed.servers.product import Result
from testbed.servers.tools import LOWTIDE


class Disk:
    """A tmpfs in a mount namespace that ends with its one process. `root` reaches it from outside."""

    def __init__(self, holder, mount_point):
        self.mount_point, self.root = mount_point, Path(f"/proc/{holder}/root{mount_point}")
        self.enter = ["nsenter", f"--target={holder}", "--user", "--mount", "--preserve-credentials"]

    def inside(self, *command, answer=""):
        done = subprocess.run([*self.enter, *command], input=answer, capture_output=True, text=True, timeout=120)
        return Result(done.returncode, done.stdout, done.stderr)

    def collect(self, *flags, answer=None):
        """Without root's power to ignore modes."""
        command = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", LOWTIDE, "gc", "run", "-o", "json"]
        flags = [*(flags or ["--offline"]), *([] if answer else ["--yes"])]
        return self.inside(*command, "--root", self.mount_point, "--delete-untagged", *flags, answer=answer or "")

    def remount(self, options):
        self.inside("mount", "--options-mode=ignore", "-o", f"remount,{options}", self.mount_point).expect()

    def fill(self, lacking):
        images.age(self.root, 7200)
        if lacking == "inodes":
            volume = os.statvfs(self.root)
            self.remount(f"nr_inodes={volume.f_files - volume.f_ffree}")
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            for number in count():
                (self.root / f"docker/filler-{number}").write_bytes(bytes(1 << 20))


@contextmanager
def small_disk(mount_point):
    mount_point.mkdir()
    script = 'mount -t tmpfs -o size=24m,nr_inodes=20000 tmpfs "$0" && echo mounted && exec cat'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", script, mount_point], **pipes) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        yield Disk(holder.pid, mount_point)
