"""`lowtide doctor`."""

import json
import logging
from collections.abc import Iterator
from functools import partial

import click

from lowtide.errors import LowtideError
from lowtide_cleaner.cli.invocation import Invocation, common_options, pass_invocation
from lowtide_cleaner.operate.checks import CHECKS
from lowtide_cleaner.operate.frames import Splitter
from lowtide_cleaner.operate.one_off import OneOff
from lowtide_cleaner.operate.steps import State, Step, attempt
from lowtide_cleaner.runtime import interrupts

log = logging.getLogger(__name__)


@click.command()
@click.option("--only", type=click.Choice(list(CHECKS)), multiple=True, help="Try just this link. May be repeated.")
@common_options
@pass_invocation
def doctor(invocation: Invocation, only: tuple[str, ...]) -> None:
    """Try each link, and name the broken ones with their fix.

    Without a config file, references, storage and registry are tried in a one-off Job.
    """
    invocation.locate()
    wanted = [name for name in CHECKS if name in only or not only]
    invocation.report(_checks(invocation, wanted), "No link is broken.", "No link is broken. Not tried:", "Broken:")


def _checks(invocation: Invocation, wanted: list[str]) -> Iterator[Step]:
    by_job = [name for name in wanted if CHECKS[name].inside and not invocation.has_config]
    for name in wanted:
        if name not in by_job:
            # So that a signal leaves no canary behind.
            with interrupts.armed(0):
                step = attempt(name, partial(CHECKS[name].run, invocation))
            yield step
    if by_job:
        log.info("Trying %s in a one-off Job", ", ".join(by_job))
        found: list[Step] = []
        yield (job := attempt("job", partial(_in_job, invocation, by_job, found)))
        yield from found if job.state == State.OK else (Step(name, State.SKIPPED, "Needs a Job.") for name in by_job)


def _in_job(invocation: Invocation, wanted: list[str], found: list[Step]) -> str:
    result = bytearray()
    output = Splitter(result.extend, partial(click.echo, nl=False, err=True))
    args = ["doctor", "-o", "json", *(f"--only={name}" for name in wanted)]
    code = OneOff(invocation.kube, invocation.cron_job, output).run(args)
    try:
        found += [Step(step["name"], State(step["state"]), step["message"]) for step in json.loads(result)["steps"]]
    except (ValueError, KeyError):
        raise LowtideError(f"The Job ended with exit code {code} and no findings. Its log is above.") from None
    return "A Job from the CronJob's template runs."
