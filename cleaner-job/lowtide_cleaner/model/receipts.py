"""Receipts, which tell a Dataset's manifests from anyone else's in the same repository.

A receipt is an empty, untagged index whose subject is such a manifest. So it stays, goes and is restored with that.
"""

import json
from collections.abc import Iterable
from typing import Any

from lowtide_cleaner.model.graph import with_followers
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.manifests import OCI_INDEX, OCI_MANIFEST, RECEIPT_TYPE


def receipt_for(digest: str, data: bytes) -> dict[str, Any]:
    """It follows from the manifest alone, so the registry's API can be asked for it by its digest."""
    manifest = json.loads(data)
    media_type = manifest.get("mediaType") or (OCI_INDEX if "manifests" in manifest else OCI_MANIFEST)
    subject = {"mediaType": media_type, "digest": digest, "size": len(data)}
    return {"mediaType": OCI_INDEX, "artifactType": RECEIPT_TYPE, "manifests": [], "subject": subject}


def receipts_among(inventory: Inventory, digests: Iterable[str]) -> dict[str, str]:
    """By their subjects."""
    found = inventory.manifests
    return {found[digest].subject: digest for digest in digests if digest in found and found[digest].is_receipt}


def copies_in(inventory: Inventory, repository: Repository) -> set[str]:
    """What has a receipt and what is attached to that, with the lists of those attachments, whoever wrote them."""
    found = inventory.manifests
    copies = with_followers(inventory, repository, set(receipts_among(inventory, repository.manifests)))

    def is_list(children: tuple[str, ...]) -> bool:
        return not copies.isdisjoint(children) and all(child in found and found[child].subject for child in children)

    lists = {digest for digest in repository.manifests if digest in found and is_list(found[digest].children)}
    return copies | with_followers(inventory, repository, lists - copies)
