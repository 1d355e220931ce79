"""What a pod asks of a node, as the scheduler adds it up."""

from collections.abc import Mapping
from fractions import Fraction

from lwsctl.kube.types.pod import Container, PodSpec, Quantities
from lwsctl.kube.types.quantity import parse_quantity


def requested_names(spec: PodSpec) -> set[str]:
    wants = [container.resources for container in spec.containers + spec.init_containers]
    wants += filter(None, [spec.resources])
    return {name for requirements in wants for name in (*requirements.requests, *requirements.limits)}.union(
        spec.overhead or ()
    )


def effective_request(
    spec: PodSpec, resource: str, allocated: Mapping[str, Quantities] | None = None
) -> int | Fraction:
    """The scheduler's sum: containers and sidecars together, or the init phase's peak if higher, plus overhead.

    A request for the pod as a whole takes the place of that sum. `allocated` is what the kubelet has given each
    container, which it keeps until a resize is carried out.
    """

    def request(container: Container) -> int | Fraction:
        needs = container.resources
        asked = parse_quantity(needs.requests.get(resource, needs.limits.get(resource, 0)))
        return max(asked, parse_quantity(allocated.get(container.name, {}).get(resource, 0))) if allocated else asked

    sidecars: int | Fraction = 0
    init_peak: int | Fraction = 0
    for container in spec.init_containers:
        init_peak = max(init_peak, sidecars + request(container))
        if container.is_sidecar:
            sidecars += request(container)
    running = sidecars + sum(map(request, spec.containers))
    total = max(running, init_peak)
    if (whole := spec.resources) and resource in whole.requests:
        total = parse_quantity(whole.requests[resource])
    elif whole and not total:
        total = parse_quantity(whole.limits.get(resource, 0))
    return total + parse_quantity((spec.overhead or {}).get(resource, 0))


def asks_for_devices(spec: PodSpec) -> bool:
    """Of any kind. It is quick, and tells the few pods that may have an accelerator from the many that have none."""
    for container in spec.containers + spec.init_containers:
        for name in container.resources.limits:
            if "/" in name:
                return True
    return bool(spec.resource_claims)
