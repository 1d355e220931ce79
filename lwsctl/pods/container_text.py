"""Takes what a container wrote out of its pod and its Events, for those who do not want it kept. It is pure."""

from collections.abc import Iterable

from msgspec.structs import replace

from lwsctl.inputs.masking import masked
from lwsctl.kube.types.objects import Event
from lwsctl.kube.types.pod import ContainerState, ContainerStatus, Pod

# With these reasons the message is the runtime's, since the container never ran.
_NEVER_RAN = ("StartError", "ContainerCannotRun")
_QUOTE_A_CONTAINER = ("Unhealthy", "ProbeWarning", "FailedPostStartHook", "FailedPreStopHook")


def without_messages(pod: Pod) -> Pod:
    def of_state(state: ContainerState) -> ContainerState:
        end = state.terminated
        return replace(state, terminated=replace(end, message="")) if end and end.reason not in _NEVER_RAN else state

    def of_all(statuses: Iterable[ContainerStatus]) -> tuple[ContainerStatus, ...]:
        return tuple(
            replace(each, state=of_state(each.state), last_state=of_state(each.last_state)) for each in statuses
        )

    status = pod.status
    main, init = of_all(status.container_statuses), of_all(status.init_container_statuses)
    return replace(pod, status=replace(status, container_statuses=main, init_container_statuses=init))


def fit_to_repeat(event: Event, *, keep_text: bool) -> Event:
    """The output of a probe or a hook is masked, or else left out."""
    if event.reason not in _QUOTE_A_CONTAINER:
        return event
    return replace(event, message=masked(event.text) if keep_text else event.text.partition(":")[0])
