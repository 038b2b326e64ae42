"""Why an image stays or goes. The plan says which; the marks, traced back, say why."""

import time
from collections import defaultdict
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from lowtide.image_names import ImageRef
from lowtide.units import format_duration
from lowtide_cleaner.gc.preview import Preview
from lowtide_cleaner.model import layout
from lowtide_cleaner.model.graph import follows_subject, top_manifests
from lowtide_cleaner.model.inventory import Damage, Repository
from lowtide_cleaner.model.layout import LAYER, MANIFEST, TAG, Key
from lowtide_cleaner.planning.mark import Deletable, Kept, damage_of, mark, mark_repository
from lowtide_cleaner.planning.plan import Candidate
from lowtide_cleaner.planning.rules import Verdict
from lowtide_cleaner.planning.usage import Use


class Cause(StrEnum):
    # These lead on to another.
    TAG = "tag"
    INDEX = "index"
    MANIFEST = "manifest"
    SUBJECT = "subject"
    # These end a chain.
    USE = "use"
    RULE = "rule"
    AGE = "age"
    UNMANAGED = "unmanaged"
    DAMAGE = "damage"
    STORAGE = "storage"
    GARBAGE = "garbage"


class Step(NamedTuple):
    cause: Cause
    text: str
    # What the next step is about.
    through: ImageRef | None = None
    uses: tuple[Use, ...] = ()


class Answer(NamedTuple):
    name: ImageRef
    chain: list[Step]
    # The objects that name it, whatever the chain says.
    uses: list[Use]
    frees: int = 0
    # For a tag that goes: why its manifest does not.
    manifest_chain: tuple[Step, ...] = ()

    @property
    def goes(self) -> bool:
        return self.chain[-1].cause is Cause.GARBAGE


