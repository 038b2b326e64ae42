"""What every command shares: its options, its output and its errors."""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from lowtide import logs, names
from lowtide.errors import LowtideError, Reason, Refused
from lowtide.resources import CRON_JOBS, Object
from lowtide.units import parse_duration
from lowtide_cleaner.operate.frames import frame_stdout
from lowtide_cleaner.operate.steps import State, Step, names_in

if TYPE_CHECKING:
    from lowtide.config import Config
    from lowtide.kube import Kube
    from lowtide.profiles import Profile
    from lowtide_cleaner.cluster.cluster import Cluster
    from lowtide_cleaner.gc.outcome import Outcome
    from lowtide_cleaner.storage import Storage

log = logging.getLogger(__name__)
F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Invocation:
    config_file: Path | None = None
    context: str | None = None
    namespace: str | None = None
    output: str = "text"
    # On whatever the config says.
    extra_profiles: tuple[str, ...] = ()

    @property
    def has_config(self) -> bool:
        return bool(self.config_file or os.environ.get("LOWTIDE_CONFIG"))

    @cached_property
    def config(self) -> "Config":
        from lowtide.config import load_config

        return load_config(Path(self.config_file or os.environ["LOWTIDE_CONFIG"]) if self.has_config else None)

    @cached_property
    def kube(self) -> "Kube":
        from lowtide.kube import Kube

        return Kube.connect(self.chosen_namespace, self.context)

    @property
    def chosen_namespace(self) -> str | None:
        return self.namespace or self.config.namespace

    @cached_property
    def cron_job(self) -> Object:
        """The install's. From here on, `kube` is in its namespace."""
        from lowtide_cleaner.operate.install import the_one

        found = the_one(self.kube, CRON_JOBS, names.CRON_JOB, everywhere=not self.chosen_namespace)
        self.kube.namespace = found["metadata"]["namespace"]
        return found

    def locate(self) -> None:
        """Takes from the install what was not given: its namespace and its config."""
        from lowtide_cleaner.operate.install import read_config

        if self.has_config and (self.chosen_namespace or logs.in_pod()):
            return
        cron_job = self.cron_job
        if not self.has_config:
            self.config, self.profiles = read_config(self.kube, cron_job)
            self.kube.namespace = self.config.namespace or self.kube.namespace

    @cached_property
    def profiles(self) -> "list[Profile]":
        from lowtide.profiles import load_profiles

        return load_profiles([*self.config.profiles, *self.extra_profiles])

    def all_profiles(self) -> "list[Profile]":
        """With the built-in ones, as an earlier config may have left markers on their kinds."""
        from lowtide.profiles import builtin_names, load_profiles

        return [*load_profiles(builtin_names()), *self.profiles]

    @cached_property
    def cluster(self) -> "Cluster":
        from lowtide_cleaner.cluster.cluster import Cluster

        return Cluster(profiles=self.profiles, config=self.config, kube=self.kube)

    @cached_property
    def storage(self) -> "Storage":
        from lowtide_cleaner.storage.opening import open_storage

        return open_storage(self.config.registry.storage, self.config.gc.lease_duration)

    def storage_at(self, root: Path | None, options: str = "--root") -> "Storage":
        """`options` are those of the command that stand in for a config."""
        from lowtide_cleaner.storage.filesystem import FilesystemStorage

        if not root and not self.has_config:
            raise click.UsageError(f"Give {options} or --config, or run this in the cluster with `lowtide job -- …`.")
        return FilesystemStorage(root) if root else self.storage

    def show(self, data: Callable[[], object], text: Callable[[], str]) -> None:
        if self.output == "json":
            print_result(json.dumps(data(), indent=2 if sys.stdout.isatty() else None))
        elif shown := text():
            print_result(shown)

    def conclude(self, outcome: "Outcome") -> NoReturn:
        """Reports a run, and exits with its code."""
        from lowtide_cleaner.report.runs import outcome_json, outcome_text

        if outcome.error:
            tell_error(outcome.error)
        if logs.wants_json() and self.output == "text":
            _log_outcome(outcome)
        else:
            self.show(lambda: outcome_json(outcome), lambda: "" if outcome.error else outcome_text(outcome))
        sys.exit(outcome.exit_code)

    def notify(self, outcome: "Outcome", where: str) -> None:
        if self.has_config and (url_file := self.config.notify.url_file):
            from lowtide_cleaner.report.notification import notify

            notify(url_file, where, outcome)

    def report(self, steps: Iterable[Step], well: str, if_skipped: str, if_failed: str) -> NoReturn:
        """Prints each step as it ends, and sums them up. The last two texts are followed by the steps' names."""

        ended = []
        for step in steps:
            ended.append(step)
            if self.output == "text":
                print_result(str(step))
        failed, skipped = names_in(ended, State.FAILED), names_in(ended, State.SKIPPED)
        result, text = ("Failed", if_failed) if failed else ("Incomplete", if_skipped)
        result, text = (result, f"{text} {', '.join(failed or skipped)}.") if failed or skipped else ("Succeeded", well)
        self.show(lambda: {"result": result, "message": text, "steps": list(map(asdict, ended))}, lambda: text)
        sys.exit(1 if failed else 0)

    def fail(self, error: LowtideError) -> NoReturn:
        from lowtide_cleaner.gc.outcome import Outcome

        outcome = Outcome(error=error)
        tell_error(error)
        self.show(lambda: {"result": outcome.result, "reason": outcome.reason, "message": outcome.message}, str)
        sys.exit(error.exit_code)


