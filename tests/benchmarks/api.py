"""`du --registry-url`, against a loop that has crane fetch the same manifests and configs."""

from statistics import median

from benchmarks import measuring, stores
from testbed.servers.registry import Registry
from testbed.servers.tools import LOWTIDE, tool

_LOOP = """
"$0" catalog --full-ref "$1" | xargs -P16 -n1 "$0" ls --full-ref | xargs -P16 -n1 "$0" config
"""


def run():
    rows = []
    for name, build in ("A fifth of A", stores.store_a), ("A fifth of B", stores.store_b):
        with measuring.scratch() as folder:
            build(folder / "tree", 0.2)
            env = {"KUBECONFIG": "", "HOME": folder, "DOCKER_CONFIG": folder}
            with Registry(folder / "tree") as registry:
                commands = (
                    ("sh", "-ec", _LOOP, tool("crane"), registry.host),
                    (LOWTIDE, "du", "--registry-url", registry.url),
                )
                rounds = [[measuring.measure(*each, env=env) for each in commands] for _ in range(measuring.rounds)]
        theirs, ours = (median(each.seconds for each in column) for column in zip(*rounds, strict=True))
        rows.append((name, f"{theirs:.1f} s", f"{ours:.1f} s", f"{theirs / ours:.1f}"))
    measuring.table(("Store", "crane", "Lowtide", "Ratio"), *rows)
