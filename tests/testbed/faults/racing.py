"""Clients that can be stopped between any two requests, and the judge of what they pushed. All goes by HTTP."""

from testbed.builders import images
from testbed.builders.images import Blob, PushRefused

_ACCEPT = {"Accept": f"{images.OCI_MANIFEST}, {images.OCI_INDEX}"}
WHOLE, GONE = "whole", "gone"


def tiny_layer(seed):
    return Blob(f"layer {seed}".encode(), "application/vnd.oci.image.layer.v1.tar")


def tiny_image(seed, *layers):
    """The registry never looks into a blob, so these are a few bytes each."""
    config = Blob(f'{{"seed":"{seed}"}}'.encode(), "application/vnd.oci.image.config.v1+json")
    return images._manifest(images.OCI_MANIFEST, config, layers)


def push_steps(registry, reference, manifest, mount_from=None):
    """Yields between requests, and raises PushRefused. As real clients do, it skips what a HEAD finds."""
    repository, _ = images.split(reference)
    base = f"/v2/{repository}"
    for child in manifest.children:
        found = registry.request("HEAD", f"{base}/manifests/{child.digest}", headers=_ACCEPT).status == 200
        yield
        if not found:
            yield from push_steps(registry, repository, child, mount_from)
            yield
    for blob in manifest.blobs:
        found = registry.request("HEAD", f"{base}/blobs/{blob.digest}").status == 200
        yield
        if found:
            continue
        query = f"?mount={blob.digest}&from={mount_from}" if mount_from else ""
        started = _expect(registry.request("POST", f"{base}/blobs/uploads/{query}"), 201, 202)
        yield
        if started.status == 202:
            _expect(registry.request("PUT", f"{started.headers['Location']}&digest={blob.digest}", blob.data), 201)
            yield
    images.put_manifest(registry, reference, manifest)


def push(registry, reference, manifest, mount_from=None):
    for _ in push_steps(registry, reference, manifest, mount_from):
        pass


def _expect(response, *statuses):
    if response.status not in statuses:
        raise PushRefused(f"{response.status} from {response.url}: {response.data.decode()}")
    return response


class Judge:
    """For a store at rest: it asks for each path once.

    The registry allocates 4 MiB to serve a blob, so `by_size` only has it confirm each blob's link, data and size.
    """

    def __init__(self, registry, by_size=False):
        self._registry, self._by_size, self._answers = registry, by_size, {}

    def state(self, reference, manifest):
        """WHOLE, GONE, or what is wrong. A tag must hold this very manifest."""
        repository, version = images.split(reference)
        found = self._ask("GET", repository, "manifests", version or manifest.digest)
        if not found:
            return GONE
        if found.data != manifest.data:
            return "holds another manifest"
        for child in manifest.children:
            if (state := self.state(repository, child)) != WHOLE:
                return f"its child {child.digest}: {state}"
        for blob in manifest.blobs:
            found = self._ask("HEAD" if self._by_size else "GET", repository, "blobs", blob.digest)
            if not found or int(found.headers["Content-Length"]) != blob.size or found.data not in (b"", blob.data):
                return f"lacks {blob.digest}"
        return WHOLE

    def _ask(self, method, *parts):
        if parts not in self._answers:
            response = self._registry.request(method, f"/v2/{'/'.join(parts)}", headers=_ACCEPT)
            assert response.status in (200, 404), response.data
            self._answers[parts] = response if response.status == 200 else None
        return self._answers[parts]
