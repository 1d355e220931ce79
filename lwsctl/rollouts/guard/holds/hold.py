"""What the guard asks of a way of holding."""

from abc import ABC, abstractmethod
from datetime import datetime

from lwsctl.kube.client import Api
from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.guard.observe import Observed
from lwsctl.rollouts.guard.plan import GuardPlan, Steps
from lwsctl.rollouts.guard.settings import COMMANDS
from lwsctl.rollouts.guard.state import GuardState
from lwsctl.rollouts.guard.workload import GuardedWorkload
from lwsctl.workloads.labels import ROLLOUT, WRITTEN_BACK
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects, ServerObjects


class Hold(ABC):
    """The hold on one workload, as that was last read."""

    uses_the_gate = False

    def __init__(self, guarded: GuardedWorkload) -> None:
        self.guarded = guarded

    @abstractmethod
    def why_unusable(self) -> str | None: ...

    @abstractmethod
    def is_engaged(self, objects: Objects) -> bool:
        """Whether the workload's own controller is kept from rolling it, until lwsctl lets go."""

    @abstractmethod
    def revision_in_spec(self, api: Api, live: ServerObjects, spec: Json) -> str | None:
        """None until the workload's controller has acted on the spec."""

    @abstractmethod
    def steps(self, seen: Observed, objects: Objects) -> Steps: ...

    def is_at_rest(self) -> bool:
        """Whether nothing that its pods do calls for a look."""
        return self.guarded.state is not None and self.guarded.state.is_at_rest

    def held_revision(self, objects: Objects) -> str | None:
        """The latest that the workload's controller has seen, where nothing but the guard can roll that out."""
        return None

    def why_gated(self, gang: Gang) -> str | None:
        """Why the gang may not start, in words that follow "it waits at the gate"."""
        return None

    def with_interference(self, state: GuardState, now: datetime) -> GuardState:
        """Notes in the state's `resets` that something else has undone the hold."""
        return state

    def spec_patch(self, state: GuardState) -> Json:
        """What has to change in the spec along with this state."""
        return {}

    def release_patch(self) -> Json:
        """Removes every trace of the guard from the workload but its settings. Empty if there is none."""
        annotations = dict.fromkeys(self.guarded.annotations.keys() & {ROLLOUT, WRITTEN_BACK, *COMMANDS})
        return {"metadata": {"annotations": annotations}} if annotations else {}

    def has_other_writes(self, plan: GuardPlan, seen: Observed, objects: Objects) -> bool:
        """Whether the two methods below would have something to do."""
        return False

    def before_storing(self, api: Api, plan: GuardPlan, live: Objects) -> None:
        """Holds more, outside the workload itself."""
        return

    def let_go(self, api: Api, objects: Objects) -> None:
        """Ends what `before_storing` began."""
        return
