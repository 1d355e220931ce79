"""Arguments that name an object."""

import click

from lwsctl.errors import InputError
from lwsctl.inputs.targets import Kind, TargetName, parse_target
from lwsctl.workloads.registry import kind_names


class TargetType(click.ParamType[TargetName]):
    """`KIND/NAME` for one of these kinds. A bare name is of the first."""

    name = "target"

    def __init__(self, *kinds: Kind) -> None:
        self._kinds = kinds

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> TargetName:
        try:
            return parse_target(value, *self._kinds)
        except InputError as error:
            self.fail(str(error), param, ctx)


GANG_OR_WORKLOAD = TargetType(Kind.GANG, *kind_names())
