"""What a pod asks of a node, as the scheduler adds it up."""

from fractions import Fraction

from lwsctl.kube.types.pod import Container, PodSpec
from lwsctl.kube.types.quantity import parse_quantity


def requested_names(spec: PodSpec) -> set[str]:
    containers = spec.containers + spec.init_containers
    return {name for container in containers for name in (*container.resources.requests, *container.resources.limits)}


def effective_request(spec: PodSpec, resource: str) -> int | Fraction:
    """The scheduler's sum: containers and sidecars together, or the init phase's peak if higher, plus overhead."""

    def request(container: Container) -> int | Fraction:
        needs = container.resources
        return parse_quantity(needs.requests.get(resource, needs.limits.get(resource, 0)))

    sidecars: int | Fraction = 0
    init_peak: int | Fraction = 0
    for container in spec.init_containers:
        init_peak = max(init_peak, sidecars + request(container))
        if container.is_sidecar:
            sidecars += request(container)
    running = sidecars + sum(map(request, spec.containers))
    return max(running, init_peak) + parse_quantity((spec.overhead or {}).get(resource, 0))
