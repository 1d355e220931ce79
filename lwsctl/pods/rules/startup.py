"""Why a pod that has a node, and no failing container, is not ready yet."""

import re

from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.kube.types.pod import ContainerStatus
from lwsctl.kube.types.requests import requested_names
from lwsctl.pods.rules.containers import missing_object_hint
from lwsctl.pods.rules.input import RuleInput, refuses_workers_of
from lwsctl.pods.rules.scheduling import refusal_cause
from lwsctl.pods.verdict import Cause, Evidence, Finding
from lwsctl.wording import brief, span

SETUP_EVENTS = {
    "FailedAttachVolume": Cause.VOLUME_MOUNT_ERROR,
    "FailedMount": Cause.VOLUME_MOUNT_ERROR,
    "FailedMapVolume": Cause.VOLUME_MOUNT_ERROR,
    "FailedPrepareDynamicResources": Cause.DEVICE_PREPARE_ERROR,
    "FailedCreatePodSandBox": Cause.SANDBOX_ERROR,
    "FailedCreatePodContainer": Cause.SANDBOX_ERROR,
    "NetworkNotReady": Cause.SANDBOX_ERROR,
}
_WORDS = {
    Cause.VOLUME_MOUNT_ERROR: ("cannot mount a volume", "Check the volume, and its storage driver on node {node}."),
    Cause.DEVICE_PREPARE_ERROR: ("cannot get its devices", "Check the device driver's pod on node {node}."),
    Cause.SANDBOX_ERROR: ("cannot get a sandbox", "Check the network plugin and the container runtime on node {node}."),
}
_PAST_SETUP = {"Pulling", "Pulled", "Created", "Started"}
_READINESS_PATIENCE_SECONDS = 60
_SLOW_START_SECONDS = 600
# A model loads for many minutes before its server first answers.
_LOADING_PATIENCE_SECONDS = 1800
# An init container may be fetching weights, but one that listens on a port is a server.
_INIT_PATIENCE_SECONDS = 7200
_LISTENING_INIT_PATIENCE_SECONDS = 600
_CREATION_PATIENCE_SECONDS = 3600
_TEARDOWN = re.compile(r", failed to clean up sandbox .*", re.DOTALL)


def failed_setup(given: RuleInput) -> Finding | None:
    """Volumes, devices and the sandbox come before any container, and their failures show only in Events."""
    pod = given.pod
    if pod.finished or any(
        status.state.running for status in pod.status.init_container_statuses + pod.status.container_statuses
    ):
        return None
    sandbox, progress = pod.condition("PodReadyToStartContainers"), given.latest(_PAST_SETUP)
    overcome = max(
        (sandbox.last_transition_time or LONG_AGO) if sandbox and sandbox.status == "True" else LONG_AGO,
        progress.last_seen if progress else LONG_AGO,
    )
    attached = given.latest({"SuccessfulAttachVolume"})
    failures = [
        event
        for event in given.events
        if event.reason in SETUP_EVENTS
        and (overcome == LONG_AGO or event.last_seen > overcome)
        and not (event.reason == "FailedAttachVolume" and attached and attached.last_seen >= event.last_seen)
    ]
    if not failures:
        return None
    cause = SETUP_EVENTS[failures[0].reason]
    # The kubelet follows each real mount error with a timeout that names no cause.
    specific = (e for e in failures if SETUP_EVENTS[e.reason] is cause and "timed out waiting" not in e.text)
    event = next(specific, failures[0])
    what, hint = _WORDS[cause]
    hint = missing_object_hint(event.text, pod.metadata.namespace) or hint.format(node=pod.spec.node_name)
    return Finding(
        cause, f"{what}: {brief(_TEARDOWN.sub('', event.text), 300)}", hint, Evidence(event.reason, event.text)
    )


