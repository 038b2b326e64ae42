import signal
from contextlib import contextmanager

import pytest

from testbed.builders import images
from testbed.builders.objects import image_of, pod, virtual_image
from testbed.servers.product import phase


class Scene:
    """A registry with one image that an object owns, `kept`, and one whose object was deleted, `garbage`."""

    garbage = "vi/default/gone:0b5e55ed-0000-4000-8000-000000000000"

    def __init__(self, cluster, registry, lowtide):
        self._cluster, self._registry, self._lowtide = cluster, registry, lowtide
        self.kept = self.own("kept")
        self.store(self.garbage)
        self.before = self.files()

    def store(self, *references):
        for reference in references:
            images.write(self._registry.root, reference, images.image(reference))

    def own(self, name):
        """The image of a new object that is Ready."""
        stored = self._cluster.api.create(virtual_image(name))
        self._cluster.api.put_status(stored, virtual_image(name).ready(f"dvcr.invalid/{image_of(stored)}")["status"])
        self.store(image_of(stored))
        return image_of(stored)

    def files(self):
        return images.snapshot(self._registry.root / "docker")

    def clean(self, *args, code=0, **options):
        return self._lowtide("gc", "auto-cleanup", "-o", "json", *args, **options).expect(code).json

    def refused(self, reason, *args, **options):
        """The message of a run that is refused, and changes none of the registry's files."""
        before = self.files()
        result = self.clean(*args, code=3, **options)
        assert (result["result"], result["reason"], result["freedBytes"]) == ("Refused", reason, 0)
        assert self.files() == before
        return result["message"]

    def start(self, until=None, **options):
        run = self._lowtide.start("gc", "auto-cleanup", "-o", "json", **options)
        if until:
            self._lowtide.wait_for_phase(run, until)
        return run

    def start_draining(self, **options):
        """A run that stays in Draining until `finish_draining`."""
        self._cluster.api.create(pod("build").writer().running())
        run = self.start(**options)
        self.wait_until_named(run, "default/build")
        return run

    def finish_draining(self):
        self._cluster.api.delete("Pod", "build")

    @contextmanager
    def settling(self, **options):
        """A run that has moved the garbage into quarantine, and is paused there for the length of the block."""
        run = self.start("Settling", gc={"settle": "2s"}, **options)
        run.signal(signal.SIGSTOP)
        assert phase(self._cluster) == "Settling"
        images.assert_gone(self._registry, self.garbage)
        yield run
        run.signal(signal.SIGCONT)

    def wait_until_named(self, run, writer):
        """All that the run's record says it waits for, once that includes `writer`."""

        def named():
            waiting = [
                w for r in self._cluster.api.list("CleanupRun") for w in r.get("status", {}).get("waitingFor", [])
            ]
            return any(writer in entry for entry in waiting) and waiting

        return run.wait_until(named, f"the run to wait for {writer}")

    def assert_cleaned(self):
        images.assert_gone(self._registry, self.garbage)
        images.assert_pulls(self._registry, self.kept)
        assert not list(self._registry.root.glob("lowtide/runs/*"))
        assert phase(self._cluster) is None

    def assert_untouched(self):
        assert self.files() == self.before
        images.assert_pulls(self._registry, self.kept, self.garbage)


@pytest.fixture
def scene(cluster, registry, lowtide):
    return Scene(cluster, registry, lowtide)
