"""How many more gangs a namespace's ResourceQuotas admit. Quota charges a pod from its creation, gated or not."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

import msgspec

from lwsctl.kube.types.objects import ResourceQuota
from lwsctl.kube.types.pod import Container, PodSpec, Requirements
from lwsctl.kube.types.quantity import parse_quantity
from lwsctl.kube.types.requests import effective_request


class Allowance(NamedTuple):
    """`why` names the quota that admits no more."""

    gangs: int
    resource: str
    why: str


def is_scoped(quota: ResourceQuota) -> bool:
    """Such a one applies to only some pods, and is not counted."""
    return bool(quota.spec.scopes) or quota.spec.scope_selector is not None


def allowance(
    quotas: Iterable[ResourceQuota], gang: Sequence[tuple[PodSpec, int]], replaced: Sequence[PodSpec]
) -> Allowance | None:
    """`gang` has each kind of member with its number. What the `replaced` pods are charged counts as free."""
    found = []
    for quota in (quota for quota in quotas if not is_scoped(quota)):
        for name, hard in quota.spec.hard.items():
            if not (wanted := sum(_charge(spec, name) * count for spec, count in gang)):
                continue
            used = parse_quantity(quota.status.used.get(name, 0)) - sum(_charge(spec, name) for spec in replaced)
            left = max(0, parse_quantity(hard) - max(0, used))
            gangs, rest = divmod(left, wanted)
            leaves = f"quota {quota.metadata.name} leaves {float(rest):g} of its {hard}"
            found.append(Allowance(int(gangs), name, f"needs {float(wanted):g} of {name}, and {leaves}"))
    return min(found, default=None)


def _charge(spec: PodSpec, name: str) -> int | Fraction:
    if name in ("pods", "count/pods"):
        return 1
    if not name.startswith("limits."):
        return effective_request(spec, name.removeprefix("requests."))

    def at_its_limits(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            msgspec.structs.replace(each, resources=Requirements(each.resources.limits)) for each in containers
        )

    limited = PodSpec(at_its_limits(spec.containers), at_its_limits(spec.init_containers), overhead=spec.overhead)
    return effective_request(limited, name.removeprefix("limits."))
