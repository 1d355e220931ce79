"""Follows the rollout of a workload that is guarded at the gate."""

from collections.abc import Mapping, Sequence

from lwsctl.kube.client import Scope, named
from lwsctl.kube.resources import CONFIG_MAPS, STATEFUL_SETS
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.objects import ConfigMap
from lwsctl.kube.types.pod import Pod
from lwsctl.rollouts.gate.observe import led_gangs, members_selector
from lwsctl.rollouts.guard.subject import AtTheGate, Subject, notes_name, subject_of
from lwsctl.rollouts.lws_commands.follow import GuardFollower
from lwsctl.rollouts.lws_commands.reading import as_applied
from lwsctl.rollouts.waiting import Goal, WaitResult, WaitState
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.follower import Follower
from lwsctl.runtime.store import Lister, Store
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang


class GateWatch:
    """With `image`, nothing counts until the spec has had it."""

    follows_guard = True

    def __init__(
        self, follower: Follower, start: AtTheGate, goal: Goal, *, image: str | None, pinned: bool, soak: float
    ) -> None:
        namespace = start.metadata.namespace
        self._statefulsets = follower.follow(STATEFUL_SETS, Scope(namespace, members_selector(start)))
        self._notes: Lister[ConfigMap] = Store()
        if start.is_owned:
            self._notes = follower.follow(CONFIG_MAPS, named(namespace, notes_name(start)))
        self._awaited_image = image
        self._judge = GuardFollower(goal, pinned=pinned, soak=soak)
        self.lws: Subject = start
        self.gangs: Mapping[int, Gang] = {}

    def look(self, whole: Json, pods: Sequence[Pod]) -> WaitResult:
        subject = self.lws = subject_of(as_applied(whole), self._notes)
        if not isinstance(subject, AtTheGate):
            return WaitResult(WaitState.FAILED, "its pod templates no longer ask for the guard")
        self.gangs = led_gangs(subject, GangFinder.over(pods, self._statefulsets.list()))
        templates = (template for spec in subject.specs.values() for template in spec.templates)
        if self._awaited_image not in {None, *(each.image for it in templates for each in it.spec.containers)}:
            return WaitResult(WaitState.WAITING, f"waiting for image {self._awaited_image} to reach the spec")
        self._awaited_image = None
        return self._judge.look(subject, self.gangs, (), REAL_CLOCK.now())
