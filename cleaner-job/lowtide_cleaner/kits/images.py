"""Removing the images that pruned kits leave behind."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lowtide.errors import ConfigError, Reason
from lowtide_cleaner.delete.deletion import Deletion, carry_out, preview_deletion
from lowtide_cleaner.gc import preflight as canary
from lowtide_cleaner.gc.outcome import Outcome
from lowtide_cleaner.storage.opening import open_registry

if TYPE_CHECKING:
    from lowtide_cleaner.cli.invocation import Invocation

_NO_BLOB = "sha256:" + "0" * 64


def check_access(invocation: "Invocation", images: Sequence[str]) -> None:
    """Before any kit goes, as only the kits say which images are theirs."""
    if not invocation.has_config:
        raise ConfigError(
            "--remove-images needs the registry's storage. "
            "Run `lowtide job -- kits prune --remove-images --yes`, or give --config."
        )
    preview_deletion(invocation, Deletion(images, skip=True), as_if_unused=True)
    open_registry(invocation.config.registry).has_blob(canary.REPOSITORY, _NO_BLOB)


def remove(invocation: "Invocation", images: Sequence[str]) -> tuple[Outcome, dict[str, str]]:
    """The run, and why each image that is still stored is."""
    deletion = Deletion(images, skip=True)
    outcome = carry_out(invocation, deletion)
    if outcome.error:
        return outcome, dict.fromkeys(images, "")
    left = {name: str(why) for name, why in deletion.skipped.items() if why.reason != Reason.IMAGE_NOT_FOUND}
    return outcome, left | {image.name: f"{image.name} came into use." for image in outcome.spared}
