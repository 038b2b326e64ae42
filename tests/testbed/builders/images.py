"""Images as seeded values, and the ways to put them in a store and to check that they are whole.

A *reference* here has no host: `repo:tag`, `repo@sha256:…`, or just `repo` to push by digest.
"""

import gzip
import hashlib
import io
import json
import os
import random
import tarfile
import tempfile
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from testbed.builders import schema1_signing

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_LIST = "application/vnd.docker.distribution.manifest.list.v2+json"
SCHEMA1 = "application/vnd.docker.distribution.manifest.v1+prettyjws"
_ACCEPT = {"Accept": ", ".join([OCI_MANIFEST, OCI_INDEX, DOCKER_MANIFEST, DOCKER_LIST, SCHEMA1])}
_ARCHITECTURES = ("amd64", "arm64", "s390x", "ppc64le", "riscv64")


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


@dataclass(frozen=True, repr=False)
class Blob:
    data: bytes
    media_type: str = "application/octet-stream"

    @property
    def digest(self):
        return digest_of(self.data)

    @property
    def size(self):
        return len(self.data)

    @property
    def descriptor(self):
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}

    def __repr__(self):
        return f"{type(self).__name__}({self.digest[:19]}, {self.size} bytes)"


@dataclass(frozen=True, repr=False)
class Manifest(Blob):
    """An image, an index or an artifact. A subject is not part of it."""

    config: Blob | None = None
    layers: tuple[Blob, ...] = ()
    children: tuple["Manifest", ...] = ()

    @property
    def blobs(self):
        return (self.config, *self.layers) if self.config else self.layers

    @property
    def closure(self):
        """The size, by digest, of itself and of all that it needs."""
        sizes = {blob.digest: blob.size for blob in (self, *self.blobs)}
        for child in self.children:
            sizes |= child.closure
        return sizes


def layer(seed, size=256):
    """A real gzipped tar of one file with `size` random bytes."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        entry = tarfile.TarInfo("data")
        entry.size = size
        tar.addfile(entry, io.BytesIO(random.Random(f"layer {seed}").randbytes(size)))
    return Blob(gzip.compress(archive.getvalue(), 1, mtime=0), "application/vnd.oci.image.layer.v1.tar+gzip")


def image(
    seed,
    layers=1,
    *,
    base=(),
    size=256,
    docker=False,
    architecture="amd64",
    labels=None,
    annotations=None,
    created=None,
):
    """The same seed gives the same bytes. `layers` is a count or a list; `base` holds shared layers to go first."""
    own = [layer(f"{seed}/{n}", size) for n in range(layers)] if isinstance(layers, int) else layers
    blobs = (*base, *own)
    settings = {
        "architecture": architecture,
        "os": "linux",
        "config": {"Env": [f"SEED={seed}"], "Labels": labels or {}},
        "rootfs": {"type": "layers", "diff_ids": [digest_of(gzip.decompress(blob.data)) for blob in blobs]},
    }
    settings |= {"created": created} if created else {}
    config = Blob(_json(settings), "application/vnd.oci.image.config.v1+json")
    if docker:
        config = Blob(config.data, "application/vnd.docker.container.image.v1+json")
        blobs = tuple(Blob(blob.data, "application/vnd.docker.image.rootfs.diff.tar.gzip") for blob in blobs)
    return _manifest(DOCKER_MANIFEST if docker else OCI_MANIFEST, config, blobs, annotations=annotations)


def chart(name, version):
    """Laid out as Helm pushes one."""
    config = Blob(_json({"name": name, "version": version}), "application/vnd.cncf.helm.config.v1+json")
    content = Blob(layer(f"{name} {version}").data, "application/vnd.cncf.helm.chart.content.v1.tar+gzip")
    return _manifest(OCI_MANIFEST, config, (content,))


def index(*children, docker=False, subject=None, annotations=None):
    media_type = DOCKER_LIST if docker else OCI_INDEX
    entries = [child.descriptor | _platform(child) for child in children]
    body = _body(media_type, manifests=entries, subject=subject and subject.descriptor, annotations=annotations)
    return Manifest(body, media_type, children=children)


def multi_arch(seed, platforms=2, *, docker=False, **options):
    children = [image(f"{seed}/{a}", architecture=a, docker=docker, **options) for a in _ARCHITECTURES[:platforms]]
    return index(*children, docker=docker)


def referrer(subject, seed="signature", artifact_type="application/vnd.example.signature"):
    """An artifact that is attached to `subject`."""
    config = Blob(b"{}", "application/vnd.oci.empty.v1+json")
    payload = Blob(f"{seed} of {subject.digest}".encode(), artifact_type)
    return _manifest(OCI_MANIFEST, config, (payload,), artifactType=artifact_type, subject=subject.descriptor)


def referrer_tag(subject, suffix=""):
    """The OCI fallback tag of `subject`, or cosign's with a suffix such as `.sig`."""
    return subject.digest.replace(":", "-") + suffix


