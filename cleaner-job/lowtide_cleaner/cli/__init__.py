"""The `lowtide` command. Each subcommand's module is imported when it is called, as the imports are slow."""

import gc as cycles  # Here, `gc` is the subcommand's module.
import importlib

import click

from lowtide_cleaner.cli.invocation import Group, common_options

_COMMANDS = "init gc why ls du delete kits verify restore purge window job status doctor uninstall"
# The others are in a module of their own name.
_MODULES = {"why": "explain", "ls": "explain", "du": "explain", "restore": "undo", "purge": "undo"}
_MODULES |= dict.fromkeys(("job", "status", "doctor"), "operate")


class _Lowtide(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS.split()

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in (*_COMMANDS.split(), "transfer"):
            return None
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, name)}"), name)
        return command


@click.group("lowtide", cls=_Lowtide, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lowtide")
@common_options
def main() -> None:
    """Frees an OCI registry's storage by deleting what the cluster no longer uses.

    Exit codes: 0 done, 1 failed, 2 bad usage or config, 3 refused with nothing deleted, 4 done but damage found.
    """
    # An inventory is millions of objects without a cycle. By default Python would search them again and again.
    cycles.freeze()
    cycles.set_threshold(200_000)
