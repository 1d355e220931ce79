"""What a container wrote, as its pod and its Events hold it. No mask knows every secret, so the controller drops it."""

from collections.abc import Iterable

from msgspec.structs import replace

from lwsctl.kube.types.objects import Event
from lwsctl.kube.types.pod import ContainerState, ContainerStatus, Pod
from lwsctl.wording import brief

# With these reasons the message is the runtime's, since the container never ran.
_NEVER_RAN = ("StartError", "ContainerCannotRun")
_QUOTE_A_CONTAINER = ("Unhealthy", "ProbeWarning", "FailedPostStartHook", "FailedPreStopHook")
_QUOTES_A_HOOK = "PostStartHook"


def termination_message(pod: Pod) -> str:
    """That of the first container which has left one, as one line."""
    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    ends = (state.terminated for status in statuses for state in (status.state, status.last_state))
    return next((brief(end.message) for end in ends if end and end.message), "")


def without_messages(pod: Pod) -> Pod:
    def of_state(state: ContainerState) -> ContainerState:
        if state.terminated and state.terminated.reason not in _NEVER_RAN:
            return replace(state, terminated=replace(state.terminated, message=""))
        if state.waiting and _QUOTES_A_HOOK in state.waiting.reason:
            return replace(state, waiting=replace(state.waiting, message=""))
        return state

    def of_all(statuses: Iterable[ContainerStatus]) -> tuple[ContainerStatus, ...]:
        return tuple(
            replace(status, state=of_state(status.state), last_state=of_state(status.last_state)) for status in statuses
        )

    status = pod.status
    main, init = of_all(status.container_statuses), of_all(status.init_container_statuses)
    return replace(pod, status=replace(status, container_statuses=main, init_container_statuses=init))


def without_output(event: Event) -> Event:
    """Of a probe or a hook."""
    return replace(event, message=event.text.partition(":")[0]) if event.reason in _QUOTE_A_CONTAINER else event
