"""Copying an image whole: every platform, with its signatures and attachments, under the same digests.

Whatever the target has is read from there, so an image that is whole needs nothing of upstream.
"""

import json
from collections.abc import Container, Iterable
from functools import partial
from typing import NamedTuple

from lowtide.datasets.status import Served
from lowtide.errors import LowtideError, Refused
from lowtide.resources import Object
from lowtide_cleaner.model import manifests
from lowtide_cleaner.model.manifests import MAX_INDEX_DEPTH, OCI_INDEX, SIGNATURE_SUFFIXES, Manifest, referrers_tag
from lowtide_cleaner.registry.repository import Document, Repository, sha256
from lowtide_cleaner.runtime.parallel import in_parallel
from lowtide_cleaner.transfer import signatures
from lowtide_cleaner.transfer.target import Target

_BLOBS_AT_ONCE = 6
_MOST_MANIFESTS, _MOST_BYTES = 2000, 32 << 20
_IMAGE_CONFIGS = ("application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json")


class Read(NamedTuple):
    document: Document
    manifest: Manifest

    @classmethod
    def of(cls, document: Document, where: Repository) -> "Read":
        manifest = manifests.parse(document.digest, document.data) if b'"fsLayers"' not in document.data else None
        if not isinstance(manifest, Manifest):
            problem = manifest.problem if manifest else "it has Docker's old schema 1, so push it there anew"
            raise LowtideError(f"Cannot use {where}@{document.digest}: {problem}.")
        stated = json.loads(document.data).get("mediaType")
        return cls(document._replace(media_type=stated or document.media_type), manifest)

    @property
    def blobs(self) -> dict[str, int]:
        """Their sizes. Foreign layers stay where they are."""
        sizes = manifests.sizes_in(self.document.data)
        return {blob: sizes.get(blob, 0) for blob in self.manifest.blobs if blob not in self.manifest.foreign}

    @property
    def is_image(self) -> bool:
        return (json.loads(self.document.data).get("config") or {}).get("mediaType") in _IMAGE_CONFIGS


