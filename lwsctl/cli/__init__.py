"""The command line: one module a command, which parses, calls and prints."""

__all__: list[str] = []
