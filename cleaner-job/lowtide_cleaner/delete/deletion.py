"""What `lowtide delete` was asked to remove, and which of it may go."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from lowtide.errors import Reason, Refused
from lowtide.image_names import ImageRef
from lowtide.names import KEEP_LABEL
from lowtide.units import first_few
from lowtide_cleaner.gc.ports import Snapshot
from lowtide_cleaner.model.labels import Labels
from lowtide_cleaner.model.layout import MANIFEST, TAG, Item
from lowtide_cleaner.model.manifests import MISSING
from lowtide_cleaner.planning.plan import Plan
from lowtide_cleaner.planning.selection import Selection, find, needed, parse
from lowtide_cleaner.planning.usage import Use
from lowtide_cleaner.storage.labels import LabelReader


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

    def select(self, snapshot: Snapshot, labels: LabelReader) -> Selection:
        inventory, usage = snapshot.inventory, snapshot.usage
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
            selection = Selection(inventory, self._images.values(), snapshot.cutoff, snapshot.now)
            for name, image in list(self._images.items()):
                uses = selection.uses(image, usage)
                # An image whose manifest is gone has no labels, and nothing left to keep.
                own = Labels() if inventory.unreadable.get(image.digest) == MISSING else labels.of(image.digest)
                if refusal := selection.obstacle(image) or self._unless_forced(name, uses, own):
                    self._pass_over(name, refusal)
            if len(set(self._images.values())) == len(selection.images):
                return selection

    def check(self, plan: Plan) -> None:
        """Refuses a plan that is less than was asked for or more than was shown."""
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
            reason, fix = Reason.IMAGE_IN_USE, "Remove what uses it, or give --force."
            text = f"{name} is used by {first_few([f'{use.who} ({use.field})' for use in uses])}."
        elif labels.problem or {value.lower() for value in labels.values(KEEP_LABEL)} - {"false"}:
            reason, fix = Reason.IMAGE_KEPT, "`lowtide delete --force` removes it all the same."
            text = f"{name} may have {KEEP_LABEL}: {labels.problem}." if labels.problem else f"{name} has {KEEP_LABEL}."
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