class ImageCopy:
    def __init__(self, upstream: Repository, target: Target) -> None:
        self._upstream, self._target = upstream, target
        # Each after its children.
        self._read: dict[str, Read] = {}
        self._tags: dict[str, str] = {}
        # By subject, the lists of referrers that are to be written.
        self._lists: dict[str, Document] = {}
        # The configs of joined signatures by their digests, and the manifests that those take the place of.
        self._configs: dict[str, bytes] = {}
        self._displaced: list[Document] = []

    def run(self, digest: str, tag: str, attachments: int | None = None) -> Served:
        """Upstream is asked what is attached, unless the target has the number of `attachments` that it had."""
        self._add(digest)
        own = dict(self._read)
        if attachments is not None:
            self._attach(own, [self._target])
        if attachments is None or len(self._read) - len(own) < attachments:
            self._read, self._tags, self._lists = dict(own), {}, {}
            self._attach(own, [self._target, self._upstream])
        # The tag comes last, so that nobody sees the image without its signatures.
        self._tags[tag] = digest
        blobs = {blob: size for read in self._read.values() for blob, size in read.blobs.items()}
        self._send(blobs, own)
        self._publish(own, tag)
        return Served(
            digest=digest,
            bytes=sum(blobs.values()) + sum(len(read.document.data) for read in self._read.values()),
            attachments=len(self._read) - len(own),
            runnable=any(read.is_image for read in own.values()),
        )

    def _add(self, digest: str, depth: int = 0) -> None:
        if digest in self._read:
            return
        held = sum(len(read.document.data) for read in self._read.values())
        if depth > MAX_INDEX_DEPTH or len(self._read) >= _MOST_MANIFESTS or held > _MOST_BYTES:
            raise LowtideError(f"{self._upstream} is past the limits: {_MOST_MANIFESTS:,} manifests, 32 MiB, 32 deep.")
        if not (document := self._stored(digest)):
            self._target.missing.add(digest)
            document = self._fetched(digest)
        read = Read.of(document, self._upstream)
        for child in read.manifest.children:
            self._add(child, depth + 1)
        self._read[digest] = read

    def _fetched(self, digest: str) -> Document:
        if not (document := self._upstream.manifest(digest)):
            raise LowtideError(f"{self._upstream} has no manifest {digest}.")
        return document

    def _stored(self, digest: str) -> Document | None:
        try:
            return self._target.manifest(digest)
        except Refused:
            # It answers 500 for a manifest whose data is gone. If it is down altogether, this raises.
            self._target.has(digest)
            return None

    def _attach(self, subjects: Iterable[str], places: list[Repository]) -> None:
        """What is attached may have attachments of its own."""
        pending = list(subjects)
        while pending:
            known = set(self._read)
            for subject, (tags, referrers) in zip(
                pending, list(in_parallel(partial(_attached, places), pending)), strict=True
            ):
                chosen = {tag: self._signatures(tag, digests[0], digests[-1]) for tag, digests in tags.items()}
                for digest in (*chosen.values(), *referrers):
                    self._add(digest)
                self._tags |= chosen
                self._target.has_new_signatures |= any(chosen[tag] != digests[0] for tag, digests in tags.items())
                if referrers:
                    self._list_referrers(subject, referrers)
            pending = [digest for digest in self._read if digest not in known]

    def _signatures(self, tag: str, here: str, there: str) -> str:
        """What one of cosign's tags is to point to. Upstream's replace a copy, and join what someone has signed here.

        The joined manifest gets no receipt, so that the next refresh takes it for someone else's too.
        """
        if here == there or not (stored := self._target.manifest(here)) or self._target.has_claimed(stored):
            return there
        stored = Read.of(stored, self._target).document
        arriving = Read.of(self._fetched(there), self._upstream).document
        document, config = signatures.join(tag, stored, arriving)
        if document is not stored:
            self._displaced.append(stored)
        if config:
            self._read[document.digest], self._configs[sha256(config)] = Read.of(document, self._target), config
        return document.digest

    def _list_referrers(self, subject: str, referrers: dict[str, Object]) -> None:
        """distribution has no referrers API, so clients look for an index under a tag."""
        if _listed_under(self._target, subject).keys() != referrers.keys():
            self._lists[subject] = Document.of({"mediaType": OCI_INDEX, "manifests": list(referrers.values())})

    def _send(self, blobs: dict[str, int], own: Container[str]) -> None:
        target = self._target

        def send(digest: str) -> None:
            config = self._configs.get(digest)
            target.add(digest, blobs[digest], lambda: [config] if config else self._upstream.blob(digest))

        found = in_parallel(lambda digest: target.find(digest, blobs[digest]), blobs)
        lacking = [digest for digest, is_there in zip(blobs, found, strict=True) if not is_there]
        self._check_attachments(lacking, own)
        target.check_room(sum(map(blobs.__getitem__, lacking)))
        list(in_parallel(send, sorted(lacking, key=blobs.__getitem__, reverse=True), _BLOBS_AT_ONCE))

    def _check_attachments(self, lacking: list[str], own: Container[str]) -> None:
        """Upstream can't put back what was attached here."""
        names = {digest: f":{tag}" for tag, digest in self._tags.items()}
        to_fetch = set(lacking) - self._configs.keys()
        for digest, read in self._read.items():
            if digest in own or digest in self._target.missing:
                continue
            for blob in to_fetch.intersection(read.blobs):
                if self._upstream.size_of(blob) is None:
                    raise LowtideError(
                        f"The attachment {self._target.name}{names.get(digest, f'@{digest}')} lacks the blob {blob}, "
                        "and so does upstream. Push that blob again, replace the attachment, or delete its manifest "
                        f"{digest} with a client such as crane."
                    )

    def _publish(self, own: Container[str], own_tag: str) -> None:
        """Attachments that were here already may be someone else's, so they get no receipt."""
        target = self._target
        copied = {each: read.document for each, read in self._read.items() if each in own or each in target.missing}
        target.claim([copied.pop(self._tags[own_tag])], own_tag)
        target.claim([*copied.values(), *self._lists.values()])
        for digest in filter(target.missing.__contains__, self._read):
            target.put_manifest(self._read[digest].document)
            if not self._stored(digest):
                raise LowtideError(f"The registry took the manifest {digest}, but does not serve it. Restart it.")
            target.added.add(digest)
        for subject, index in self._lists.items():
            target.point(referrers_tag(subject), index)
        for tag, digest in self._tags.items():
            target.point(tag, self._read[digest].document)
        # Not earlier, or the Job after one that was cut off would take them for copies, and replace them.
        target.claim(self._displaced)


def _attached(places: list[Repository], subject: str) -> tuple[dict[str, list[str]], dict[str, Object]]:
    """cosign's tags with their digests in the order of the places, and the descriptors of the referrers."""
    tags, referrers = dict[str, list[str]](), dict[str, Object]()
    for place in places:
        for tag in (referrers_tag(subject) + suffix for suffix in SIGNATURE_SUFFIXES):
            if digest := place.resolve(tag):
                tags.setdefault(tag, []).append(digest)
        referrers |= _listed_under(place, subject)
        for page in place.referrers(subject):
            referrers |= _entries(Document(sha256(page), OCI_INDEX, page), place)
    return tags, referrers


def _listed_under(place: Repository, subject: str) -> dict[str, Object]:
    """Some tools tag an image with its own digest. That is no list of referrers."""
    digest = place.resolve(referrers_tag(subject))
    index = place.manifest(digest) if digest and digest != subject else None
    return _entries(index, place) if index else {}


def _entries(index: Document, place: Repository) -> dict[str, Object]:
    children = Read.of(index, place).manifest.children
    return {
        entry["digest"]: entry for entry in json.loads(index.data).get("manifests") or () if entry["digest"] in children
    }
