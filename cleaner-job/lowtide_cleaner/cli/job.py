"""`lowtide job`."""

import json
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import click

from lowtide.policies import read_policy_file
from lowtide_cleaner.cli.invocation import Duration, Invocation, common_options, pass_invocation, print_result
from lowtide_cleaner.operate.frames import Splitter
from lowtide_cleaner.operate.one_off import START_SECONDS, OneOff


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--start-timeout", type=Duration(), help="How long the Pod may take to start [default: 2m].")
@click.argument("args", nargs=-1, required=True, metavar="-- COMMAND...")
@common_options
@pass_invocation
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
            yield from (f"--policy-json={json.dumps(obj)}" for obj in read_policy_file(Path(value)))
        elif value == "-":
            yield "--html=-"
        else:
            raise click.UsageError("The page would go with the Job's Pod. Use `--html - > FILE`.")
