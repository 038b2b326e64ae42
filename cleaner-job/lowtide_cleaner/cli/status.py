"""`lowtide status`."""

import logging

import click

from lowtide_cleaner.cli.invocation import Invocation, common_options, pass_invocation
from lowtide_cleaner.operate.status import read_status
from lowtide_cleaner.report.status import status_text

log = logging.getLogger(__name__)


@click.command()
@common_options
@pass_invocation
def status(invocation: Invocation) -> None:
    """Show the window, postponed work, recent runs and the next one."""
    invocation.locate()
    found = read_status(invocation.kube, invocation.cron_job, invocation.profiles)
    invocation.show(lambda: found, lambda: status_text(found))
    for problem in found["unread"]:
        log.warning("This is not the whole picture. %s", problem)
