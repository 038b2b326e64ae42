"""Shows postponement on objects during a window, and takes every marker back after it.

Level-triggered, and safe on all replicas at once: each patch states what it expects to find.
"""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from lowtide import names, postponement
from lowtide.errors import LowtideError
from lowtide.events import record_event
from lowtide.kube import ApiError, Kube
from lowtide.lease import read_window
from lowtide.patches import Patch, if_unchanged
from lowtide.profiles import Profile
from lowtide.resources import PODS, Object, Resource
from lowtide.resume import CONCURRENT_PATCHES, Marked, is_marked, marked_resources, resume
from lowtide.units import format_count
from lowtide.watch import Mirror
from lowtide.window import Window
from lowtide_webhook import status
from lowtide_webhook.decisions import Owner, Scope
from lowtide_webhook.lease_view import LeaseView
from lowtide_webhook.loop import Loop

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0
# Anyone who reaches the port can send refusable reviews. An owner dropped past this comes again with its next Pod.
_MAX_WAITING_OWNERS = 10_000


class Reconciler:
    def __init__(self, kube: Kube, profiles: Sequence[Profile], scope: Scope, lease: LeaseView) -> None:
        self._kube, self._scope, self._lease = kube, scope, lease
        # Only marked objects are kept, so outside a window these are empty.
        self._marked = {
            resource: Mirror(kube, resource, None, partial(is_marked, resource), self._see, **query)
            for resource, query in marked_resources(profiles).items()
        }
        self._owners: set[Owner] = set()
        self._announced: set[tuple[str, str]] = set()
        # Versions that need nothing more. Without this, each new object would cost a pass over all the others.
        self._shown: set[tuple[str, str, float | None]] = set()
        self._loop = Loop("reconciler", self._reconcile, lambda: lease.until_expiry(RETRY_SECONDS))

    def start(self) -> None:
        for mirror in self._marked.values():
            mirror.start()
        self._loop.start()

    def wake(self) -> None:
        self._loop.wake()

    def postpone_owner(self, owner: Owner) -> None:
        """Returns at once: it is called while a request waits."""
        if len(self._owners) < _MAX_WAITING_OWNERS:
            self._owners.add(owner)
        self.wake()

    def counts(self) -> dict[str, float]:
        """Of marked objects, by kind."""
        namespace, now = self._kube.namespace, self._lease.now()
        return {
            resource.kind: sum(not postponement.is_anothers(obj, namespace, now) for obj in mirror.objects())
            for resource, mirror in self._marked.items()
        }

    def _see(self, obj: Object) -> None:
        obj["metadata"].pop("managedFields", None)
        self.wake()

    def _marked_of(self, resource: Resource) -> list[Marked]:
        return [(resource, obj) for obj in self._marked[resource].objects()]

    def _reconcile(self) -> list[str]:
        """One pass. Returns what went wrong."""
        now = self._lease.now()
        is_open = self._lease.window.is_open(now)
        marked = [
            (resource, obj)
            for resource, mirror in self._marked.items()
            for obj in mirror.objects()
            # What another install has postponed must also wait for this one's window.
            if not postponement.is_anothers(obj, self._kube.namespace, now)
            or (is_open and (resource != PODS or self._scope.writer_of(obj)))
        ]
        owners = list(self._owners)
        if not marked and not owners:
            self._announced, self._shown = set(), set()
            return []
        # Read after the markers, and not from the view. A replica that has yet to see a window open would otherwise
        # lift what another has just postponed, and one that has missed its end would keep work waiting.
        view, window = self._lease.window, read_window(self._kube)
        if window.is_open(self._lease.now()):
            return self._postpone(marked, owners, window)
        self._owners.difference_update(owners)
        self._announced, self._shown = set(), set()
        resumed = resume(
            self._kube,
            marked,
            self._marked_of,
            lambda: self._lease.window != view and self._lease.window.is_open(self._lease.now()),
        )
        if resumed.count:
            log.info("Resumed %s.", format_count(resumed.count, "object"))
        return [f"Cannot resume {failure}" for failure in resumed.failures]

    def _postpone(self, marked: list[Marked], owners: list[Owner], window: Window) -> list[str]:
        problems = []

        def version(obj: Object) -> tuple[str, str, float | None]:
            return obj["metadata"]["uid"], obj["metadata"]["resourceVersion"], window.ends_by

        def attempt(work: Marked | Owner) -> None:
            try:
                if isinstance(work, Owner):
                    self._annotate_owner(work, window)
                    self._owners.discard(work)
                    return
                resource, obj = work
                is_held = postponement.is_gated(obj) if resource == PODS else postponement.annotation(obj) is not None
                if is_held and (claim := postponement.add_claim(obj, self._kube.namespace, window)):
                    self._patch(resource, obj, claim)
                elif resource == PODS:
                    self._show_on_pod(obj, window)
                else:
                    self._show_on_object(resource, obj, window)
                self._shown.add(version(obj))
            except LowtideError as error:
                # An object that has changed or gone brings its own event.
                if not (isinstance(error, ApiError) and error.status in (404, 409)):
                    problems.append(f"Cannot mark an object as postponed: {error}")

        entries = {version(obj): (resource, obj) for resource, obj in marked}
        self._shown.intersection_update(entries)
        with ThreadPoolExecutor(CONCURRENT_PATCHES) as pool:
            list(pool.map(attempt, [*owners, *(entries[key] for key in entries.keys() - self._shown)]))
        return problems

    def _annotate_owner(self, owner: Owner, window: Window) -> None:
        paths = (owner.resource.path(namespace, owner.name) for namespace in (owner.namespace, None))
        obj = next(filter(None, map(self._kube.find, paths)), None)
        if not obj or obj["metadata"]["uid"] != owner.uid or postponement.annotation(obj) is not None:
            return
        if not status.is_left_alone(self._scope.kinds[owner.resource], obj):
            patch = postponement.add_annotation(obj, self._kube.namespace, window, self._lease.now())
            self._patch(owner.resource, obj, patch)

    def _show_on_pod(self, pod: Object, window: Window) -> None:
        if self._announce(PODS, pod, window) and (owner := self._scope.owner_of(pod, pod["metadata"]["namespace"])):
            self.postpone_owner(owner)

    def _show_on_object(self, resource: Resource, obj: Object, window: Window) -> None:
        rules, now = self._scope.kinds[resource], self._lease.now()
        if postponement.annotation(obj) is None:
            # The condition came first, in place of a controller's report of our refusal.
            if not status.is_left_alone(rules, obj):
                self._patch(resource, obj, postponement.add_annotation(obj, self._kube.namespace, window, now))
            return
        # The message changes when one window follows on another. Of two installs, only one may write it.
        if min(postponement.holders(obj, now), default=self._kube.namespace) != self._kube.namespace:
            return
        stored = status.stored_condition(obj) or status.new_condition(obj, window, now)
        wanted = status.postponed_status(rules, obj, {**stored, "message": postponement.message(window)}, stored=obj)
        if wanted != obj.get("status") and not status.is_left_alone(rules, obj):
            self._patch(resource, obj, [{"op": "add", "path": "/status", "value": wanted}], "status")
        self._announce(resource, obj, window)

    def _announce(self, resource: Resource, obj: Object, window: Window) -> bool:
        """Whether this is news to this replica."""
        occasion = postponement.annotation(obj) or ""
        key = (obj["metadata"]["uid"], occasion)
        if key in self._announced:
            return False
        self._announced.add(key)
        log.info("Postponed %s.", resource.describe(obj))
        record_event(self._kube, resource, obj, names.POSTPONED_REASON, postponement.message(window), occasion)
        return True

    def _patch(self, resource: Resource, obj: Object, patch: Patch, subresource: str | None = None) -> None:
        self._kube.patch(resource.path_of(obj, subresource), if_unchanged(obj, patch), fieldManager=names.FIELD_MANAGER)
