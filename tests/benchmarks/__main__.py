"""`python -m benchmarks [NAME…]` runs the named benchmarks, or all."""

import argparse
import compileall
import importlib

from benchmarks import measuring
from testbed import PROJECT

NAMES = ("scheduled", "filesystem", "scale", "s3", "api", "pods", "kinds", "webhook", "resume", "transfer")


def main():
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--rounds", type=int, default=measuring.rounds, help="runs behind each median")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"There is no benchmark called {min(unknown)}. Choose from {', '.join(NAMES)}.")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    measuring.rounds = arguments.rounds
    # As pip does on installing.
    for package in ("shared", "cleaner-job", "webhook"):
        compileall.compile_dir(PROJECT / package, quiet=1)
    for name in arguments.names or NAMES:
        print(f"\n== {name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").run()


main()
