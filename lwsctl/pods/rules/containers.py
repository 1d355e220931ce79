"""Why a container does not start, or does not stay up."""

import re
import signal
from dataclasses import replace
from datetime import datetime

from lwsctl.inputs.times import later
from lwsctl.kube.types.objects import Event
from lwsctl.kube.types.pod import RESTARTING_ALL, Container, ContainerStatus, Terminated, Waiting
from lwsctl.pods.rules.input import RuleInput
from lwsctl.pods.verdict import PRECEDENCE, Cause, Evidence, Finding
from lwsctl.wording import brief

# Each row is a pattern for "<reason>: <message>". The first that matches wins, and StartError takes the rest.
_WAITING = (
    (r".*OOM-killed", Cause.OOM_KILLED),
    (r"InvalidImageName", Cause.INVALID_IMAGE_NAME),
    (r"\w*(Image|Registry|Signature)", Cause.IMAGE_PULL_ERROR),
    (r"CreateContainerConfigError: .*(subPath|volumeMount)", Cause.VOLUME_MOUNT_ERROR),
    (r"CreateContainerConfigError", Cause.CONFIG_ERROR),
    (r"CreateContainerError|PreCreateHookError", Cause.CREATE_CONTAINER_ERROR),
)
_EXPLAINS_NOTHING = ("", "ContainerCreating", "PodInitializing", RESTARTING_ALL)
# The kubelet's placeholders for a container that it could not find again. Their exit codes mean nothing.
_VANISHED = ("ContainerStatusUnknown", "Unknown")
_NO_SUCH_IMAGE = re.compile(r"not found|NotFound|(manifest|name)[ _]unknown", re.IGNORECASE)
_PULL_DENIED = re.compile(r"unauthorized|denied|forbidden|authoriz|\b40[13]\b|credentials", re.IGNORECASE)
# Users name their images as they like, so a word in a reference or a URL must decide nothing.
_REFERENCE = re.compile(r"(?<![\w.:@-])[\w.:@-]*/[\w./:@-]*|(?<![\w.-])[\w.-]+:[\w.-]+")
_MISSING_OBJECT = re.compile(r'(secret|configmap)s? "([^"]+)" not found', re.IGNORECASE)
_MISSING_KEY = re.compile(r"couldn't find key (\S+) in (Secret|ConfigMap) (\S+)")
# The kubelet forgives a container that has run this long, and so does a diagnosis.
_FORGIVEN_AFTER_SECONDS = 600
_LOOP_RESTARTS = 2


def image_does_not_exist(evidence: Evidence) -> bool:
    """Whether the registry itself said so. "Does not exist or may require authorization" is not certain."""
    message = _REFERENCE.sub("", evidence.message)
    return bool(_NO_SUCH_IMAGE.search(message)) and not (_PULL_DENIED.search(message) or "no such host" in message)


def is_pull_denied(evidence: Evidence) -> bool:
    return bool(_PULL_DENIED.search(_REFERENCE.sub("", evidence.message)))


def missing_object_hint(message: str, namespace: str) -> str | None:
    if match := _MISSING_OBJECT.search(message):
        kind = "Secret" if match[1].lower() == "secret" else "ConfigMap"
        return f"Create {kind} {match[2]} in namespace {namespace}, or correct the reference."
    if match := _MISSING_KEY.search(message):
        return f"Add key {match[1]} to {match[2]} {match[3]}, or correct the reference."
    return None


def failing_container(given: RuleInput) -> Finding | None:
    """The container that is most to blame: an init container first, as nothing runs until it has succeeded."""
    pod = given.pod
    specs = {container.name: container for container in pod.spec.init_containers + pod.spec.containers}
    sidecar_names = {container.name for container in pod.spec.init_containers if container.is_sidecar}

    def matches(statuses: tuple[ContainerStatus, ...], *, sidecars: bool, restarts: bool) -> list[Finding]:
        pairs = ((specs.get(status.name) or Container(status.name), status) for status in statuses)
        chosen = ((spec, status) for spec, status in pairs if (spec.name in sidecar_names) == sidecars)
        found = (
            _examine(given, spec, status, spec.restart_policy == "Always" if spec.restart_policy else restarts)
            for spec, status in chosen
        )
        return [matched for matched in found if matched]

    init = matches(pod.status.init_container_statuses, sidecars=False, restarts=False)
    sidecar = matches(pod.status.init_container_statuses, sidecars=True, restarts=True)
    main = matches(pod.status.container_statuses, sidecars=False, restarts=pod.spec.restart_policy == "Always")
    if pod.status.phase == "Succeeded":
        return next((matched for matched in main if matched.cause is Cause.OOM_KILLED), None)
    # The kubelet stops the sidecars of a finished pod, so how they ended says nothing.
    suspects = init or (main if pod.finished else sidecar + main)
    # A container that vanished is what is left of another's failure.
    return min(suspects, key=lambda found: (found.cause is Cause.NODE_LOST, PRECEDENCE[found.cause]), default=None)


