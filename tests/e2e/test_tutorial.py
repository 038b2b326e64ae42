"""The steps of docs/tutorial.md on a real node, with default settings. Run it by `make tutorial`."""

import os
import re
import shutil

import pytest

from testbed import PROJECT
from testbed.builders import images, objects
from testbed.servers.node.admin import Admin
from testbed.servers.node.registry import DeployedRegistry
from testbed.servers.processes import run

pytestmark = pytest.mark.timeout(900)
MIB = 1 << 20
BUILDS = [f"shop/web:build-{number}" for number in range(101, 111)]


@pytest.fixture
def registry(node, tmp_path):
    (volume := tmp_path / "volume").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=1g,mode=755", "tmpfs", volume)
    registry = DeployedRegistry(node, volume)
    registry.wait_until(writable=True)
    shutil.rmtree(images.repository_path(volume, "probe"))
    for name in "shop/web:v1.0", *BUILDS:
        images.push(registry, name, images.image(name, size=24 * MIB, base=[images.layer("base", 30 * MIB)]))
    node.api.create(objects.deployment("web", f"{registry.host}/{BUILDS[2]}").with_(spec={"replicas": 0}))
    # Older than minAge, and in the order of their pushes.
    for path in volume.rglob("*"):
        os.utime(path, ns=(path.stat().st_mtime_ns - 86400 * 10**9,) * 2)
    yield registry
    run("umount", "--lazy", volume)


def test_the_tutorial(node, registry, tmp_path):
    def lowtide(*args):
        result = admin.lowtide(*args).expect(0)
        print(f"$ lowtide {' '.join(map(str, args))}\n{result.stderr}{result.stdout}")
        return result.stdout

    [policy] = re.findall(r"```yaml\n(.*?)```", (PROJECT / "docs/tutorial.md").read_text(), re.DOTALL)
    (file := tmp_path / "builds.yaml").write_text(policy)
    admin = Admin(node, tmp_path)

    print(admin.init().stdout)
    admin.apply()
    assert "No check failed." in lowtide("doctor")
    assert "Nothing to remove." in lowtide("job", "--", "gc", "check")
    assert "would remove 4 images" in lowtide("job", "--", "gc", "check", "--policy", file)
    node.kubectl("apply", "-f", file)
    assert "Deployment default/web" in lowtide("job", "--", "why", BUILDS[2])
    assert "Removed 4 images" in lowtide("job", "--", "gc", "auto-cleanup")
    images.assert_gone(registry, *BUILDS[:2], *BUILDS[3:5])
    lowtide("job", "--", "restore", BUILDS[0])
    print(admin.init("--schedule", "0 4 * * *", "--time-zone", "Europe/Berlin").stdout)
    admin.apply()
    assert "'0 4 * * *' in Europe/Berlin" in lowtide("status")
    print(admin.kubectl("get", "cleanupruns"), admin.kubectl("get", "imagelifecyclepolicies"))
    images.assert_pulls(registry, "shop/web:v1.0", BUILDS[0], BUILDS[2], *BUILDS[5:])
