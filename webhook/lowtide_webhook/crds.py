"""Applying Lowtide's CRDs.

All installs in a cluster share them, so they are in no install's manifests: deleting those would take every policy.
"""

import logging
from collections.abc import Iterable

from lowtide import documents, names, shipped
from lowtide.kube import ApiError, Kube
from lowtide.resources import CRDS, Object, Resource

log = logging.getLogger(__name__)


def apply_crds(kube: Kube, kinds: Iterable[Resource]) -> None:
    """Only over an older revision, as another install may be of a later release."""
    for kind in kinds:
        [crd] = documents.parse(shipped.crd(kind), "A shipped CRD")
        try:
            stored = kube.find(CRDS.path_of(crd))
            if not stored or _revision(stored) < _revision(crd):
                kube.apply(CRDS.path_of(crd), crd)
                log.info("Applied the CRD %s.", crd["metadata"]["name"])
        except ApiError as error:
            log.warning("Cannot bring the CRD %s up to date. %s", crd["metadata"]["name"], error)


def _revision(crd: Object) -> int:
    text = (crd["metadata"].get("annotations") or {}).get(names.REVISION_ANNOTATION, "")
    return int(text) if text.isdecimal() else 0