def schema1(seed, repository, tag="latest", layers=1):
    """A Docker schema 1 manifest, which names its own place. Its data is what is stored: no signature."""
    blobs = tuple(layer(f"{seed}/{n}") for n in range(layers))
    ids = [{"id": blob.digest.removeprefix("sha256:")} for blob in blobs]
    body = {
        "schemaVersion": 1,
        "name": repository,
        "tag": tag,
        "architecture": "amd64",
        "fsLayers": [{"blobSum": blob.digest} for blob in blobs],
        "history": [{"v1Compatibility": json.dumps(entry)} for entry in ids],
    }
    return Manifest(json.dumps(body, indent=3).encode(), SCHEMA1, layers=blobs)


def _manifest(media_type, config, layers, **fields):
    body = _body(media_type, config=config.descriptor, layers=[blob.descriptor for blob in layers], **fields)
    return Manifest(body, media_type, config, layers)


def _body(media_type, **fields):
    return _json({"schemaVersion": 2, "mediaType": media_type} | {k: v for k, v in fields.items() if v is not None})


def _json(value):
    return json.dumps(value, separators=(",", ":")).encode()


def _platform(manifest):
    architecture = manifest.config and json.loads(manifest.config.data).get("architecture")
    return {"platform": {"os": "linux", "architecture": architecture}} if architecture else {}


def split(reference):
    """The repository, and the tag or digest, which is empty if there is none."""
    repository, _, version = reference.partition("@" if "@" in reference else ":")
    return repository, version


def _by_digest(reference, manifest):
    return f"{split(reference)[0]}@{manifest.digest}"


# Through the registry


class PushRefused(Exception):
    """The registry didn't acknowledge a push."""


def push(registry, reference, manifest, *, mount_from=None):
    """Pushes as real clients do, skipping the blobs that a HEAD finds. Returns `repo@digest`."""
    repository, _ = split(reference)
    for child in manifest.children:
        push(registry, repository, child, mount_from=mount_from)
    for blob in manifest.blobs:
        push_blob(registry, repository, blob, mount_from=mount_from)
    return put_manifest(registry, reference, manifest)


def push_blob(registry, repository, blob, *, mount_from=None):
    """Says what it took: `found`, `mounted` or `uploaded`."""
    if registry.request("HEAD", f"/v2/{repository}/blobs/{blob.digest}").status == 200:
        return "found"
    query = f"?mount={blob.digest}&from={mount_from}" if mount_from else ""
    started = _expect(registry.request("POST", f"/v2/{repository}/blobs/uploads/{query}"), 201, 202)
    if started.status == 201:
        return "mounted"
    url = f"{started.headers['Location']}&digest={blob.digest}"
    _expect(registry.request("PUT", url, blob.data, {"Content-Type": "application/octet-stream"}), 201)
    return "uploaded"


def put_manifest(registry, reference, manifest):
    """The last step of a push, alone."""
    repository, version = split(reference)
    data = schema1_signing.sign(manifest.data) if manifest.media_type == SCHEMA1 else manifest.data
    path = f"/v2/{repository}/manifests/{version or manifest.digest}"
    _expect(registry.request("PUT", path, data, {"Content-Type": manifest.media_type}), 201)
    return _by_digest(reference, manifest)


def start_upload(registry, repository, data=b"half a layer"):
    """Leaves an upload unfinished, and returns the URL at which it can go on."""
    started = _expect(registry.request("POST", f"/v2/{repository}/blobs/uploads/"), 202)
    sent = registry.request("PATCH", started.headers["Location"], data, {"Content-Type": "application/octet-stream"})
    return _expect(sent, 202).headers["Location"]


def _expect(response, *statuses):
    if response.status not in statuses:
        raise PushRefused(f"{response.status} from {response.url}: {response.data.decode()}")
    return response


# Straight into storage


def blob_path(root, blob):
    algorithm, hexadecimal = getattr(blob, "digest", blob).split(":")
    return Path(root, "docker/registry/v2/blobs", algorithm, hexadecimal[:2], hexadecimal, "data")


def repository_path(root, repository):
    return Path(root, "docker/registry/v2/repositories", repository)


def layer_link(root, repository, blob):
    return _link(repository_path(root, repository) / "_layers", blob)


