"""`lowtide kits prune`."""

import click

from lowtide_cleaner.cli.invocation import common_options


@click.group()
@common_options
def kits() -> None:
    """Work on Camel K's IntegrationKits."""