class Causes:
    def __init__(self, found: Preview) -> None:
        self.inventory, self._found, self._now = found.inventory, found, time.time_ns()
        self._to_delete = {item.key for item in found.plan.items if item.kind in (TAG, MANIFEST, LAYER)}
        self._candidates = {candidate.key: candidate for candidate in found.plan.candidates}
        self._marked: dict[str, tuple[Verdict | None, Kept]] = {}
        self._parents: dict[str, dict[str, Step]] = {}

    def images_in(self, repository: Repository) -> list[ImageRef]:
        """Its tags, and the manifests that no tag or index holds, now or after a run."""
        name, inventory = repository.name, self.inventory
        tags = [ImageRef(name, tag, repository.tags[tag].target) for tag in sorted(repository.tags)]
        tagged = {tag.digest for tag in tags}
        staying = [digest for digest in repository.manifests if (MANIFEST, name, digest) not in self._to_delete]
        untagged = {
            *top_manifests(inventory, repository.manifests, tagged),
            *top_manifests(inventory, staying, {tag.digest for tag in tags if not self.goes(tag)}),
            *(digest for digest in repository.manifests if digest in inventory.unreadable and digest not in tagged),
        }
        return tags + [ImageRef(name, None, digest) for digest in sorted(untagged)]

    def goes(self, name: ImageRef) -> bool:
        return self._key(name) in self._to_delete

    def explain(self, name: ImageRef) -> Answer:
        chain, usage = self._chain(name), self._found.usage
        candidate: Candidate | None = self._candidates.get(self._key(name))
        if self.goes(name):
            manifest = name._replace(tag=None)
            stays = name.tag and name.digest in self.inventory.repositories[name.repository].manifests
            rest = tuple(self._chain(manifest)) if stays and not self.goes(manifest) else ()
            return Answer(name, chain, [], candidate.bytes if candidate else 0, rest)
        by_tag = usage.of_tag(name.repository, name.tag) if name.tag else None
        uses = [*chain[-1].uses, *(by_tag or ()), *usage.digests.get(name.digest, ())]
        return Answer(name, chain, list(dict.fromkeys(uses)))

    def _key(self, name: ImageRef) -> Key:
        if name.tag:
            return TAG, name.repository, name.tag
        is_manifest = name.digest in self.inventory.repositories[name.repository].manifests
        return MANIFEST if is_manifest else LAYER, name.repository, name.digest

    def _chain(self, name: ImageRef) -> list[Step]:
        step = self._why_it_goes if self.goes(name) else self._why_it_stays
        chain, seen = [step(name)], {name}
        # Signatures in two repositories may name each other.
        while (following := chain[-1].through) and following not in seen:
            seen.add(following)
            chain.append(step(following))
        return chain

    def _why_it_goes(self, name: ImageRef) -> Step:
        key = self._key(name)
        if candidate := self._candidates.get(key):
            return Step(Cause.GARBAGE, candidate.reason + (f" ({candidate.owner})" if candidate.owner else ""))
        if parent := self._parents_in(name.repository).get(name.digest):
            return parent
        if (manifest := self.inventory.manifests.get(name.digest)) and manifest.is_receipt:
            return Step(Cause.GARBAGE, f"it is the receipt of {manifest.subject}, which does not stay")
        return Step(Cause.GARBAGE, "no manifest needs it" if key[0] == LAYER else "its data is gone")

    def _parents_in(self, repository: str) -> dict[str, Step]:
        """For each digest that goes with a candidate, the step towards that."""
        if repository not in self._parents:
            parents = self._parents[repository] = {}
            names = [
                ImageRef(image.repository, image.tag, image.digest)
                for image in self._candidates_by_repository[repository]
            ]
            for name in names:
                if name.tag:
                    parents.setdefault(name.digest, _tagged(name))
            pending = [name._replace(tag=None) for name in names]
            while pending:
                name = pending.pop()
                if (manifest := self.inventory.manifests.get(name.digest)) and self.goes(name):
                    for digests, cause in (manifest.children, Cause.INDEX), (manifest.blobs, Cause.MANIFEST):
                        for digest in digests:
                            if digest not in parents:
                                parents[digest] = _part_of(cause, name)
                                pending.append(name._replace(digest=digest))
        return self._parents[repository]

    def _why_it_stays(self, name: ImageRef) -> Step:
        verdict, kept = self._mark(name.repository)
        match kept.tags.get(name.tag) if name.tag else kept.digests.get(name.digest):
            case ("use", list(uses)):
                return _used(uses)
            case ("tag", str(tag)):
                return _tagged(name._replace(tag=tag))
            case ("child" | "blob" as link, str(parent)):
                return _part_of(
                    Cause.INDEX if link == "child" else Cause.MANIFEST, ImageRef(name.repository, None, parent)
                )
            case ("subject", str(subject)):
                return self._attached(ImageRef(name.repository, None, subject), kept)
            case ("damage", _):
                found = self._damaged_links.get(name.repository) or damage_of(self.inventory, name.repository, kept)
                where = f": {max(found).problem}, {max(found).path}" if found else ""
                return Step(Cause.DAMAGE, f"damage in its repository might refer to it{where}")
            case ("root", _):
                return self._not_deletable(name, verdict)
        return Step(Cause.STORAGE, "on this storage, an online run leaves a manifest's link while its data stays")

    def _attached(self, subject: ImageRef, kept: Kept) -> Step:
        if subject.digest not in kept.digests:
            if uses := self._found.usage.digests.get(subject.digest):
                return _used(uses, f"it is attached to {subject.digest}, which is used by")
            if subject.digest not in self._homes:
                return Step(Cause.DAMAGE, f"its subject {subject.digest} may be in a folder that cannot be read")
            subject = subject._replace(repository=self._homes[subject.digest])
        return Step(Cause.SUBJECT, f"it is attached to {subject}", subject)

    def _not_deletable(self, name: ImageRef, verdict: Verdict | None) -> Step:
        repository, (kind, _, key) = self.inventory.repositories[name.repository], self._key(name)
        if kind != LAYER:
            if not self._found.sees_cluster:
                return Step(Cause.UNMANAGED, "without a cluster, no rule applies")
            if not verdict:
                return Step(Cause.UNMANAGED, "no profile or policy manages its repository")
            may_go = verdict.lets_go(repository, key) if name.tag else key in verdict.manifests
            if not may_go:
                return Step(Cause.RULE, verdict.kept_because(key) or "no rule removes it")
        link = repository.link(kind, key)
        age = format_duration(max(self._now - link.mtime, 0) / 1e9 if link else 0)
        return Step(Cause.AGE, f"it was pushed {age} ago, within gc.minAge")

    def _mark(self, name: str) -> tuple[Verdict | None, Kept]:
        if name not in self._marked:
            inventory, rules, usage = self.inventory, self._found.rules, self._found.usage
            repository = inventory.repositories[name]
            verdict = rules.judge(inventory, repository)
            deletable = rules.deletable_in(inventory, repository, verdict)
            kept = mark_repository(inventory, repository, deletable, usage, ())
            if kept.foreign_subjects:
                kept = mark_repository(inventory, repository, deletable, usage, self._homes)
            if dependents := self._with_dependents(repository, deletable):
                # A signature that no rule exposes is a root, but what keeps its subject is the better answer.
                through = mark_repository(inventory, repository, dependents, usage, ())
                kept.tags.update(through.tags)
                kept.digests.update(through.digests)
            self._marked[name] = verdict, kept
        return self._marked[name]

    def _with_dependents(self, repository: Repository, deletable: Deletable) -> Deletable | None:
        """Also exposes children and referrers. None if they all are already."""
        tags = {tag for tag in repository.tags if follows_subject(repository, tag)}
        digests: set[str] = set()
        for digest in repository.manifests:
            if manifest := self.inventory.manifests.get(digest):
                digests.update(manifest.children)
                if manifest.subject:
                    digests.add(digest)
        digests.update(repository.tags[tag].target for tag in tags)
        if tags.issubset(deletable.tags) and digests.issubset(deletable.manifests):
            return None
        return deletable._replace(tags=tags.union(deletable.tags), manifests=digests.union(deletable.manifests))

    @cached_property
    def _homes(self) -> dict[str, str]:
        """For each digest that stays, a repository in which it does."""
        inventory, homes = self.inventory, dict[str, str]()

        def deletable_in(repository: Repository) -> Deletable:
            return self._found.rules.deletable_in(inventory, repository, self._found.rules.judge(inventory, repository))

        needed = mark(inventory, self._found.usage, deletable_in).needed
        for name, repository in inventory.repositories.items():
            kept = mark_repository(inventory, repository, deletable_in(repository), self._found.usage, needed)
            homes.update(dict.fromkeys(kept.digests, name))
        return homes

    @cached_property
    def _candidates_by_repository(self) -> dict[str, list[Candidate]]:
        found = defaultdict(list)
        for candidate in self._found.plan.candidates:
            found[candidate.repository].append(candidate)
        return found

    @cached_property
    def _damaged_links(self) -> dict[str, list[Damage]]:
        found = defaultdict(list)
        for damage in self._found.plan.damage:
            found[layout.repository_of(damage.path)].append(damage)
        return found


def _used(uses: list[Use], lead: str = "used by") -> Step:
    others = " and others" if len(uses) > 1 else ""
    return Step(Cause.USE, f"{lead} {uses[0].who} ({uses[0].field}){others}", uses=tuple(uses))


def _tagged(tag: ImageRef) -> Step:
    return Step(Cause.TAG, f"it is tagged {tag}", tag)


def _part_of(cause: Cause, parent: ImageRef) -> Step:
    return Step(cause, f"it is part of the {cause} {parent}", parent)
