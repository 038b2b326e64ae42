"""The task `copy`: one source into its repository."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from lowtide import documents
from lowtide.config import RegistryConfig
from lowtide.datasets.sources import Source
from lowtide.datasets.status import Served
from lowtide.datasets.tasks import SOURCE_SECRET, Copy, Result
from lowtide.errors import LowtideError
from lowtide_cleaner.registry.client import Client, open_writer
from lowtide_cleaner.registry.http import Advice
from lowtide_cleaner.registry.repository import Repository
from lowtide_cleaner.transfer.files import Mismatch, copy_file, stored_file
from lowtide_cleaner.transfer.images import ImageCopy
from lowtide_cleaner.transfer.secrets import CA_ADVICE, Secret
from lowtide_cleaner.transfer.target import Target

_UPSTREAM = Advice(
    CA_ADVICE,
    "Check the image's name, and give the source a secretRef with an account that may pull it",
    "Check the image's host, and set plainHTTP: true if that has no TLS",
)


def copy(task: Copy, registry: RegistryConfig, secrets: Path) -> Result:
    """If it can't have what is upstream, it still sees to the version that the registry has."""
    source, own = documents.validate(Source, task.source, "The source"), open_writer(registry)
    secret = Secret(secrets / SOURCE_SECRET, source.secret_ref.name if source.secret_ref else None)
    origin = source.upstream[1].repository if source.image else task.repository
    before, fetch = task.served, partial(_copy_image if source.image else copy_file, source, secret)

    def attempt(work: Callable[[Target], Served | None]) -> Result:
        target = Target(own, task.repository, origin, task.room)
        try:
            after = work(target)
        except LowtideError as error:
            is_lacking = bool(target.missing - target.added)
            return Result(error=str(error), costly=isinstance(error, Mismatch), damaged=is_lacking)
        is_same = before and after and replace(before, validator="") == replace(after, validator="")
        return Result(served=after, repaired=len(target.added) if is_same and not target.has_new_signatures else 0)

    verify = partial(fetch, served=before, follow=False)
    if not task.follow:
        return attempt(verify)
    if not (followed := attempt(partial(fetch, served=before, follow=True))).error:
        return replace(followed, followed=True)
    kept = attempt(verify) if before else Result(served=attempt(partial(_found_in, source=source)).served)
    errors = dict.fromkeys(filter(None, [followed.error, kept.error]))
    return replace(kept, error=" ".join(errors), costly=followed.costly or kept.costly)


def _found_in(target: Target, source: Source) -> Served | None:
    """What an earlier Dataset of this name has left, as after a restore. It must be whole, and fit a pin."""
    if not (document := target.manifest(source.tag)) or not target.has_claimed(document, source.tag):
        return None
    found = stored_file(document)
    if source.image:
        fits = not found and source.upstream[1].digest in ("", document.digest)
        return ImageCopy(target, target).run(document.digest, source.tag, attachments=0) if fits else None
    return found if found and source.sha256 in ("", found.sha256) and target.has(f"sha256:{found.sha256}") else None


def _copy_image(source: Source, secret: Secret, target: Target, served: Served | None, follow: bool) -> Served:
    url, name = source.upstream
    upstream = Repository(Client(url, secret.ca_file, secret.login(url), advice=_UPSTREAM), name.repository)
    if served and not follow:
        return ImageCopy(upstream, target).run(served.digest, source.tag, served.attachments)
    if not (digest := name.digest or upstream.resolve(source.tag)):
        raise LowtideError(f"{upstream} has no tag {source.tag}. Check the image's name.")
    return ImageCopy(upstream, target).run(digest, source.tag)