def revision_link(root, repository, manifest):
    return _link(repository_path(root, repository) / "_manifests/revisions", manifest)


def tag_link(root, repository, tag):
    return repository_path(root, repository) / "_manifests/tags" / tag / "current/link"


def _link(folder, blob):
    return folder / getattr(blob, "digest", blob).replace(":", "/") / "link"


def write(root, reference, manifest):
    """Leaves the files that `push` would leave, without a registry. Returns `repo@digest`."""
    repository, tag = split(reference)
    for child in manifest.children:
        write(root, repository, child)
    for blob in manifest.blobs:
        write_blob(root, blob, repository)
    write_blob(root, manifest)
    links = [revision_link(root, repository, manifest)]
    if tag and "@" not in reference:
        current = tag_link(root, repository, tag)
        links += [_link(current.parents[1] / "index", manifest), current]
    for link in links:
        write_link(link, manifest.digest)
    return _by_digest(reference, manifest)


def write_blob(root, blob, repository=None):
    """The data, and a layer link if a repository is given."""
    if not (path := blob_path(root, blob)).exists():
        _write(path, blob.data)
    if repository:
        write_link(layer_link(root, repository, blob), blob.digest)


def write_link(path, digest):
    _write(path, digest.encode())


def write_upload(root, repository, data=b"half a layer"):
    """An unfinished upload's folder."""
    folder = repository_path(root, repository) / "_uploads" / str(uuid.uuid4())
    _write(folder / "data", data)
    _write(folder / "startedat", _timestamp(datetime.now(UTC).timestamp()))
    return folder


def _write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def _timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ").encode()


def age(root, seconds):
    """Makes all that is under `root` that much older, including the start times of uploads."""
    for path in [Path(root), *Path(root).rglob("*")]:
        then = path.lstat().st_mtime - seconds
        if path.name == "startedat" and path.parents[1].name == "_uploads":
            path.write_bytes(_timestamp(then))
        os.utime(path, (then, then), follow_symlinks=False)


def snapshot(root, *, times=False):
    """Each file's digest by relative path. With `times`, also folders, and the mtime of everything."""
    found = {}
    for path in Path(root).rglob("*"):
        name = str(path.relative_to(root))
        content = digest_of(path.read_bytes()) if path.is_file() else None
        if times:
            found[name] = (content, path.lstat().st_mtime_ns)
        elif content:
            found[name] = content
    return found


def stored_blobs(root):
    """The size of each blob in storage, by digest."""
    paths = Path(root).glob("docker/registry/v2/blobs/*/*/*/data")
    return {f"{path.parents[2].name}:{path.parent.name}": path.stat().st_size for path in paths}


# Checks


def assert_pulls(registry, *references, fast=False):
    """Each image is whole: every manifest and blob, for all platforms, is served and matches its digest.

    A real client, crane, pulls it too, unless `fast` is set for checks in bulk.
    """
    for reference in (reference.removeprefix(f"{registry.host}/") for reference in references):
        repository, version = split(reference)
        is_schema1 = _fetch_whole(registry, repository, version or "latest", reference)["schemaVersion"] == 1
        if not fast:
            with tempfile.TemporaryDirectory() as layout:
                # crane can't unpack schema 1.
                command = ["manifest"] if is_schema1 else ["pull", "--format=oci"]
                registry.crane(*command, f"{registry.host}/{reference}", *([] if is_schema1 else [layout]))


def assert_gone(registry, *references):
    for reference in (reference.removeprefix(f"{registry.host}/") for reference in references):
        repository, version = split(reference)
        status = registry.request("GET", f"/v2/{repository}/manifests/{version or 'latest'}", headers=_ACCEPT).status
        assert status == 404, f"{reference} should be gone, but the registry answers {status}"


def _fetch_whole(registry, repository, version, reference):
    def fetch(kind, name):
        response = registry.request("GET", f"/v2/{repository}/{kind}/{name}", headers=_ACCEPT)
        assert response.status == 200, f"{reference} is not whole: {response.status} for {kind}/{name}"
        # Schema 1 is signed afresh for each answer, so its bytes never match its digest.
        if ":" in name and response.headers["Content-Type"] != SCHEMA1:
            assert digest_of(response.data) == name, f"{reference} is not whole: {kind}/{name} has other content"
        return response.data

    manifest = json.loads(fetch("manifests", version))
    for child in manifest.get("manifests", []):
        _fetch_whole(registry, repository, child["digest"], reference)
    for blob in filter(None, [manifest.get("config"), *manifest.get("layers", []), *manifest.get("fsLayers", [])]):
        fetch("blobs", blob.get("digest") or blob["blobSum"])
    return manifest
