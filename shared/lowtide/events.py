"""Events on users' objects."""

import hashlib
import logging

from lowtide.kube import ApiError, Kube
from lowtide.resources import EVENTS, Object, Resource
from lowtide.units import format_time

log = logging.getLogger(__name__)


def record_event(
    kube: Kube, resource: Resource, obj: Object, reason: str, message: str, occasion: str = "", warning: bool = False
) -> None:
    """One Event for each object, reason and occasion, however many processes report it. A failure is only logged."""
    meta, now = obj["metadata"], format_time(kube.now())
    suffix = hashlib.sha256(f"{meta['uid']} {reason} {occasion}".encode()).hexdigest()[:16]
    event = {
        "metadata": {"name": f"{meta['name'][:200].rstrip('.-')}.{suffix}"},
        "involvedObject": {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            **{key: meta[key] for key in ("namespace", "name", "uid") if key in meta},
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "lowtide"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        # The API server wants the Events of cluster-scoped objects in `default`.
        kube.create(EVENTS.path(meta.get("namespace") or "default"), event, timeout=10)
    except ApiError as error:
        if error.status != 409:
            log.warning("No Event was recorded on %s: %s", resource.describe(obj), error)
