"""Shows a rollout as it happens, and turns its end into an exit code."""

import sys
import time
from collections.abc import Sequence

import click

from lwsctl.cli.live import Screen
from lwsctl.cli.output import SEVERITY_COLOURS, coloured, note, structured, table
from lwsctl.cli.text import one_line
from lwsctl.cli.verdicts import milestone_marks
from lwsctl.errors import ExitCode, LwsctlError
from lwsctl.incidents.model import INCIDENTS, line_of
from lwsctl.kube.client import Client, Scope, named
from lwsctl.kube.types.meta import MANAGER
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.container_text import termination_message
from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.status import MILESTONES, status_of
from lwsctl.pods.verdict import Verdict, root_cause_first
from lwsctl.rollouts.protocol import Rollout
from lwsctl.rollouts.state import REVISION
from lwsctl.rollouts.symptoms import lasting_hint
from lwsctl.rollouts.waiting import Wait, Waiter, WaitResult, WaitState
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.election import LEASES, leader_for
from lwsctl.runtime.follower import Follower
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import ServerObjects

_MENTION_SILENCE_SECONDS = 5.0
_GIVE_UP_SILENCE_SECONDS = 30.0  # longer than a standby takes to replace a killed leader
_MAX_ROWS = 20


def follow(client: Client, rollout: Rollout, wait: Wait, *, timeout: float | None, output: str | None = None) -> None:
    meta = rollout.view().metadata
    result = WaitResult(WaitState.WAITING, "its state could not be read")
    with Follower(client) as follower:
        waiter = rollout.waiter(wait, follower)
        silence, progress = _Silence(client, meta.namespace, waiter), _Progress(waiter)
        try:
            with Screen(redraw=output is None) as screen:
                for _ in follower.changes(timeout=timeout):
                    result = waiter.look(REAL_CLOCK.now())
                    if output is None:
                        progress.show(screen, result)
                    if result.final:
                        break
                    silence.mind(result)
        except KeyboardInterrupt:
            note("Stopped watching. The rollout goes on.")
            raise
    if output:
        click.echo(structured(client.get(rollout.resource, meta.namespace, meta.name), output))
    if result.state is WaitState.FAILED:
        for line in progress.about_the_failure(result, _log_line(client, meta.namespace, result)):
            click.echo(line, err=output is not None)
        sys.exit(ExitCode.FOUND_PROBLEMS)
    if result.state is not WaitState.SUCCEEDED:
        why = f"; {silence.reason()}" if result.state is WaitState.UNANSWERED else ""
        raise LwsctlError(f"timed out: {result.message}{why}")


def _log_line(client: Client, namespace: str, result: WaitResult) -> str | None:
    """The controller repeats nothing that a container wrote, so that is fetched with this user's rights."""
    if result.incident is None:
        return None
    return line_of(result.incident, ServerObjects(client.list_all, Scope(namespace)).all(INCIDENTS))


class _Silence:
    """Notices that no controller answers."""

    def __init__(self, client: Client, namespace: str, waiter: Waiter) -> None:
        self._client = client
        self._namespace = namespace
        self._waiter = waiter
        self._since: float | None = None
        self._was_mentioned = False

    def mind(self, result: WaitResult) -> None:
        if result.state is not WaitState.UNANSWERED:
            self._since = None
            return
        now = time.monotonic()
        self._since = self._since or now
        if now - self._since > _GIVE_UP_SILENCE_SECONDS:
            raise LwsctlError(self.reason())
        if now - self._since > _MENTION_SILENCE_SECONDS and not self._was_mentioned:
            self._was_mentioned = True
            note(f"Warning: {self.reason()}")

    def reason(self) -> str:
        controller = self._waiter.controller
        leases = ServerObjects(self._client.list_all, named(None, MANAGER)).all(LEASES) if controller == MANAGER else ()
        if leader := leader_for(leases, self._namespace, REAL_CLOCK.now()):
            return f"the controller in {leader.metadata.namespace} runs, but does not answer; see lwsctl doctor"
        return f"no {controller} controller is answering: check that one runs and watches this namespace"


class _Progress:
    """Shows the pods or groups, and remembers what failing pods said, since a rollback deletes them."""

    def __init__(self, waiter: Waiter) -> None:
        self._waiter = waiter
        self._told: dict[str, str] | None = None
        self._hints: dict[str, str] = {}
        self._last_words: dict[str, str] = {}

    def show(self, screen: Screen, result: WaitResult) -> None:
        now, pods, groups = REAL_CLOCK.now(), self._waiter.pods, self._waiter.groups
        judged = sorted(((diagnose(pod, (), now), pod) for pod in pods), key=lambda pair: root_cause_first(pair[0]))
        for verdict, pod in judged:
            if verdict.failing:
                self._hints[verdict.pod] = lasting_hint(verdict)
            if words := termination_message(pod):
                self._last_words[verdict.pod] = words
        headline = [] if result.state is WaitState.FAILED else [one_line(result.message)]
        if screen.redraws:
            screen.show("\n".join([*(_pod_table(judged) if groups is None else _group_table(groups)), *headline]))
            return
        self._tell_changes({verdict.pod: verdict.cause if verdict.failing else _stage(pod) for verdict, pod in judged})
        if headline and result.state is not WaitState.UNANSWERED:
            screen.show(headline[0])

    def _tell_changes(self, states: dict[str, str]) -> None:
        for name, state in states.items():
            if state and self._told is not None and self._told.get(name) != state:
                click.echo("  " + one_line(f"pod {name}: {state}"))
        self._told = states

    def about_the_failure(self, result: WaitResult, log_line: str | None) -> list[str]:
        lines = [coloured(f"Failed: {one_line(result.message)}", "red")]
        words = log_line or self._last_words.get(result.culprit or "")
        if words and words not in result.message:
            lines.append(f"  | {one_line(words)}")
        if hint := self._hints.get(result.culprit or "") or result.hint:
            lines.append(f"  -> {one_line(hint)}")
        return lines


def _group_table(groups: Sequence[tuple[Gang, str]]) -> list[str]:
    rows, colours = [], []
    for gang, waits_on in sorted(groups, key=lambda pair: pair[0].ready):
        ready = sum(pod.ready for pod in gang.pods.values())
        rows.append((gang.name, gang.revision, f"{ready}/{gang.size}", waits_on))
        colours.append("green" if gang.ready else "yellow")
    return _limited(("GROUP", "REVISION", "READY", "WAITING ON"), rows, colours)


def _pod_table(judged: Sequence[tuple[Verdict, Pod]]) -> list[str]:
    rows = [
        (pod.metadata.name, pod.metadata.labels.get(REVISION), *milestone_marks(pod), verdict.cause)
        for verdict, pod in judged
    ]
    header = ("POD", "REVISION", *(name.upper() for name in MILESTONES), "STATE")
    return _limited(header, rows, [SEVERITY_COLOURS[verdict.severity] for verdict, _ in judged])


def _limited(header: Sequence[str], rows: Sequence[Sequence[object]], colours: Sequence[str]) -> list[str]:
    more = [f"and {len(rows) - _MAX_ROWS} more"] if len(rows) > _MAX_ROWS else []
    return [*table(header, rows[:_MAX_ROWS], colours), *more]


def _stage(pod: Pod) -> str:
    status = status_of(pod)
    reached = [name for name in MILESTONES if getattr(status, name)]
    return "terminating" if pod.metadata.terminating else reached[-1] if reached else ""