def unready(given: RuleInput) -> Finding:
    """The last rule, which always answers."""
    pod, ready = given.pod, given.pod.condition("Ready")
    evidence = Evidence(ready.reason, ready.message) if ready else Evidence(pod.status.reason, pod.status.message)
    if pod.status.phase == "Failed":
        return Finding(Cause.EXITED_WITH_ERROR, "failed, and no container says why", "See the kubelet's log.", evidence)
    sidecars = {container.name for container in pod.spec.init_containers if container.is_sidecar}
    serving = [status for status in pod.status.init_container_statuses if status.name in sidecars]
    serving += pod.status.container_statuses
    for status in serving:
        if status.state.running and not status.ready and _has_had_its_time(given, status):
            miss = given.latest({"Unhealthy"}, container=status.name, saying="Readiness probe")
            return Finding(
                Cause.NOT_READY,
                f"container {status.name} runs but is not ready{f': {brief(miss.text)}' if miss else ''}",
                "Check its readiness probe and its log; it may be waiting for a peer.",
                Evidence(miss.reason, miss.text) if miss else evidence,
                container=status.name,
            )
    waited = given.seconds_since(ready.last_transition_time if ready else None)
    starting = any(status.state.waiting or (status.state.running and not status.ready) for status in serving)
    if pod.status.phase == "Running" and not starting and waited >= _READINESS_PATIENCE_SECONDS:
        summary = f"is not ready: {brief(evidence.message or evidence.reason or 'no reason is given')}"
        return Finding(Cause.NOT_READY, summary, "Check its readiness gates and finished containers.", evidence)
    hint = f"It has been starting for {span(waited)}; check its log and Events." if waited > _SLOW_START_SECONDS else ""
    is_idle = not any(status.state.running for status in (*pod.status.init_container_statuses, *serving))
    pull = given.latest({"Pulling"})
    overdue = is_idle and (given.seconds_since(pull.last_seen) if pull else waited) >= _CREATION_PATIENCE_SECONDS
    return _endless_init(given, evidence) or Finding(Cause.STARTING, _activity(given), hint, evidence, overdue=overdue)


def _endless_init(given: RuleInput, evidence: Evidence) -> Finding | None:
    specs = {container.name: container for container in given.pod.spec.init_containers if not container.is_sidecar}
    for status in given.pod.status.init_container_statuses:
        if (spec := specs.get(status.name)) and status.state.running:
            ran = given.seconds_since(status.state.running.started_at)
            if ran >= (_LISTENING_INIT_PATIENCE_SECONDS if spec.ports else _INIT_PATIENCE_SECONDS):
                return Finding(
                    Cause.STARTING,
                    f"init container {spec.name} has run for {span(ran)} and never ends, so nothing else starts",
                    "If it is meant as a sidecar, give it restartPolicy: Always. Otherwise read its log.",
                    evidence,
                    container=spec.name,
                    overdue=True,
                )
    return None


def workers_refused(given: RuleInput) -> Finding | None:
    if (event := next((event for event in given.events if refuses_workers_of(event, given.pod)), None)) is None:
        return None
    return Finding(
        refusal_cause(event.text),
        f"leads a group whose workers were never created: {brief(event.text.partition(': ')[2], 400)}",
        "Correct the LeaderWorkerSet's worker template, or the policy that refuses it.",
        Evidence(event.reason, event.text),
    )


def _has_had_its_time(given: RuleInput, status: ContainerStatus) -> bool:
    spec = next((c for c in given.pod.spec.init_containers + given.pod.spec.containers if c.name == status.name), None)
    if status.started is False:
        return False  # its startup probe has not passed, and the kubelet will kill it if that takes too long
    started = status.state.running.started_at if status.state.running else None
    ready = given.pod.condition("Ready")
    if started and ready and ready.last_transition_time and ready.last_transition_time > started:
        return True  # it has been ready
    probe = spec.readiness_probe if spec else None
    budget = probe.initial_delay_seconds + probe.period_seconds * probe.success_threshold if probe else 0
    loads_a_model = (
        any(map(given.accelerators.includes, requested_names(given.pod.spec))) or given.pod.spec.resource_claims
    )
    return given.seconds_since(started) >= budget + (
        _LOADING_PATIENCE_SECONDS if loads_a_model else _READINESS_PATIENCE_SECONDS
    )


def _activity(given: RuleInput) -> str:
    status = given.pod.status
    for container_status in status.init_container_statuses:
        if container_status.state.running and not container_status.ready:
            return f"init container {container_status.name} is running"
    for other in status.container_statuses:
        if other.state.running and not other.ready:
            miss = given.latest({"Unhealthy"}, container=other.name)
            return f"container {other.name} is starting{f': {brief(miss.text)}' if miss else ''}"
    if given.events and given.events[0].reason == "Pulling":
        return brief(given.events[0].text)
    return "its containers are being created" if status.container_statuses else "waiting for its node to start it"
