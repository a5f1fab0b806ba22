"""The ``akgpy`` command."""

import importlib
import io
import sys

import click

import akgpy

_NAMES = ["build", "cache", "explain", "hw", "run", "sweep", "tile", "tune"]


class _Commands(click.Group):
    """Each command is imported when it is called, so that ``tile`` does not wait for the compiler."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _NAMES

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _NAMES:
            return None
        command: click.Command = getattr(importlib.import_module(f"akgpy.cli.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(akgpy.__version__, prog_name="akgpy")
def main() -> None:
    """Compile tensor graphs into fused kernels, with tile sizes chosen by analysis."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # names come from files, and the terminal may lack them
        sys.stdout.reconfigure(errors="backslashreplace")
