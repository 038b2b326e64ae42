"""The only code that rolls back, restores or purges a quarantine. It has two rules.

1. First bring back what is needed. Where that can't be told or can't be done, nothing is purged.
2. Then free what is due.
"""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from lowtide import defaults
from lowtide.errors import ConfigError, Reason, Refused
from lowtide.units import format_bytes, format_count
from lowtide_cleaner.model.inventory import Damage, Inventory
from lowtide_cleaner.model.layout import BLOB, LAYER, MANIFEST, RUNS, TAG, UPLOAD, Key
from lowtide_cleaner.planning.usage import Usage
from lowtide_cleaner.quarantine import expiry, removals, restoring
from lowtide_cleaner.quarantine.contents import HeldImage, HeldPart, QuarantineContents
from lowtide_cleaner.quarantine.expiry import Hold, UndoWindow
from lowtide_cleaner.quarantine.journal import Journal
from lowtide_cleaner.quarantine.needs import BROKEN, DELETED, IN_USE, Need, find_needs, needed_by_others
from lowtide_cleaner.runtime.progress import progress
from lowtide_cleaner.storage import Guard, Items, Storage, survey
from lowtide_cleaner.storage.history import History

log = logging.getLogger(__name__)

# Given repositories, why there is no telling whether their images are needed.
Doubt = Callable[[Sequence[str]], Refused | None]


@dataclass
class Ledger:
    """What has become of quarantines during one command."""

    # What earlier runs had removed, and this command brought back.
    restored: list[HeldImage] = field(default_factory=list)
    freed: int = 0
    # By all runs, and when the last of it is due.
    held: int = 0
    held_until: float = 0.0
    damage: list[Damage] = field(default_factory=list)

    def note_damage(self, damage: Iterable[Damage]) -> None:
        self.damage = list(dict.fromkeys([*self.damage, *damage]))