def _examine(given: RuleInput, spec: Container, status: ContainerStatus, always_restarts: bool) -> Finding | None:
    state, last = status.state, status.last_state.terminated
    looping = always_restarts and not given.pod.finished
    if state.terminated and status.ready:
        return None  # an init container that has done its work
    if state.terminated:
        matched = _ending(given, spec, status, state.terminated, looping=looping and status.restart_count > 0)
        if matched is None and state.terminated.reason in _VANISHED:
            hint = f"The container runtime lost it; check whether node {given.pod.spec.node_name} restarted."
            matched = Finding(
                Cause.NODE_LOST, "vanished", hint, Evidence(state.terminated.reason, state.terminated.message)
            )
    elif state.waiting and state.waiting.reason == "CrashLoopBackOff":
        matched = _ending(given, spec, status, last, looping=True) if last else None
        evidence = Evidence(state.waiting.reason, state.waiting.message)
        matched = matched or Finding(Cause.CRASH_LOOP_BACK_OFF, "keeps restarting", _read_logs(given, status), evidence)
    elif state.waiting and state.waiting.reason not in _EXPLAINS_NOTHING:
        matched = _cannot_start(given, spec, state.waiting)
    elif last and state.running and not status.ready and _still_recovering(given, status, state.running.started_at):
        matched = _ending(given, spec, status, last, looping=looping and status.restart_count >= _LOOP_RESTARTS)
    else:
        return None
    return matched and replace(matched, summary=f"container {spec.name} {matched.summary}", container=spec.name)


def _still_recovering(given: RuleInput, status: ContainerStatus, started: datetime | None) -> bool:
    """Whether a restarted container is unready because of the restart: it is recent, and was not ready since."""
    if status.started is False and status.restart_count >= _LOOP_RESTARTS:
        return True  # a startup probe may take longer to give up than anything is remembered here
    ready = given.pod.condition("Ready")
    was_ready = bool(started and ready and ready.last_transition_time and ready.last_transition_time > started)
    return not was_ready and (started is None or given.seconds_since(started) < _FORGIVEN_AFTER_SECONDS)


def _cannot_start(given: RuleInput, spec: Container, waiting: Waiting) -> Finding:
    text = f"{waiting.reason}: {waiting.message}"
    cause = next((cause for pattern, cause in _WAITING if re.match(pattern, text)), Cause.START_ERROR)
    evidence = Evidence(waiting.reason, waiting.message)
    if cause is Cause.IMAGE_PULL_ERROR:
        # Once it backs off, the status may name only the image.
        event = given.latest({"Failed"}, container=spec.name, saying="Failed to pull")
        if event and waiting.reason == "ImagePullBackOff" and "ErrImagePull" not in waiting.message:
            evidence = Evidence(waiting.reason, event.text)
        hint = _pull_hint(spec.image, evidence)
    elif cause is Cause.OOM_KILLED:
        hint = f"Its memory limit of {spec.resources.limits.get('memory')} is too low even to start; check its unit."
    elif cause is Cause.INVALID_IMAGE_NAME:
        hint = f"Correct the image reference {spec.image!r}."
    elif cause in (Cause.CONFIG_ERROR, Cause.VOLUME_MOUNT_ERROR):
        named = missing_object_hint(waiting.message, given.pod.metadata.namespace)
        hint = named or "Correct the container's environment, mounts or security context, as the message says."
    else:
        hint = _start_hint(given)
    return Finding(cause, f"cannot start: {brief(evidence.message or evidence.reason)}", hint, evidence)


def _pull_hint(image: str, evidence: Evidence) -> str:
    if evidence.reason == "ErrImageNeverPull":
        return f"Load {image} onto the node, or change imagePullPolicy from Never."
    if image_does_not_exist(evidence):
        return f"Push {image}, or correct its name or tag."
    if _PULL_DENIED.search(_REFERENCE.sub("", evidence.message)):
        return f"The registry refuses {image}: check its name and the pod's imagePullSecrets."
    return f"Check that {image} exists, and that the node can reach its registry and has room for it."


def _start_hint(given: RuleInput) -> str:
    node = given.pod.spec.node_name
    return f"Check its command, mounts and hooks, and the container runtime and drivers on node {node}."


