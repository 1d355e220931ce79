"""What a program outside lwsctl can rest on, as plain facts that a later release must still show."""

import click

from lwsctl.cli.main import cli
from tests.support import DATA


def command_facts(command=cli, path="lwsctl"):
    yield path
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield from (f"{path} argument {position}" for position in range(len(arguments)))
    yield f"{path} requires {sum(each.required for each in command.params)}"
    for option in (each for each in command.params if isinstance(each, click.Option)):
        for flag in option.opts:
            yield f"{path} {flag}{'' if option.is_flag else ' VALUE'}"
            yield from (f"{path} {flag} {choice}" for choice in getattr(option.type, "choices", ()))
        if option.envvar:
            yield f"{path} ${option.envvar}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from command_facts(command.get_command(context, name), f"{path} {name}")


def json_facts(value, path):
    """Each field, and the type of each value. Maps whose keys are the user's are not entered."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in ("labels", "annotations", "metadata", "template", "systemInfo", "causes"):
                yield from json_facts(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from json_facts(item, f"{path}[]")
    elif value is not None:
        yield f"{path}: {type(value).__name__}"


def released(name):
    return set((DATA / "released" / f"{name}.txt").read_text().splitlines())
