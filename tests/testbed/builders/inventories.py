"""Stores as plain data, for tests of the planning that need no disk."""

from lowtide.profiles import Profile
from lowtide_cleaner.model.inventory import Inventory, Link, Stat
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, TAG
from lowtide_cleaner.planning import brake
from lowtide_cleaner.planning.ownership import Ownership
from lowtide_cleaner.planning.plan import make_plan
from lowtide_cleaner.planning.references import References
from lowtide_cleaner.planning.rules import Rules, Verdict
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.storage import survey
from testbed.builders import images, objects

OLD, CUTOFF, YOUNG = 100, 200, 300


def delete_unused(inventory, repository):
    """A judge that manages every repository except those under `other/`."""
    if repository.name.startswith("other/"):
        return None
    return Verdict(dict.fromkeys(repository.tags, "unused"), dict.fromkeys(repository.manifests, "unused"))


def usage_of(inventory, *references):
    """As if a Pod ran each of the images."""
    usage = Usage()
    finder = References({name: each.tags for name, each in inventory.repositories.items()}, usage)
    for reference in references:
        finder.add_object("Pod", objects.pod("user", f"registry.invalid/{reference}"))
    return usage


def too_many(plan, percent):
    """The brake, in a cluster without objects and with a profile for every repository."""
    return brake.too_many(plan, percent, Ownership([Profile(name="any", repositories=("**",))], Usage()))


class Store:
    def __init__(self):
        # Links by repository, kind and name. A blob is its bytes, or the error that reading it gives.
        self.links, self.data, self.written = {}, {}, {}

    def push(self, reference, manifest, at=OLD):
        repository, tag = images.split(reference)
        for child in manifest.children:
            self.push(repository, child, at)
        for blob in manifest.blobs:
            self.upload(blob, repository, at)
        self.upload(manifest, at=at)
        self.links[repository, MANIFEST, manifest.digest] = Link(manifest.digest, at)
        if tag:
            self.links[repository, TAG, tag] = Link(manifest.digest, at)
        return manifest

    def upload(self, blob, repository=None, at=OLD):
        self.data[blob.digest] = blob.data
        self.written.setdefault(blob.digest, at)
        if repository:
            self.links[repository, LAYER, blob.digest] = Link(blob.digest, at)
        return blob

    def scan(self):
        inventory = Inventory(blobs=set(self.data))
        for (repository, kind, name), link in self.links.items():
            inventory.repository(repository).add_link(kind, name, link)
        return inventory

    def read(self, digests, limit):
        return ((digest, self.data.get(digest, FileNotFoundError())) for digest in digests)

    def inventory(self):
        inventory = self.scan()
        survey.read_manifests(inventory, self.read)
        return inventory

    def plan(self, *used, judge=delete_unused, inventory=None):
        inventory = inventory or self.inventory()
        usage = usage_of(inventory, *used)
        survey.read_named_blobs(inventory, usage.digests, self.read)
        return make_plan(inventory, usage, Rules(judge, CUTOFF), self._stat)

    def _stat(self, digests):
        return {digest: Stat(len(self.data[digest]), self.written[digest]) for digest in digests}


def names(items, kind=BLOB, repository=None):
    return {item.name for item in items if item.kind == kind and repository in (None, item.repository)}
