"""The subcommands of `streamfit state`."""

from streamfit.cli.commands.copy import main as main_copy

__all__ = ["main_copy"]