class Quarantines:
    """For as long as the storage lock is held. What it does is added to `ledger`.

    Putting back needs only `lock_guard`. Deleting needs `guard`, which in a cluster checks the Lease as well.
    """

    def __init__(
        self, storage: Storage, ledger: Ledger, lock_guard: Guard, guard: Guard | None = None, window: UndoWindow = None
    ) -> None:
        self._storage, self._ledger, self._window = storage, ledger, window
        self._lock_guard, self._guard = lock_guard, guard or lock_guard
        # One moment for the whole run, so that what it has just held does not expire under it.
        self._now = storage.now() / 1e9
        # Oldest first.
        self.journals = Journal.find_all(storage)
        # Counted down and not measured again, as some filesystems take their time to show freed room.
        self._excess = expiry.excess_of(storage, sum(len(journal.held()) for journal in self.journals))
        self._report()

    def recover(self) -> dict[str, int]:
        """Rolls back the runs that died before their commit, and returns how many items each had moved."""
        # Rolling back comes first: on S3 it reads tags' histories, which tidying trims.
        rolled_back = self._roll_back_interrupted()
        for journal in list(self.journals):
            self._tidy(journal)
        return rolled_back

    def roll_back(self, journal: Journal) -> int:
        """Of a run that has not committed. Returns how many items came back."""
        journal.put_back(numbers := journal.quarantine.contents(), self._lock_guard)
        # A folder with no journal may be the last trace of a run that did commit.
        if journal.items:
            removals.forget(self._storage, journal.run)
        journal.close()
        return len(numbers)

    def bring_back(self, inventory: Inventory, usage: Usage) -> bool:
        """Whether it has changed the store."""
        needs = find_needs(self._storage, self.journals, inventory, usage)
        deleted = restoring.without_parts(need.image for need in needs if need.why == DELETED)
        for image in deleted:
            log.warning(
                "%s %s, so it stays held. Run `lowtide restore %s`, or `lowtide purge --force %s`",
                *(image.name, DELETED, image.name, image.run),
            )
        if not (possible := [need for need in needs if need.can_be_met]):
            return False
        images = restoring.without_parts(need.image for need in possible)
        try:
            self._put_back(images, [part for need in possible for part in need.parts])
        except OSError as error:
            log.error("Cannot restore all that is needed, so its quarantine stays: %s", error)
            return True
        for need in (need for need in possible if need.image in images):
            log.info("Restored %s from quarantine, as it %s", need.image.name, need.why)
        self._ledger.restored += images
        return True

    def is_in_the_way(self) -> bool:
        """Whether what is due takes more room than is left, so that a run can't wait to free it."""
        items = [item for journal in self._due(self.journals) for item in journal.held().values()]
        return bool(items) and self._storage.room().is_nearly_full(sum(item.size for item in items), len(items))

    def free_due(self, inventory: Inventory, usage: Usage, doubt: Doubt, full: bool = False) -> None:
        """`full` says that a write has failed for lack of room, though the volume shows some."""
        if full:
            self._excess = math.inf
        if not self._due(self.journals):
            return
        staying = set()
        for need in find_needs(self._storage, self.journals, inventory, usage):
            staying |= need.runs
            if need.why != DELETED:
                self._ledger.note_damage([_not_restored(need)])
        for journal in self.journals:
            if journal.run not in staying and (refusal := self._doubt_of(journal, inventory, doubt)):
                log.warning("The quarantine of the run %s stays. %s", journal.run, refusal)
                staying.add(journal.run)
        self._free(self._due(journal for journal in self.journals if journal.run not in staying))

    def take_over(self, journal: Journal) -> None:
        """Of this run, which has just committed. Its last look has shown that nothing in the registry needs it."""
        self.journals.append(journal)
        self._tidy(journal)
        self._free(self._due(each for each in self.journals if each is journal))

    def restore(self, wanted: Sequence[str]) -> restoring.Restoration:
        """All of `wanted`, which names runs and images, or none."""
        # An interrupted run may hold a newer tag, which must be back before an older one could take its place.
        done = restoring.Restoration(rolled_back=list(self._roll_back_interrupted()))
        contents = QuarantineContents(self._storage, self.journals)
        done.images = restoring.select(contents, [name for name in wanted if name not in done.rolled_back])
        parts = restoring.parts_for(contents, done.images)
        done.displaced = [each for each in contents.displaced_among(parts) if each not in done.images]
        done.restored = self._put_back(done.images, parts)
        done.superseded = {image for image in done.images if restoring.is_superseded(self._storage, image)}
        done.held = self._ledger.held
        return done

    def committed(self, runs: Collection[str]) -> list[Journal]:
        """Those of `runs`, or all if none is named."""
        known = {journal.run: journal for journal in self.journals}
        for run in runs:
            if run not in known:
                raise ConfigError(f"No run named {run!r} holds anything. `lowtide restore --list` shows those that do.")
            if not known[run].commit:
                raise Refused(
                    Reason.RUN_UNFINISHED,
                    f"The run {run} was interrupted, and may hold images that are in use. "
                    f"`lowtide restore {run}` puts them back, as does the next run.",
                )
        return [journal for journal in self.journals if journal.commit and (not runs or journal.run in runs)]

    def refuse_if_needed(
        self, to_delete: Sequence[Journal], read_usage: Callable[[Inventory], Usage], doubt: Doubt
    ) -> None:
        """For a purge that the user asks for, which is no time to restore anything unasked."""
        inventory, runs = survey.survey(self._storage), {journal.run for journal in to_delete}
        committed, force = self.committed(()), "`lowtide purge --force` frees it all the same."
        for need in (
            *find_needs(self._storage, committed, inventory, read_usage(inventory)),
            *needed_by_others(self._storage, self.journals, runs),
        ):
            if needed := sorted(need.runs & runs):
                name = need.image.name
                fix = "Purge that run too, or restore" if need.why not in (IN_USE, BROKEN, DELETED) else "Restore"
                raise Refused(
                    Reason.QUARANTINE_NEEDED,
                    f"{name} {need.why}, and needs what the run {needed[0]} holds. "
                    f"{fix} it first: `lowtide restore {name}`. {force}",
                )
        for journal in to_delete:
            if refusal := self._doubt_of(journal, inventory, doubt):
                raise Refused(refusal.reason, f"{refusal} {force}")

    def purge(self, to_delete: Sequence[Journal]) -> None:
        """Oldest first, so that a purge which is cut off leaves the later runs' images whole."""
        # An interrupted run may need the tags' histories, and has tidied after every earlier one.
        may_tidy = all(journal.commit for journal in self.journals)
        for journal in to_delete:
            if may_tidy:
                journal.tidy(self._guard)
            self._purge(journal)

    def _roll_back_interrupted(self) -> dict[str, int]:
        counts = {}
        for journal in [journal for journal in self.journals if not journal.commit]:
            counts[journal.run] = count = self.roll_back(journal)
            self.journals.remove(journal)
            log.info("Rolled back the interrupted run %s: %s", journal.run, format_count(count, "item"))
        return counts

    def _tidy(self, journal: Journal) -> None:
        """An upload can't be restored, so it is not held."""
        journal.tidy(self._guard)
        if journal.is_hold:
            if uploads := {number: item for number, item in journal.held().items() if item.kind == UPLOAD}:
                self._delete(journal, uploads)
            if not journal.held():
                self._purge(journal)
        self._report()

    def _due(self, journals: Iterable[Journal]) -> list[Journal]:
        by_run = {journal.run: journal for journal in journals}
        holds = [Hold(run, each.commit, each.held_bytes()) for run, each in by_run.items() if each.commit]
        return [by_run[run] for run in expiry.due(holds, self._window, self._now, self._excess)]

    def _doubt_of(self, journal: Journal, inventory: Inventory, doubt: Doubt) -> Refused | None:
        """Why there is no telling whether it is needed. A purge that had begun is finished all the same."""
        if not journal.is_hold:
            return None
        items = journal.held().values()
        if inventory.listing_incomplete or (
            inventory.unreadable and _at_stake(inventory) & {item.key for item in items}
        ):
            return Refused(
                Reason.QUARANTINE_NEEDED,
                "Part of the store can't be read, and may need what is held. See `lowtide verify`.",
            )
        return doubt(sorted({item.repository for item in items if item.kind in (TAG, MANIFEST)}))

    def _free(self, due: list[Journal]) -> None:
        needs = needed_by_others(self._storage, self.journals, {journal.run for journal in due})
        for journal in due:
            if need := next((need for need in needs if journal.run in need.runs), None):
                log.info("The quarantine of the run %s stays: %s %s", journal.run, need.image.name, need.why)
            else:
                self._warn_if_early(journal)
                self._purge(journal)

    def _warn_if_early(self, journal: Journal) -> None:
        until = journal.commit.keep_until if journal.commit and journal.is_hold else 0
        if self._window == defaults.AUTO and until > self._now:
            size = format_bytes(journal.held_bytes())
            log.warning("%s, so the run %s can't be undone: freeing its %s now", expiry.TOO_FULL, journal.run, size)

    def _purge(self, journal: Journal) -> None:
        """What can't be deleted is left for the next run to try again."""
        if self._delete(journal, journal.held()):
            journal.close()
            self.journals.remove(journal)
        self._report()

    def _delete(self, journal: Journal, items: Items) -> bool:
        with progress("Deleting", len(items)) as advance:
            freed, damage = journal.quarantine.purge(items, self._guard, advance)
        self._ledger.freed += freed
        self._ledger.note_damage(damage)
        self._excess -= freed
        return not damage

    def _put_back(self, images: Sequence[HeldImage], parts: list[HeldPart]) -> int:
        """Returns the bytes that came back."""
        parts = restoring.in_order(parts)
        tags = [part.item._replace(target=part.target) for part in parts if part.item.kind == TAG]
        digests = [(image.repository, image.digest) for image in images] + [(t.repository, t.target) for t in tags]
        if parts:
            # First, so that no image is ever back and unprotected, for the next run to take at once.
            history = History(self._storage)
            history.note_restored(digests, tags, self._storage.now() / 1e9)
            if not history.save():
                log.warning("There is no room to note the restore, so the next run may remove what nothing refers to")
        try:
            restoring.move(parts, self._lock_guard)
        finally:
            self._report()
        return sum(part.item.size for part in parts)

    def _report(self) -> None:
        holds = [(journal, journal.commit) for journal in self.journals if journal.commit]
        self._ledger.held = sum(journal.held_bytes() for journal, _ in holds)
        self._ledger.held_until = max((expiry.held_until(commit, self._window) for _, commit in holds), default=0.0)


def _at_stake(inventory: Inventory) -> set[Key]:
    """What unreadable manifests may need: the data of their repository's links, and all that they mention."""
    keys = set()
    for name, repository in inventory.repositories.items():
        found = [inventory.unreadable.get(digest) for digest in repository.manifest_digests()]
        if unreadable := [each for each in found if each and not each.missing]:
            mentioned = {digest for each in unreadable for digest in each.mentions}
            keys |= {(BLOB, "", digest) for digest in (*repository.layers, *repository.manifests, *mentioned)}
            keys |= {(kind, name, digest) for kind in (LAYER, MANIFEST) for digest in mentioned}
    return keys


def _not_restored(need: Need) -> Damage:
    cause = need.missing[0].problem if need.missing else "`lowtide restore` says why"
    run = min(need.runs)
    return Damage(
        f"{RUNS}/{run}",
        f"{need.image.name} {need.why} and could not be restored ({cause}), so this quarantine stays. "
        f"Push the image again, or run `lowtide purge --force {run}`",
    )
