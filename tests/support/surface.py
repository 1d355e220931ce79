"""What a program outside lwsctl can rest on, as plain facts that a later release must still show."""

import dataclasses
import importlib
import inspect

import click

from lwsctl.cli.main import cli
from tests.support import DATA

NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def python_facts(module_name):
    module = importlib.import_module(module_name)
    for name in module.__all__:
        thing, path = getattr(module, name), f"{module_name}.{name}"
        yield path
        if callable(thing):
            yield from _parameter_facts(path, thing)
        if inspect.isclass(thing):
            yield from (f"{path} is a {base.__name__}" for base in thing.__mro__[1:] if base.__name__ in module.__all__)
            for member in _members(thing):
                yield f"{path}.{member}"
                if inspect.isfunction(method := getattr(thing, member, None)):
                    yield from _parameter_facts(f"{path}.{member}", method)


def _members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("lwsctl")]
    names = {name for base in ours for name in vars(base)} | set(getattr(cls, "__members__", ()))
    if dataclasses.is_dataclass(cls):
        names |= {each.name for each in dataclasses.fields(cls)}
    return sorted(name for name in names if not name.startswith("_"))


def _parameter_facts(path, function):
    """A new required parameter breaks a caller too, so the required ones together are one fact."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # an exception class with the built-in constructor
        return
    parameters = [each for each in parameters if each.kind in NAMED]
    yield f"{path} requires ({', '.join(each.name for each in parameters if each.default is each.empty)})"
    for position, each in enumerate(parameters):
        yield f"{path} takes {each.name}"
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{path} takes {each.name} at {position}"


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