def _ending(
    given: RuleInput, spec: Container, status: ContainerStatus, end: Terminated, *, looping: bool
) -> Finding | None:
    """What an exit says. A clean one is a fault only in a container that is `looping`."""

    def matched(cause: Cause, summary: str, hint: str, event: Event | None = None) -> Finding:
        own = Evidence(end.reason, end.message or f"exit code {end.exit_code}")
        return Finding(cause, summary, hint, Evidence(event.reason, event.text) if event else own, end.finished_at)

    if end.reason == "OOMKilled" or "OOM-killed" in end.message:
        limit, shared = spec.resources.limits.get("memory"), given.pod.spec.resources
        if limit is None and shared and (limit := shared.limits.get("memory")):
            hint = f"Raise the pod's own memory limit of {limit}, which its containers share, or make them use less."
            return matched(Cause.OOM_KILLED, f"was killed at the pod's memory limit of {limit}", hint)
        if limit is None:
            hint = "It has no memory limit, so its node ran out: set a request that covers what it uses."
            return matched(Cause.OOM_KILLED, "was killed for lack of memory", hint)
        hint = f"Raise its memory limit of {limit}, or make it use less."
        return matched(Cause.OOM_KILLED, f"was killed at its memory limit of {limit}", hint)
    if end.reason in _VANISHED or end.is_for_a_sibling:
        return None
    kill = _blamed(given.latest({"Killing"}, saying=f"Container {spec.name} failed "), end)
    if (
        probe := ("startup" if "startup" in kill.text else "liveness")
        if kill
        else _likely_probe(given, spec, status, end)
    ):
        miss = given.latest({"Unhealthy"}, container=spec.name, saying=f"{probe.capitalize()} probe")
        summary = f"was killed for failing its {probe} probe{f': {brief(miss.text)}' if miss else ''}"
        hint = "Allow a slow start with a longer startupProbe, or correct that probe."
        if probe == "liveness":
            hint = "See whether it hung. If not, correct the liveness probe, or allow a slow start with a startupProbe."
        return matched(Cause.LIVENESS_PROBE_FAILED, summary, hint, kill or miss)
    hook = _blamed(given.latest({"FailedPostStartHook"}, container=spec.name), end)
    if hook or end.reason in ("StartError", "ContainerCannotRun"):
        said = hook.text if hook else end.message or end.reason
        return matched(Cause.START_ERROR, f"cannot start: {brief(said)}", _start_hint(given), hook)
    logs = _read_logs(given, status)
    if end.exit_code in (137, 143):
        witness = "kernel log" if end.exit_code == 137 else "kubelet's log"
        hint = f"Nothing in the pod says who sent it; the {witness} of node {given.pod.spec.node_name} may. {logs}"
        return matched(Cause.KILLED, f"was killed ({_exit(end.exit_code)})", hint)
    if end.exit_code:
        said = brief(end.message or (end.reason if end.reason != "Error" else ""))
        return matched(Cause.EXITED_WITH_ERROR, f"ended with {_exit(end.exit_code)}{f': {said}' if said else ''}", logs)
    if looping:
        hint = "Give it a command that keeps running, or run it as a Job."
        return matched(Cause.CRASH_LOOP_BACK_OFF, "exits with code 0 and is restarted each time", hint)
    return None


def _likely_probe(given: RuleInput, spec: Container, status: ContainerStatus, end: Terminated) -> str | None:
    """The probe that explains a kill whose Event has expired, or was never sent."""
    if end.exit_code not in (0, 137, 143):
        return None
    if (startup := spec.startup_probe) and status.started is not True and end.started_at and end.finished_at:
        allowed = startup.initial_delay_seconds + startup.period_seconds * (startup.failure_threshold - 1)
        is_failing = given.latest({"Unhealthy"}, container=spec.name, saying="Startup probe")
        if (is_failing or status.restart_count >= _LOOP_RESTARTS) and end.finished_at >= later(end.started_at, allowed):
            return "startup"
    miss = given.latest({"Unhealthy"}, container=spec.name, saying="Liveness probe")
    return "liveness" if status.restart_count >= _LOOP_RESTARTS and _blamed(miss, end) else None


def _blamed(event: Event | None, end: Terminated) -> Event | None:
    """The kubelet's kill, if it explains this exit and not only an earlier run's."""
    if event is None or end.started_at is None:
        return event
    # The kubelet holds back repeated Events for minutes, so an exit that looks like a kill needs no fresh one.
    slack = 15 * 60 if end.exit_code in (137, 143) else 0
    return event if later(event.last_seen, slack) >= end.started_at else None


def _exit(code: int) -> str:
    number = code - 128
    return f"exit code {code}, {signal.Signals(number).name}" if number in (4, 6, 8, 9, 11, 15) else f"exit code {code}"


def _read_logs(given: RuleInput, status: ContainerStatus) -> str:
    meta = given.pod.metadata
    previous = "" if status.state.terminated else " --previous"
    return f"Read kubectl logs -n {meta.namespace} {meta.name} -c {status.name}{previous}"
