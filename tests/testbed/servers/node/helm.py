"""The real helm on the node, with a chart whose images run and are pulled for every Pod."""

import gzip
import io
import tarfile

import yaml

from testbed.builders import images, objects
from testbed.servers.node import container_images
from testbed.servers.processes import run
from testbed.servers.tools import tool

# All that `sleep` needs of the base image.
_FILES = ("bin/sleep", "lib/x86_64-linux-gnu/libc.so.6")
_LOADER = "ld-linux-x86-64.so.2"
_HOOK = {"helm.sh/hook": "pre-install,pre-upgrade,pre-rollback", "helm.sh/hook-delete-policy": "hook-succeeded"}


class Shop:
    """A release with a Deployment, a CronJob and a hook. Each has an image of its own.

    The hook leaves no object behind, and only the CronJob's tag differs from the chart's version.
    """

    def __init__(self, node, registry, folder, name):
        self._node, self._registry, self._folder, self.name = node, registry, folder, name
        node.api.create(objects.build("v1", "Namespace", name))

    def helm(self, *args):
        env = {"HOME": self._folder, "KUBECONFIG": self._node.kubeconfig}
        return run(tool("helm"), "--namespace", self.name, *args, env=env, cwd=self._folder, timeout=240).stdout

    def images(self, version):
        return {part: f"{self.name}/{part}:{version}" for part in ("web", "migrate")} | {
            "report": f"{self.name}/report:build-{version.replace('.', '')}"
        }

    def publish(self, version):
        layer = sleep_layer()
        for reference in self.images(version).values():
            images.push(self._registry, reference, images.image(reference, base=[layer]))
        chart = self._folder / self.name
        (chart / "templates").mkdir(parents=True, exist_ok=True)
        (chart / "Chart.yaml").write_text(yaml.safe_dump({"apiVersion": "v2", "name": self.name, "version": version}))
        (chart / "templates/all.yaml").write_text(yaml.safe_dump_all(self._objects(version)))
        self.helm("package", chart)
        self.helm("push", f"{self.name}-{version}.tgz", f"oci://{self._registry.host}/{self.name}", "--plain-http")

    def deploy(self, version):
        chart = f"oci://{self._registry.host}/{self.name}/{self.name}"
        self.helm("upgrade", "--install", self.name, chart, "--version", version, "--plain-http", "--wait")

    def run_report(self):
        """Runs the CronJob once, to its end, and returns the image that it ran."""
        self._node.kubectl("-n", self.name, "create", "job", "now", "--from=cronjob/report")
        job = self._node.api.get("Job", "now", self.name)
        self._node.api.wait(job, lambda found: objects.condition(found, "Complete"), "the report to run", 120)
        return job["spec"]["template"]["spec"]["containers"][0]["image"]

    def _objects(self, version):
        def template(part, seconds, **more):
            image = f"{self._registry.host}/{self.images(version)[part]}"
            container = {"name": part, "image": image, "imagePullPolicy": "Always", "command": ["/bin/sleep", seconds]}
            spec = {"containers": [container], "terminationGracePeriodSeconds": 1} | more
            return {"template": {"metadata": {"labels": {"app": part}}, "spec": spec}}

        web = template("web", "infinity") | {"selector": {"matchLabels": {"app": "web"}}}
        report = {"schedule": "@yearly", "jobTemplate": {"spec": template("report", "0", restartPolicy="Never")}}
        hook = {"name": "migrate", "annotations": _HOOK}
        migrate = template("migrate", "0", restartPolicy="Never")
        return [
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": web},
            {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "report"}, "spec": report},
            {"apiVersion": "batch/v1", "kind": "Job", "metadata": hook, "spec": migrate},
        ]


def sleep_layer():
    root, packed = container_images.base_root(), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in _FILES:
            archive.add(root / name, name)
        archive.add(root / "lib/x86_64-linux-gnu" / _LOADER, f"lib64/{_LOADER}")
    return images.Blob(gzip.compress(packed.getvalue(), mtime=0), "application/vnd.oci.image.layer.v1.tar+gzip")
