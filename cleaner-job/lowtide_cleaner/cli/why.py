"""`lowtide why`."""

from pathlib import Path

import click

from lowtide.errors import ConfigError
from lowtide_cleaner.cli.asking import look, tell
from lowtide_cleaner.cli.invocation import Invocation, common_options, pass_invocation
from lowtide_cleaner.cli.store import root_option
from lowtide_cleaner.explain.causes import Causes
from lowtide_cleaner.explain.names import find
from lowtide_cleaner.report.explain import why_json, why_text


@click.command()
@click.argument("image")
@root_option
@common_options
@pass_invocation
def why(invocation: Invocation, image: str, root: Path | None) -> None:
    """Say why an image stays or goes. Changes nothing.

    IMAGE is REPO:TAG, REPO@DIGEST, a digest, or a repository for all its images. It may start with a host.
    """
    found, _ = look(invocation, root)
    causes = Causes(found)
    try:
        answers = [causes.explain(name) for name in find(causes, image)]
    except ConfigError as error:
        if not found.forecast.earlier:
            raise
        raise ConfigError(f"{error} If a run has removed it, `lowtide restore --list` may still show it.") from None
    tell(invocation, found, lambda: why_json(answers), lambda: why_text(answers))
