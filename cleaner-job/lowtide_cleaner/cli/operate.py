"""`lowtide status`, `job` and `doctor`, which work on an install from a workstation."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import click

from lowtide.errors import LowtideError
from lowtide.kube import ignoring
from lowtide.policies import read_policy_file
from lowtide.profiles import Profile, load_profiles
from lowtide_cleaner.cli.invocation import Duration, Invocation, print_result, with_invocation
from lowtide_cleaner.cluster.discovery import Discovery, served_profiles
from lowtide_cleaner.operate.checks import CHECKS
from lowtide_cleaner.operate.frames import Splitter
from lowtide_cleaner.operate.one_off import START_SECONDS, OneOff
from lowtide_cleaner.operate.status import read_status
from lowtide_cleaner.operate.steps import State, Step, attempt
from lowtide_cleaner.report.status import status_text
from lowtide_cleaner.runtime import interrupts

log = logging.getLogger(__name__)


@click.command()
@with_invocation
def status(invocation: Invocation) -> None:
    """Show the window, postponed work, recent runs and the next one."""
    # An app team may see the runs, but not the config.
    with ignoring(403):
        invocation.locate()
    found = read_status(invocation.kube, invocation.cron_job, invocation.profiles or _likely_profiles(invocation))
    invocation.show(lambda: found, lambda: status_text(found))
    for problem in found["unread"]:
        log.warning("This is not the whole picture. %s", problem)


def _likely_profiles(invocation: Invocation) -> list[Profile]:
    return load_profiles(served_profiles(Discovery(invocation.kube)))


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--start-timeout", type=Duration(), help="How long the Pod may take to start [default: 2m].")
@click.argument("args", nargs=-1, required=True, metavar="-- COMMAND...")
@with_invocation
def job(invocation: Invocation, start_timeout: float | None, args: tuple[str, ...]) -> None:
    """Run a command in the cluster, where the volume is.

    For example: lowtide job -- gc check
    """
    args = tuple(_for_the_pod(args))
    if invocation.output == "json":
        args = ("-o", "json", *args)
    output = Splitter(partial(print_result, nl=False), partial(click.echo, nl=False, err=True))
    one_off = OneOff(invocation.kube, invocation.cron_job, output)
    sys.exit(one_off.run(args, START_SECONDS if start_timeout is None else start_timeout))


def _for_the_pod(args: Iterable[str]) -> Iterator[str]:
    """The Pod can neither read nor write the workstation's files."""
    rest = iter(args)
    for arg in rest:
        option, equals, value = arg.partition("=")
        if option not in ("--policy", "--html"):
            yield arg
        elif not (value := value if equals else next(rest, "")):
            raise click.UsageError(f"Give {option} a FILE.")
        elif option == "--policy":
            yield from (f"--policy={json.dumps(obj)}" for obj in read_policy_file(Path(value)))
        elif value == "-":
            yield "--html=-"
        else:
            raise click.UsageError("The page would go with the Job's Pod. Use `--html - > FILE`.")


@click.command()
@click.option("--only", type=click.Choice(list(CHECKS)), multiple=True, help="Make just this check. May be repeated.")
@with_invocation
def doctor(invocation: Invocation, only: tuple[str, ...]) -> None:
    """Check each part of the install, and name what is broken with its fix.

    Without a config file, references, storage and registry are tried in a one-off Job.
    """
    invocation.locate()
    wanted = [name for name in CHECKS if name in only or not only]
    invocation.report(_checks(invocation, wanted), "No check failed.", "No check failed. Skipped:", "Failed:")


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
