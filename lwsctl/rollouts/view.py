"""All that other packages see of a rollout, whatever kind of workload it rolls and however that is held."""

from dataclasses import dataclass
from datetime import datetime

import msgspec

from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.types.meta import ObjectMeta, ObjectReference
from lwsctl.rollouts.state import GuardFailure, Obstacle


@dataclass(frozen=True, kw_only=True)
class RolloutView:
    """How one workload's rollouts stand. `desired`, `available` and `updated` count groups, or a service's pods."""

    target: TargetName
    reference: ObjectReference
    metadata: ObjectMeta
    desired: int
    available: int
    updated: int
    images: list[str]
    is_managed: bool = True
    """Whether lwsctl has been asked to roll it."""
    phase: str | None = None
    """None until a controller has answered."""
    message: str | None = None
    update_revision: str | None = None
    failure: GuardFailure | None = None
    attempt: str = ""
    """Changes when a failed revision is tried again."""
    awaits_approval: bool = False
    standstill: str | None = None
    """`paused` or `stopped`, if it was told so."""
    is_at_rest: bool = True
    obstacle: Obstacle | None = None
    why_unguardable: str | None = None
    """Also if it has not asked for the guard."""
    uses_the_gate: bool = False
    is_held: bool = False
    """Whether its own controller is kept from rolling it, until lwsctl lets go."""
    held_revision: str | None = None
    """The latest that its own controller has seen, where nothing but the guard can roll that out."""
    can_be_released: bool = False

    @property
    def is_service(self) -> bool:
        return self.target.kind is Kind.SERVICE

    @property
    def name(self) -> str:
        """As the `rollout` commands take it."""
        return self.target.name if self.is_service else str(self.target)

    @property
    def kubectl_name(self) -> str:
        return f"{self.reference.kind.lower()}/{self.target.name}"


class HistoryEntry(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """One entry of a history. Only a guarded workload's have `traffic`, and the `changes` since the one before."""

    name: str
    number: int
    revision: str
    replicas: int
    was_healthy: bool
    stable: bool
    current: bool
    images: list[str]
    created: datetime | None
    traffic: str | None = None
    changes: list[str] | None = None
