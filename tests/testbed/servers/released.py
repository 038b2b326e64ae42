"""The last release, from the project's own history, for tests of upgrades."""

import sys

from testbed import PROJECT
from testbed.servers import tools
from testbed.servers.processes import run

COMMIT, VERSION = "63fb99b", "0.1.0"


def source():
    def export(folder):
        run("git", "archive", "--output", archive := folder / "source.tar", COMMIT, cwd=PROJECT)
        run("tar", "-xf", archive, "-C", folder)

    return tools.installed(f"released-{COMMIT}", export)


def program():
    """Its `lowtide`, on today's libraries."""
    path = f"PYTHONPATH={source() / 'shared'}:{source() / 'cleaner-job'}"
    return "env", path, sys.executable, "-P", "-c", "from lowtide_cleaner.cli import main; main()"
