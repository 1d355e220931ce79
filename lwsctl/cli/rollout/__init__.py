"""`lwsctl rollout`."""

from lwsctl.cli.rollout.commands import command

__all__ = ["command"]
