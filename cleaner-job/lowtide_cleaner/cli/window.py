"""`lowtide window open` and `window close`."""

import os

import click

from lowtide import lease, names
from lowtide.errors import LowtideError
from lowtide.resources import LEASES
from lowtide.resume import resume_all
from lowtide.units import format_count, format_time
from lowtide.window import Phase, Window
from lowtide_cleaner.cli.invocation import Duration, Invocation, common_options, with_invocation
from lowtide_cleaner.operate.install import BY_HAND

_LONGEST = 7 * 86400


@click.group()
@common_options
def window() -> None:
    """Hold a maintenance window by hand."""


@window.command("open")
@click.option("--for", "duration", type=Duration(), required=True, help="It closes by itself after this long.")
@with_invocation
def open_window(invocation: Invocation, duration: float) -> None:
    """Postpone new work, and keep runs out. Opening again sets a new end."""
    if not 1 <= duration <= _LONGEST:
        raise click.BadParameter("must be between 1s and 7d", param_hint="--for")
    invocation.locate()
    kube, holder = invocation.kube, BY_HAND + os.uname().nodename
    while True:
        stored = kube.find(LEASES.path(kube.namespace, names.LEASE))
        _refuse_a_runs(Window.of(stored), kube.now())
        ends = format_time(kube.now() + duration)
        notes = {names.PHASE_ANNOTATION: Phase.DRAINING, names.ENDS_BY_ANNOTATION: ends}
        if lease.Lease(kube, holder, duration).take(stored, notes):
            break
    invocation.show(
        lambda: {"namespace": kube.namespace, "holder": holder, "endsBy": ends},
        lambda: f"The window in the namespace {kube.namespace} is open until {ends}. `lowtide window close` ends it.",
    )


@window.command("close")
@with_invocation
def close_window(invocation: Invocation) -> None:
    """Close a window that was opened by hand, and resume postponed work."""
    invocation.locate()
    kube = invocation.kube
    current = lease.read_window(kube)
    _refuse_a_runs(current, kube.now())
    closed = current.is_held(kube.now()) and lease.release(kube, current.holder)
    resumed = resume_all(kube, invocation.all_profiles())
    if resumed.failures:
        raise LowtideError(f"No window is open, but some work is still postponed: {resumed.failures[0]}")
    state = "The window is closed" if closed else f"No window was open in the namespace {kube.namespace}"
    invocation.show(
        lambda: {"closed": closed, "resumed": resumed.count},
        lambda: f"{state}. Resumed {format_count(resumed.count, 'object')}." if resumed.count else f"{state}.",
    )


def _refuse_a_runs(current: Window, now: float) -> None:
    if current.is_held(now) and not current.holder.startswith(BY_HAND):
        raise lease.held_by(current)
