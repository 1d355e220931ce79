"""How many more gangs a namespace's ResourceQuotas admit. Quota charges a pod from its creation, gated or not."""

from collections.abc import Iterable, Sequence
from fractions import Fraction

import msgspec

from lwsctl.kube.types.objects import ResourceQuota
from lwsctl.kube.types.pod import Container, PodSpec, Requirements
from lwsctl.kube.types.quantity import parse_quantity
from lwsctl.kube.types.requests import effective_request


def is_scoped(quota: ResourceQuota) -> bool:
    """Such a one applies to only some pods, and is not counted."""
    return bool(quota.spec.scopes) or quota.spec.scope_selector is not None


class QuotaLedger:
    """What is left of some quotas. What the `replaced` pods are charged counts as free."""

    def __init__(self, quotas: Iterable[ResourceQuota], replaced: Sequence[PodSpec]) -> None:
        self._left: dict[tuple[str, str], int | Fraction] = {}
        for quota in (quota for quota in quotas if not is_scoped(quota)):
            for name, hard in quota.spec.hard.items():
                used = parse_quantity(quota.status.used.get(name, 0)) - sum(_charge(spec, name) for spec in replaced)
                self._left[quota.metadata.name, name] = max(0, parse_quantity(hard) - max(0, used))

    def charge(self, gang: Sequence[tuple[PodSpec, int]]) -> str | None:
        """`gang` has each kind of member with its number. Returns why it is refused, if it is."""
        wanted = {place: sum(_charge(spec, place[1]) * count for spec, count in gang) for place in self._left}
        for (quota, name), left in self._left.items():
            if wanted[quota, name] > left:
                return f"needs {float(wanted[quota, name]):g} of {name}, and quota {quota} leaves {float(left):g}"
        self._left = {place: left - wanted[place] for place, left in self._left.items()}
        return None


def _charge(spec: PodSpec, name: str) -> int | Fraction:
    if name in ("pods", "count/pods"):
        return 1
    if not name.startswith("limits."):
        return effective_request(spec, name.removeprefix("requests."))

    def at_its_limits(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            msgspec.structs.replace(container, resources=Requirements(container.resources.limits))
            for container in containers
        )

    limited = PodSpec(at_its_limits(spec.containers), at_its_limits(spec.init_containers), overhead=spec.overhead)
    return effective_request(limited, name.removeprefix("limits."))
