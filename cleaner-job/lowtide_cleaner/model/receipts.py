"""Receipts, which tell a Dataset's manifests and tags from anyone else's in the same repository.

A receipt is an empty, untagged index whose subject is such a manifest. So it stays, goes and is restored with that.
"""

import json
from collections.abc import Iterable
from typing import Any

from lowtide_cleaner.model.graph import with_followers
from lowtide_cleaner.model.inventory import Inventory, Repository
from lowtide_cleaner.model.manifests import OCI_INDEX, OCI_MANIFEST, RECEIPT_TYPE, TAG_ANNOTATION


def receipt_for(digest: str, data: bytes, tag: str = "") -> dict[str, Any]:
    """It follows from the manifest and its tag, so the registry's API can be asked for it by its digest."""
    manifest = json.loads(data)
    media_type = manifest.get("mediaType") or (OCI_INDEX if "manifests" in manifest else OCI_MANIFEST)
    subject = {"mediaType": media_type, "digest": digest, "size": len(data)}
    receipt = {"mediaType": OCI_INDEX, "artifactType": RECEIPT_TYPE, "manifests": [], "subject": subject}
    return receipt | ({"annotations": {TAG_ANNOTATION: tag}} if tag else {})


def receipts_among(inventory: Inventory, digests: Iterable[str]) -> dict[str, list[str]]:
    """By their subjects, which have one for each tag that a Dataset gave them."""
    receipts: dict[str, list[str]] = {}
    for digest in digests:
        if (manifest := inventory.manifests.get(digest)) and manifest.is_receipt:
            receipts.setdefault(manifest.subject, []).append(digest)
    return receipts


def copied_tags_in(inventory: Inventory, repository: Repository) -> set[str]:
    """The tags that point to the very manifest that a Dataset gave them to."""
    receipts = receipts_among(inventory, repository.manifests)
    return {
        tag
        for tag, link in repository.tags.items()
        if any(inventory.manifests[receipt].receipt_tag == tag for receipt in receipts.get(link.target, ()))
    }


def copies_in(inventory: Inventory, repository: Repository) -> set[str]:
    """What has a receipt and what is attached to that, with the lists of those attachments, whoever wrote them."""
    found = inventory.manifests
    copies = with_followers(inventory, repository, set(receipts_among(inventory, repository.manifests)))

    def is_list(children: tuple[str, ...]) -> bool:
        return not copies.isdisjoint(children) and all(child in found and found[child].subject for child in children)

    lists = {digest for digest in repository.manifests if digest in found and is_list(found[digest].children)}
    return copies | with_followers(inventory, repository, lists - copies)
