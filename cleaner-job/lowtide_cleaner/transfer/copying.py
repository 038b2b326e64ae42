"""The task `copy`: one source into its repository."""

from pathlib import Path

from msgspec.structs import replace

from lowtide import documents
from lowtide.config import RegistryConfig
from lowtide.datasets.sources import Source
from lowtide.datasets.status import Served
from lowtide.datasets.tasks import SOURCE_SECRET, Copy, Result
from lowtide.errors import LowtideError
from lowtide_cleaner.registry.client import Client, open_writer
from lowtide_cleaner.registry.repository import Repository
from lowtide_cleaner.transfer.files import Mismatch, copy_file
from lowtide_cleaner.transfer.images import ImageCopy
from lowtide_cleaner.transfer.secrets import Secret
from lowtide_cleaner.transfer.target import Target


def copy(task: Copy, registry: RegistryConfig, secrets: Path) -> Result:
    """After a refresh that failed, it still sees to the last good version."""
    source, own = documents.validate(Source, task.source, "The source"), open_writer(registry)
    secret = Secret(secrets / SOURCE_SECRET, source.secret_ref.name if source.secret_ref else None)
    origin = source.upstream[1].repository if source.image else task.repository
    result = Result(followed=task.follow)
    for follow in [True, False] if task.follow and task.served else [task.follow]:
        target = Target(own, task.repository, origin)
        try:
            result.served = (_copy_image if source.image else copy_file)(source, secret, target, task.served, follow)
        except LowtideError as error:
            result.costly = isinstance(error, Mismatch)
            result.damaged = not follow and bool(target.missing - target.added)
            result.error = " ".join(dict.fromkeys(filter(None, [result.error, str(error)])))
        else:
            is_same = replace(result.served, validator="") == (task.served and replace(task.served, validator=""))
            result.repaired = len(target.added) if is_same else 0
            break
    return result


def _copy_image(source: Source, secret: Secret, target: Target, served: Served | None, follow: bool) -> Served:
    url, name = source.upstream
    client = Client(
        url,
        secret.ca_file,
        secret.login(url),
        ca_fix="Put its CA under ca.crt in the source's Secret",
        login_fix="Check the image's name, and give the source a secretRef with an account that may pull it",
    )
    upstream = Repository(client, name.repository)
    if served and not follow:
        return ImageCopy(upstream, target).run(served.digest, source.tag, served.attachments)
    if not (digest := name.digest or upstream.resolve(source.tag)):
        raise LowtideError(f"{upstream} has no tag {source.tag}. Check the image's name.")
    return ImageCopy(upstream, target).run(digest, source.tag)
