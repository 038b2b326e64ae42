"""Removing named images, or only untagged ones, by the same run as any cleanup."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from lowtide.errors import Reason, Refused
from lowtide.image_names import ImageRef
from lowtide.names import KEEP_LABEL
from lowtide.units import first_few
from lowtide_cleaner.cli.wiring import MakeSurroundings, clean
from lowtide_cleaner.cluster.barrier.cleanup_run import CleanupRun
from lowtide_cleaner.cluster.barrier.maintenance import Maintenance
from lowtide_cleaner.cluster.barrier.registry_control import RegistryControl
from lowtide_cleaner.cluster.cluster import Cluster
from lowtide_cleaner.cluster.usage import ClusterSurroundings, ClusterView
from lowtide_cleaner.cluster.usage.identity import Accepted
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.gc.preview import Preview, preview
from lowtide_cleaner.gc.run import Options
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.labels import Labels
from lowtide_cleaner.model.layout import MANIFEST, TAG, Item
from lowtide_cleaner.model.manifests import MISSING
from lowtide_cleaner.planning.ownership import Ownership
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.planning.rules import Rules, Verdict
from lowtide_cleaner.planning.selection import NamedRules, Selection, find, needed, parse
from lowtide_cleaner.planning.usage import Usage, Use
from lowtide_cleaner.storage import Storage
from lowtide_cleaner.storage.labels import LabelReader
from lowtide_cleaner.storage.opening import open_registry

if TYPE_CHECKING:
    from lowtide_cleaner.cli.invocation import Invocation


@dataclass
class Deletion:
    names: Sequence[str]
    force: bool = False
    # Whether to pass over an image that is missing or must stay, in place of refusing them all.
    skip: bool = False
    # What the user agreed to. Nothing else may go.
    shown: Collection[Item] | None = None
    # From the last plan: the names that were passed over, and those that only force lets go, each with the cause.
    skipped: dict[str, Refused] = field(default_factory=dict)
    forced: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in self.names:
            parse(name)

    def select(self, inventory: Inventory, usage: Usage, labels: LabelReader, cutoff: int, now: int) -> Selection:
        self.skipped, self.forced, self._images = {}, {}, dict[str, ImageRef]()
        for name in self.names:
            if image := find(inventory, name):
                self._images[name] = image
            else:
                self._pass_over(
                    name, Refused(Reason.IMAGE_NOT_FOUND, f"{name} is not stored. `lowtide ls` shows what is.")
                )
        labels.fetch({image.digest for image in self._images.values()})
        while True:
            # One that stays may keep another.
            selection = Selection(inventory, self._images.values(), cutoff, now)
            for name, image in list(self._images.items()):
                uses = selection.uses(image, usage)
                # An image whose manifest is gone has no labels, and nothing left to keep.
                own = Labels() if inventory.unreadable.get(image.digest) == MISSING else labels.of(image.digest)
                if refusal := selection.obstacle(image) or self._unless_forced(name, uses, own):
                    self._pass_over(name, refusal)
            if len(set(self._images.values())) == len(selection.images):
                self._selection = selection
                return selection

    def finish(self, plan: Plan) -> None:
        """Narrows the plan, and refuses one that is less than was asked for or more than was shown."""
        self._selection.narrow(plan)
        to_delete = {item.key for item in plan.items}
        for name, image in list(self._images.items()):
            key = (TAG, image.repository, image.tag) if image.tag else (MANIFEST, image.repository, image.digest)
            if key not in to_delete:
                shared = "its data stays for another repository. On S3 that takes gc.mode: ReadOnly"
                other = "something else needs it. `lowtide why` says what"
                self._pass_over(name, needed(image, shared if plan.shared_manifests else other))
        if self.shown is not None and not set(plan.items).issubset(self.shown):
            raise Refused(Reason.IMAGE_CHANGED, "The images have changed since they were shown. Run the command again.")

    def _unless_forced(self, name: str, uses: list[Use], labels: Labels) -> Refused | None:
        if uses:
            users = first_few(tuple(f"{use.who} ({use.field})" for use in uses))
            reason, text, fix = (
                Reason.IMAGE_IN_USE,
                f"{name} is used by {users}.",
                "Remove what uses it, or give --force.",
            )
        elif labels.problem or {value.lower() for value in labels.values(KEEP_LABEL)} - {"false"}:
            has = f"may have {KEEP_LABEL}: {labels.problem}" if labels.problem else f"has {KEEP_LABEL}"
            reason, text, fix = Reason.IMAGE_KEPT, f"{name} {has}.", "`lowtide delete --force` removes it all the same."
        else:
            return None
        if not self.force:
            return Refused(reason, f"{text} {fix}")
        self.forced[name] = text
        return None

    def _pass_over(self, name: str, refusal: Refused) -> None:
        if not self.skip:
            raise refusal
        self.skipped[name] = refusal
        self._images.pop(name, None)


class _View(ClusterView):
    deletion: Deletion
    _rules: Rules | None = None

    def read_policies(self, storage: Storage, inventory: Inventory, now: int) -> None:
        """No policy has a say, so neither its status nor the record of use is written."""
        self._now = now
        self._labels = LabelReader(inventory, storage.read_blobs, [KEEP_LABEL])

    def refresh_usage(self, thorough: bool) -> None:
        # By force, no use counts once the plan is made. All but the named images are roots, so they need none.
        if not (self.deletion.force and self._rules):
            super().refresh_usage(thorough)

    def rules(self, cutoff: int) -> Rules:
        if not self._rules:
            selection = self.deletion.select(self._inventory, self.usage, self._labels, cutoff, self._now)
            owner_of = Ownership(self._cluster.profiles, self.usage).owner_of
            self._rules = NamedRules(selection.judge, self._now, owner_of, links=selection.links)
            if self.deletion.force:
                self.usage = Usage()
        return self._rules

    def narrow(self, plan: Plan, later: Sequence[str] = ()) -> None:
        self.deletion.finish(plan)
        affected = [*(image.repository for image in plan.candidates), *later]
        if not self.deletion.force and affected and (refusal := self.doubt_of_use(affected) or self._unread()):
            raise Refused(refusal.reason, f"{refusal} `lowtide delete --force` removes named images all the same.")


class _Surroundings(_View, ClusterSurroundings):
    def __init__(
        self,
        deletion: Deletion,
        cluster: Cluster,
        control: RegistryControl,
        maintenance: Maintenance,
        record: CleanupRun,
        accepted: Accepted,
    ) -> None:
        super().__init__(cluster, control, maintenance, record, accepted)
        self.deletion = deletion

    def prune_platforms(self) -> bool:
        """Only what was named goes."""
        return False

    def approve(self, plan: Plan) -> bool:
        """No brake: it guards against a wrong picture of the cluster, and these images were named."""
        self.narrow(plan)
        self._identity.claim(self.served_kinds)
        return False


class _UntaggedOnly(ClusterSurroundings):
    def rules(self, cutoff: int) -> Rules:
        rules = super().rules(cutoff)

        def judge(inventory: Inventory, repository: Repository) -> Verdict | None:
            verdict = rules.judge(inventory, repository)
            return verdict and verdict._replace(tags={})

        return replace(rules, judge=judge)

    def prune_platforms(self) -> bool:
        """Their images have tags."""
        return False


def preview_deletion(invocation: "Invocation", deletion: Deletion, as_if_unused: bool = False) -> Preview:
    """Raises most of what the run would, without the Lease and without leaving a record.

    With `as_if_unused`, also what it would once the images' users are gone.
    """
    cluster, storage = invocation.cluster, invocation.storage
    view = _View(cluster)
    view.identify(storage)
    view.deletion = deletion
    found = preview(storage, view, _options_to_delete(invocation, deletion))
    names = deletion.names if as_if_unused else ()
    view.narrow(found.plan, [image.repository for name in names if (image := find(found.inventory, name))])
    return found


def carry_out(invocation: "Invocation", deletion: Deletion) -> Outcome:
    return _clean(invocation, partial(_Surroundings, deletion), _options_to_delete(invocation, deletion))


def delete_untagged(invocation: "Invocation") -> Outcome:
    """A cleanup that spares every tag."""
    return _clean(invocation, _UntaggedOnly, Options.of(invocation.config.gc))


def _options_to_delete(invocation: "Invocation", deletion: Deletion) -> Options:
    return replace(Options.of(invocation.config.gc), frees_expired=False, by="force" if deletion.force else "name")


def _clean(invocation: "Invocation", kind: MakeSurroundings, options: Options) -> Outcome:
    storage, registry = invocation.storage, open_registry(invocation.config.registry)
    return clean(invocation.cluster, storage, registry, options, Accepted(), kind)