pass_invocation = click.make_pass_decorator(Invocation, ensure=True)
root_option = click.option(
    "--root", type=Path, metavar="DIR", help="The registry's root directory, in place of a config and a cluster."
)
yes_option = click.option("-y", "--yes", is_flag=True, help="Don't ask.")


class Group(click.Group):
    """Turns errors into one message and an exit code."""

    def main(self, *args: Any, **options: Any) -> Any:
        if logs.in_one_off_job():
            frame_stdout()
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        logs.configure()
        invocation = ctx.ensure_object(Invocation)
        try:
            return super().invoke(ctx)
        except LowtideError as error:
            invocation.fail(error)
        except BrokenPipeError:
            raise
        except OSError as error:
            invocation.fail(LowtideError.of(error))


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def common_options(command: F, namespace: bool = True) -> F:
    """They are taken before or after the subcommand."""

    def remember(ctx: click.Context, param: click.Parameter, value: object) -> None:
        if param.name == "namespace" and value is not None and not re.fullmatch("[-a-z0-9]{1,63}", str(value)):
            raise click.BadParameter("must be the name of a namespace")
        if value is not None:
            setattr(ctx.ensure_object(Invocation), str(param.name), value)

    shared: dict[str, Any] = {"callback": remember, "expose_value": False}
    where = click.option("-n", "--namespace", metavar="NAME", help="Where Lowtide is installed.", **shared)
    for option in (
        click.option("-o", "--output", type=click.Choice(["text", "json"]), help="The result's format.", **shared),
        *([where] if namespace else []),
        click.option("--context", metavar="NAME", help="The kubeconfig context.", **shared),
        click.option(
            "--config", "config_file", metavar="FILE", help="The config file [env: LOWTIDE_CONFIG].", **shared
        ),
    ):
        command = option(command)
    return command


def with_invocation(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the common options, and the Invocation as its first argument."""
    return common_options(pass_invocation(command))


def confirm(question: str, flag: str = "--yes") -> None:
    if logs.in_one_off_job():
        raise Refused(Reason.NOT_CONFIRMED, f"A Job cannot ask you, so nothing was deleted. Give {flag}.")
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        click.echo(err=True)
        agreed = False
    if not agreed:
        raise Refused(Reason.NOT_CONFIRMED, f"Not confirmed, so nothing was deleted. Answer y, or give {flag}.")


def print_result(result: str | bytes, nl: bool = True) -> None:
    try:
        click.echo(result, nl=nl)
    except BrokenPipeError:
        raise
    except OSError as error:
        # Python would try the buffered rest again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        tell_error(LowtideError(f"Cannot write the result to standard output: {error.strerror}. Send it elsewhere."))
        sys.exit(1)


def tell_error(error: LowtideError) -> None:
    label = f"Refused ({error.reason})" if isinstance(error, Refused) else "Error"
    if logs.wants_json():
        log.error("%s: %s", label, error)
    else:
        click.echo(f"{label}: {logs.printable(str(error))}", err=True)


def _log_outcome(outcome: "Outcome") -> None:
    for image in outcome.removed:
        log.info("Removed %s (%s, %s bytes): %s", image.name, image.digest, image.bytes, image.reason)
    for damage in outcome.damage:
        log.warning("Damage at %s: %s", *damage)
    for path in outcome.unknown:
        log.warning("Not the registry's, and left alone: %s", path)
    if not outcome.error:
        log.info("%s", outcome.message)
