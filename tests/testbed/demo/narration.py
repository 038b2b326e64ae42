"""A terminal session that shows each command with its real output."""

import shlex

import yaml
from rich.console import Console
from rich.text import Text

from testbed.servers.processes import run


class Narrator:
    def __init__(self, folder, env):
        self._folder, self._env = folder, env
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._console.width = min(self._console.width, 110) if self._console.is_terminal else 100
        self._chapters = 0

    def chapter(self, title):
        self._chapters += 1
        self._console.print()
        self._console.rule(Text(f"{self._chapters}. {title}", "bold"), align="left", style="blue")

    def say(self, text):
        self._console.print(f"\n{text}")

    def prompt(self, command):
        self._console.print(f"\n  $ {command}", style="bold cyan", soft_wrap=True)

    def quote(self, output, style=None):
        for line in output.rstrip().splitlines():
            self._console.print(f"  {line}".rstrip(), style=style, soft_wrap=True)

    def run(self, command):
        """Runs a command, which must succeed, and returns all that it printed."""
        self.prompt(command)
        done = run(*shlex.split(command), env=self._env, cwd=self._folder)
        self.quote(done.stderr, "yellow")
        self.quote(done.stdout)
        return done.stderr + done.stdout

    def create(self, file_name, *objects):
        (self._folder / file_name).write_text(yaml.safe_dump_all(map(dict, objects)))
        return self.run(f"kubectl create -f {file_name}")

    def check(self, holds, claim):
        if not holds:
            raise AssertionError(f"This should be so, and isn't: {claim}")
        self._console.print(f"  ✓ {claim}", style="green", soft_wrap=True)
