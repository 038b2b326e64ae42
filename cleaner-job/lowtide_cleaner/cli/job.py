"""`lowtide job`."""

import sys
from functools import partial

import click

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
    if invocation.output == "json":
        args = ("-o", "json", *args)
    output = Splitter(partial(print_result, nl=False), partial(click.echo, nl=False, err=True))
    one_off = OneOff(invocation.kube, invocation.cron_job, output)
    sys.exit(one_off.run(args, START_SECONDS if start_timeout is None else start_timeout))
