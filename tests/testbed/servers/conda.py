"""Installs conda-forge packages: `python conda.py CACHE PREFIX RUNS_AT SPEC…`.

This is a program of its own, which nothing imports. Rattler's threads can't be stopped, and crash an interpreter
that shuts down while they are still busy. So this one leaves without shutting down.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(cache: Path, prefix: Path, runs_at: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=cache / "packages", show_progress=False, alternative_target_prefix=runs_at
    )


if __name__ == "__main__":
    asyncio.run(install(*map(Path, sys.argv[1:4]), sys.argv[4:]))
    os._exit(0)
