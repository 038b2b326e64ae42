"""The images in quarantine, and where their parts are.

One image may be spread over several runs: a later one takes the layers that it shared with an image that stayed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from lowtide.image_names import ImageRef
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.completeness import MissingPart
from lowtide_cleaner.model.graph import referrers_in, subject_of, top_manifests
from lowtide_cleaner.model.inventory import Inventory, Link, Repository
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, MISSING_FILE, TAG, UPLOAD, Item, Key
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.storage import Storage, survey


class HeldImage(NamedTuple):
    repository: str
    tag: str | None
    digest: str
    # The run that holds it, or "" for one that is in the registry.
    run: str = ""

    @property
    def name(self) -> str:
        return str(ImageRef(self.repository, self.tag, self.digest))


class HeldPart(NamedTuple):
    journal: Journal
    number: int
    # The digest that a link holds.
    target: str = ""

    @property
    def item(self) -> Item:
        return self.journal.items[self.number]


class Parts(NamedTuple):
    """What must come back for an image to be whole, each after what it needs, and what is nowhere."""

    held: list[HeldPart]
    missing: list[MissingPart]


class QuarantineContents:
    """`journals` come oldest first. `live` saves a scan of the store."""

    def __init__(self, storage: Storage, journals: Sequence[Journal], live: Inventory | None = None) -> None:
        self._storage, self.journals = storage, journals
        self.live = live or survey.scan(storage)
        # The newest copy first.
        self._parts: dict[Key, list[HeldPart]] = defaultdict(list)
        # The store with every quarantine put back.
        self._all = Inventory(blobs=self.live.blobs, manifests=dict(self.live.manifests))
        for journal in reversed(self.journals):
            self._add(journal)
        self._read_manifests()
        self._referrers = self._held_referrers()

    def images(self) -> list[HeldImage]:
        """Those of the newest run first. Referrers whose subject is held are part of it."""
        tags: list[HeldImage] = []
        manifests: dict[tuple[str, str], list[str]] = defaultdict(list)
        for (kind, repository, name), parts in self._parts.items():
            for part in parts:
                if kind == TAG:
                    tags.append(HeldImage(repository, name, part.target, part.journal.run))
                elif kind == MANIFEST:
                    manifests[repository, part.journal.run].append(name)
        tagged: dict[tuple[str, str], set[str]] = defaultdict(set)
        for image in tags:
            tagged[image.repository, image.run].add(image.digest)
        untagged = [
            HeldImage(repository, None, digest, run)
            for (repository, run), digests in manifests.items()
            for digest in top_manifests(self._all, digests, tagged[repository, run])
        ]
        held = {(digest, run) for (_, run), digests in manifests.items() for digest in digests}
        found = [
            each for each in tags + untagged if (subject_of(self._all, each.tag, each.digest), each.run) not in held
        ]
        age = {journal.run: -place for place, journal in enumerate(self.journals)}
        return sorted(found, key=lambda image: (age[image.run], image.name))

    def live_images(self) -> list[HeldImage]:
        return [
            HeldImage(repository.name, tag, link.target)
            for repository in self.live.repositories.values()
            for tag, link in repository.tags.items()
            if link.target
        ]

    def live_tag(self, image: HeldImage) -> Link | None:
        return self._live(image.repository).tags.get(image.tag or "")

    def tag_of(self, image: HeldImage) -> HeldPart | None:
        parts = self._parts.get((TAG, image.repository, image.tag or ""), ())
        return next((part for part in parts if part.journal.run == image.run), None)

    def has_live_manifest(self, repository: str, digest: str) -> bool:
        return digest in self._live(repository).manifests

    def holds_manifest(self, repository: str, digest: str) -> bool:
        return (MANIFEST, repository, digest) in self._parts

    def parts_of(self, image: HeldImage | ImageRef) -> Parts:
        """Without its tag, and with those of its referrers that are whole."""
        return self._gather(image.repository, image.digest, set())

    def displaced_among(self, parts: Iterable[HeldPart]) -> list[HeldImage]:
        """The referrers that come back with `parts`, but without their tags, as those were written anew."""
        back = {part.item.key for part in parts}
        return [
            HeldImage(tag.item.repository, tag.item.name, tag.target, tag.journal.run)
            for tag in chain.from_iterable(self._referrers.values())
            if tag.item.kind == TAG and tag.item.key not in back and (MANIFEST, tag.item.repository, tag.target) in back
        ]

    def parts_of_layer(self, layer: HeldImage) -> Parts:
        found = Parts([], [])
        self._need_layer(found, layer.repository, layer.digest)
        return found

    def _gather(self, repository: str, top: str, seen: set[tuple[str, str]]) -> Parts:
        found = Parts([], [])
        # Each manifest is met twice: its link comes back after all that hangs on it.
        pending = [(top, False)]
        while pending:
            digest, last = pending.pop()
            if last:
                self._add_referrers(found, repository, digest, seen)
                self._need_link(found, MANIFEST, repository, digest)
            elif (repository, digest) not in seen:
                seen.add((repository, digest))
                pending.append((digest, True))
                pending += [(child, False) for child in self._need_content(found, repository, digest)]
        return found

    def _need_content(self, found: Parts, repository: str, digest: str) -> tuple[str, ...]:
        """Returns the manifest's children."""
        data = self._data_of(repository, digest)
        manifest, unreadable = self._all.manifests.get(data), self._all.unreadable.get(data)
        if unreadable or not manifest:
            found.missing.append(
                MissingPart(BLOB, "", data, unreadable.problem if unreadable else "the manifest is missing")
            )
            return ()
        self._need_data(found, data, "the manifest's data is missing")
        for blob in manifest.blobs:
            layer = Parts([], [])
            self._need_layer(layer, repository, blob)
            if not layer.missing or blob not in manifest.foreign:
                found.held.extend(layer.held)
                found.missing.extend(layer.missing)
        # A sparse index names platforms that were never pushed.
        return tuple(child for child in manifest.children if self._is_linked(repository, child))

    def _is_linked(self, repository: str, digest: str) -> bool:
        both = self._all.repository(repository)
        return digest in both.manifests or digest in both.layers or digest in self._live(repository).layers

    def _need_layer(self, found: Parts, repository: str, digest: str) -> None:
        self._need_link(found, LAYER, repository, digest)
        self._need_data(found, self._data_of(repository, digest), "the layer's data is missing")

    def _add_referrers(self, found: Parts, repository: str, subject: str, seen: set[tuple[str, str]]) -> None:
        for part in self._referrers.get(subject, ()):
            kind, home, name = part.item.key
            # A repository that has the subject too has referrers of its own. One that has not only keeps signatures.
            if home != repository and subject in self._all.repository(home).manifests:
                continue
            trial = set(seen)
            referrer = self._gather(home, part.target if kind == TAG else name, trial)
            if not referrer.missing:
                seen |= trial
                found.held.extend(referrer.held)
                if kind == TAG and name not in self._live(home).tags:
                    found.held.append(part)

    def _need_link(self, found: Parts, kind: str, repository: str, digest: str) -> None:
        # Distribution 2.8 also serves a manifest that is linked as a layer.
        for each in dict.fromkeys((kind, LAYER)):
            if (link := self._live(repository).link(each, digest)) and link.target:
                return
            if parts := self._parts.get((each, repository, digest)):
                found.held.append(parts[0])
                return
        found.missing.append(MissingPart(kind, repository, digest, f"the {kind}'s link is missing or damaged"))

    def _need_data(self, found: Parts, digest: str, problem: str) -> None:
        if digest in self.live.blobs and self._storage.exists(layout.blob_file(digest)):
            return
        if held := self._held_blob(digest, 1):
            found.held.append(held[0])
        else:
            found.missing.append(MissingPart(BLOB, "", digest, problem))

    def _held_blob(self, digest: str, limit: int) -> tuple[HeldPart, bytes] | None:
        for part in self._parts.get((BLOB, "", digest), ()):
            # A purge that was cut off leaves folders without their data.
            with suppress(FileNotFoundError):
                return part, part.journal.quarantine.read_blob(part.number, part.item, limit)
        return None

    def _add(self, journal: Journal) -> None:
        items = {number: item for number, item in journal.held().items() if item.kind != UPLOAD}
        links = journal.quarantine.links(items)
        for number, item in items.items():
            if item.kind == BLOB:
                self._parts[item.key].append(HeldPart(journal, number))
            elif (link := links[number]).target and link.mtime != MISSING_FILE:
                self._parts[item.key].append(HeldPart(journal, number, link.target))
                self._all.repository(item.repository).add_link(item.kind, item.name, link)

    def _read_manifests(self) -> None:
        for name, repository in self.live.repositories.items():
            both = self._all.repository(name)
            both.manifests.update(repository.manifests)
            both.tags.update(repository.tags)
            if aliases := repository.anomalies.aliases:
                both.edit_anomalies().aliases.update(aliases)
        survey.read_manifests(self._all, self._read_blobs)

    def _read_blobs(self, digests: Collection[str], limit: int) -> Iterator[tuple[str, bytes | OSError]]:
        for digest, data in self._storage.read_blobs(digests, limit):
            held = self._held_blob(digest, limit) if isinstance(data, FileNotFoundError) else None
            yield digest, held[1] if held else data

    def _held_referrers(self) -> dict[str, list[HeldPart]]:
        """By subject, the newest copy of each one's tag or manifest link."""
        held, referrers = Inventory(manifests=self._all.manifests), defaultdict[str, list[HeldPart]](list)
        for (kind, repository, name), parts in self._parts.items():
            if kind in (TAG, MANIFEST):
                held.repository(repository).add_link(kind, name, Link(parts[0].target, 0))
        for name, links in held.repositories.items():
            for subject, found in referrers_in(held, links).items():
                keys = [(TAG if tag else MANIFEST, name, tag or digest) for tag, digest in found if digest != subject]
                referrers[subject] += [self._parts[key][0] for key in keys]
        return referrers

    def _data_of(self, repository: str, digest: str) -> str:
        return self._all.repository(repository).anomalies.aliases.get(digest, digest)

    def _live(self, repository: str) -> Repository:
        return self.live.repositories.get(repository) or Repository(repository)
