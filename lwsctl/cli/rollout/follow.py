"""Shows a rollout as it happens, and turns its end into an exit code."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from lwsctl.cli.live import Screen
from lwsctl.cli.output import SEVERITY_COLOURS, coloured, note, structured, table
from lwsctl.cli.text import one_line
from lwsctl.cli.verdicts import milestone_marks
from lwsctl.errors import ExitCode, InputError, LwsctlError
from lwsctl.incidents.model import INCIDENTS, line_of
from lwsctl.inputs.targets import Kind
from lwsctl.kube.client import Client, Scope, named
from lwsctl.kube.listing import try_listing
from lwsctl.kube.resources import PODS, Resource
from lwsctl.kube.types.meta import MANAGER, Json, meta_of
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.container_text import termination_message
from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.status import MILESTONES, status_of
from lwsctl.pods.verdict import Verdict, root_cause_first
from lwsctl.rollouts.gate.observe import members_selector, target_of
from lwsctl.rollouts.guard.settings import is_guarded
from lwsctl.rollouts.guard.subject import AtTheGate, raw_resource_of
from lwsctl.rollouts.lws_commands.follow import clock_of
from lwsctl.rollouts.lws_commands.reading import live_subject
from lwsctl.rollouts.lws_commands.watching import LwsWatch
from lwsctl.rollouts.lws_commands.watching_gate import GateWatch
from lwsctl.rollouts.service.follow import ServiceFollower
from lwsctl.rollouts.service.model import ROLLING_SERVICES, RollingService
from lwsctl.rollouts.service.revisions import revision_of
from lwsctl.rollouts.state import REVISION
from lwsctl.rollouts.symptoms import lasting_hint
from lwsctl.rollouts.waiting import Goal, WaitResult, WaitState, newest
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.election import LEASES, leader_for
from lwsctl.runtime.follower import Follower

T = TypeVar("T")


_MENTION_SILENCE_SECONDS = 5.0
_GIVE_UP_SILENCE_SECONDS = 30.0  # longer than a standby takes to replace a killed leader
_MAX_ROWS = 20


def follow_service(
    client: Client,
    service: RollingService,
    goal: Goal,
    *,
    timeout: float | None,
    image: str | None = None,
    pinned: bool = False,
    output: str | None = None,
) -> None:
    """With `pinned`, it is this very template that has to roll out."""
    judge = ServiceFollower(goal, image, revision=revision_of(service.spec.template) if pinned else None)

    def look(current: RollingService, pods: Sequence[Pod]) -> WaitResult:

        return judge.look(current, pods, REAL_CLOCK.now())

    with Follower(client) as follower:
        _Watcher(client, follower, "lwsctl", output, _pod_table).run(
            ROLLING_SERVICES, service, service.selector, look, timeout
        )


def follow_lws(
    client: Client,
    whole: Json,
    goal: Goal,
    *,
    timeout: float | None,
    output: str | None = None,
    image: str | None = None,
    pinned: bool = False,
    soak: float = 0.0,
    deadline: float | None = None,
) -> None:
    """`whole` is a LeaderWorkerSet or a DisaggregatedSet."""
    subject = live_subject(client, whole)
    target = target_of(subject)
    with Follower(client) as follower:
        watch: LwsWatch | GateWatch
        if isinstance(subject, AtTheGate) and is_guarded(subject):
            watch = GateWatch(follower, subject, goal, image=image, pinned=pinned, soak=soak)
        elif target.kind is Kind.LWS:
            watch = LwsWatch(client, follower, whole, goal, image=image, pinned=pinned, soak=soak, deadline=deadline)
        else:
            raise InputError(f"{target} is not guarded, so its rollout has no verdict; lwsctl status -w shows it")
        controller = "lwsctl" if watch.follows_guard else "LeaderWorkerSet"
        watcher = _Watcher(client, follower, controller, output, lambda _: _group_table(watch))
        watcher.run(raw_resource_of(whole), whole, members_selector(subject), watch.look, timeout)


def _group_table(watch: LwsWatch | GateWatch) -> list[str]:
    now, gangs = REAL_CLOCK.now(), sorted(watch.gangs.values(), key=lambda gang: gang.ready)
    rows = [
        (
            gang.name,
            gang.revision,
            f"{sum(pod.ready for pod in gang.pods.values())}/{gang.size}",
            clock_of(watch.lws, gang, now),
        )
        for gang in gangs
    ]
    return _limited(
        ("GROUP", "REVISION", "READY", "WAITING ON"), rows, ["green" if gang.ready else "yellow" for gang in gangs]
    )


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


class _Watcher:
    def __init__(
        self,
        client: Client,
        follower: Follower,
        controller: str,
        output: str | None,
        draw: Callable[[Sequence[tuple[Verdict, Pod]]], list[str]],
    ) -> None:
        self._draw = draw
        self._client = client
        self._follower = follower
        self._controller = controller
        self._output = output
        self._namespace = ""
        self._silent_since: float | None = None
        self._mentioned_silence = False
        self._told: dict[str, str] | None = None
        self._hints: dict[str, str] = {}
        self._last_words: dict[str, str] = {}

    def run(
        self,
        resource: Resource[T],
        start: T,
        selector: str,
        look: Callable[[T, Sequence[Pod]], WaitResult],
        timeout: float | None,
    ) -> None:
        meta = meta_of(start)
        self._namespace = meta.namespace
        owners = self._follower.follow(resource, named(meta.namespace, meta.name))
        pods = self._follower.follow(PODS, Scope(meta.namespace, selector))
        result = WaitResult(WaitState.WAITING, "its state could not be read")
        try:
            with Screen(redraw=self._output is None) as screen:
                for _ in self._follower.changes(timeout=timeout):
                    listed = pods.list()
                    result = look(newest(start, owners), listed)
                    if self._output is None:
                        self._show(screen, result, listed)
                    if result.final:
                        break
                    self._mind_silence(result)
        except KeyboardInterrupt:
            note("Stopped watching. The rollout goes on.")
            raise
        if self._output:
            plain: Any = self._client.get(resource.decoded_as(dict), meta.namespace, meta.name)
            click.echo(structured(plain, self._output))
        if result.state == WaitState.FAILED:
            click.echo(coloured(f"Failed: {one_line(result.message)}", "red"), err=self._output is not None)
            if words := self._own_words(result):
                click.echo(f"  | {one_line(words)}", err=self._output is not None)
            if hint := self._hints.get(result.culprit or "") or result.hint:
                click.echo(f"  -> {one_line(hint)}", err=self._output is not None)
            sys.exit(ExitCode.FOUND_PROBLEMS)
        if result.state != WaitState.SUCCEEDED:
            silence = f"; {self._silence()}" if result.state == WaitState.UNANSWERED else ""
            raise LwsctlError(f"timed out: {result.message}{silence}")

    def _own_words(self, result: WaitResult) -> str | None:
        """The controller repeats nothing that a container wrote, so that is fetched with this user's rights."""
        if result.incident:
            incidents = try_listing(lambda: self._client.list_all(INCIDENTS, Scope(self._namespace))).items
            return line_of(result.incident, incidents)
        words = self._last_words.get(result.culprit or "")
        return words if words and words not in result.message else None

    def _silence(self) -> str:
        if self._controller == "lwsctl":
            leases = try_listing(lambda: self._client.list_all(LEASES, named(None, MANAGER))).items
            if leader := leader_for(leases, self._namespace, REAL_CLOCK.now()):
                return f"the controller in {leader.metadata.namespace} runs, but does not answer; see lwsctl doctor"
        return f"no {self._controller} controller is answering: check that one runs and watches this namespace"

    def _mind_silence(self, result: WaitResult) -> None:
        now = time.monotonic()
        self._silent_since = (self._silent_since or now) if result.state == WaitState.UNANSWERED else None
        silent_for = now - (self._silent_since or now)
        if silent_for > _GIVE_UP_SILENCE_SECONDS:
            raise LwsctlError(self._silence())
        if silent_for > _MENTION_SILENCE_SECONDS and not self._mentioned_silence:
            self._mentioned_silence = True
            note(f"Warning: {self._silence()}")

    def _show(self, screen: Screen, result: WaitResult, pods: Sequence[Pod]) -> None:
        now = REAL_CLOCK.now()
        judged = sorted(((diagnose(pod, (), now), pod) for pod in pods), key=lambda pair: root_cause_first(pair[0]))
        self._hints |= {verdict.pod: lasting_hint(verdict) for verdict, _ in judged if verdict.failing}
        self._last_words |= {pod.metadata.name: words for pod in pods if (words := termination_message(pod))}
        headline = [] if result.state == WaitState.FAILED else [one_line(result.message)]
        if screen.redraws:
            screen.show("\n".join([*self._draw(judged), *headline]))
            return
        states = {verdict.pod: verdict.cause if verdict.failing else _stage(pod) for verdict, pod in judged}
        for name, state in states.items():
            if state and self._told is not None and self._told.get(name) != state:
                click.echo("  " + one_line(f"pod {name}: {state}"))
        self._told = states
        if headline and result.state != WaitState.UNANSWERED:
            screen.show(headline[0])


def _stage(pod: Pod) -> str:
    status = status_of(pod)
    reached = [name for name in MILESTONES if getattr(status, name)]
    return "terminating" if pod.metadata.terminating else reached[-1] if reached else ""
