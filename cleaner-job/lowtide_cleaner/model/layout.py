"""Where distribution keeps things, relative to the root of its storage."""

import re
from sys import intern
from typing import Final, NamedTuple

from lowtide.image_names import is_digest, is_repository, is_tag

V2 = "docker/registry/v2"
TREE_FOLDERS = ("docker", "docker/registry", V2)
BLOBS = f"{V2}/blobs"
REPOSITORIES = f"{V2}/repositories"
OWN = "lowtide"
RUNS = f"{OWN}/runs"

ALGORITHMS = ("sha256", "sha384", "sha512")
is_upload = re.compile("[A-Za-z0-9][A-Za-z0-9_.=-]*").fullmatch

TAG: Final = "tag"
MANIFEST: Final = "manifest"
LAYER: Final = "layer"
UPLOAD: Final = "upload"
BLOB: Final = "blob"
# What makes an image findable goes before what it needs, so that a client never finds half of one.
REMOVAL_ORDER = (TAG, MANIFEST, LAYER, UPLOAD, BLOB)

FOLDERS = {TAG: "_manifests/tags", MANIFEST: "_manifests/revisions", LAYER: "_layers", UPLOAD: "_uploads"}
# The file in an item's folder that matters.
FILES = {TAG: "current/link", MANIFEST: "link", LAYER: "link", UPLOAD: "data", BLOB: "data"}

# The `mtime` of an item whose folder lacks its file. The registry's own DELETE leaves such folders.
MISSING_FILE = -1

# The kind, repository and name of an item.
Key = tuple[str, str, str]


class Item(NamedTuple):
    """One folder that a run may remove, as it was when the plan was made."""

    kind: str
    repository: str
    # A tag, a digest or an upload's id.
    name: str
    # In nanoseconds. A link that is written again has another.
    mtime: int
    # The digest that a link holds, where its name doesn't say it.
    target: str = ""
    size: int = 0

    @property
    def key(self) -> Key:
        return self.kind, self.repository, self.name

    @property
    def folder(self) -> str:
        return folder_of(self.kind, self.repository, self.name)

    @property
    def file(self) -> str:
        return f"{self.folder}/{FILES[self.kind]}"

    def is_valid(self) -> bool:
        """Whether its path is sure to lie in the registry's tree."""
        if self.kind == BLOB:
            return bool(is_digest(self.name))
        is_name = {TAG: is_tag, MANIFEST: is_digest, LAYER: is_digest, UPLOAD: is_upload}.get(self.kind)
        return bool(is_name and is_name(self.name) and is_repository(self.repository))


def folder_of(kind: str, repository: str, name: str) -> str:
    if kind == BLOB:
        return f"{BLOBS}/{name[:6]}/{name[7:9]}/{name[7:]}"
    return f"{REPOSITORIES}/{repository}/{FOLDERS[kind]}/{name.replace(':', '/')}"


def file_of(kind: str, repository: str, name: str) -> str:
    return f"{folder_of(kind, repository, name)}/{FILES[kind]}"


def blob_file(digest: str) -> str:
    return f"{folder_of(BLOB, '', digest)}/data"


def repository_of(path: str) -> str:
    """The repository that a path lies in, or ""."""
    return path[len(REPOSITORIES) + 1 :].partition("/_")[0] if path.startswith(REPOSITORIES) else ""


def link_target(content: bytes) -> str:
    """The digest in a link, or "" if the registry would find none there."""
    text = content.decode("latin-1")
    return intern(text) if is_digest(text) else ""
