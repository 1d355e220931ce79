"""Lets drains that run at once see which groups the others are moving, and which room they count on."""

import uuid
from collections.abc import Sequence
from contextlib import suppress

from lwsctl.errors import LwsctlError
from lwsctl.gangs.placement.order import Spot
from lwsctl.inputs.times import later
from lwsctl.kube.client import Api
from lwsctl.kube.errors import AlreadyExists, Conflict, Forbidden, NotFound
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.stored import as_stored, read_stored
from lwsctl.kube.types.meta import Slim, Time
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.election import LEASES, Lease

TURNS = "lwsctl.io/turns"

_NAMESPACE, _NAME = "default", "lwsctl-drain"
_LASTS_SECONDS = 30


class NoLease(LwsctlError):
    """Another drain could be moving a group unseen."""


class Turn(Slim, frozen=True):
    """One `drain` is moving a `gang`, named by its key, to these `spots`."""

    drain: str
    gang: str
    spots: tuple[Spot, ...]
    until: Time


class Turns:
    """They are kept on one Lease. A claim succeeds only if nobody has changed that since `refresh`.

    So read the groups after `refresh`, and a decision cannot rest on less than another drain knew.
    """

    def __init__(self, api: Api, clock: Clock, *, is_alone: bool = False) -> None:
        """With `is_alone`, the user has said that no other drain runs, so the Lease is not required."""
        self._api, self._clock, self._is_alone = api, clock, is_alone
        self._id = uuid.uuid4().hex[:8]
        self._lease: Lease | None = None
        self._own: dict[str, tuple[Spot, ...]] = {}
        self._stored: list[Turn] = []

    @property
    def of_others(self) -> list[Turn]:
        return [turn for turn in self._stored if turn.drain != self._id and self._clock.now() < turn.until]

    @property
    def promised(self) -> list[Spot]:
        """The room that any drain counts on."""
        return [spot for spots in (*self._own.values(), *(turn.spots for turn in self.of_others)) for spot in spots]

    def refresh(self) -> None:
        """Reads the others' turns, and keeps this drain's own alive."""
        self._read()
        soon = later(self._clock.now(), _LASTS_SECONDS / 2)
        if {turn.gang for turn in self._stored if turn.drain == self._id and soon < turn.until} != self._own.keys():
            with suppress(Conflict, AlreadyExists):
                self._write(self._own)

    def claim(self, gang: str, spots: Sequence[Spot]) -> bool:
        """Raises NoLease if the others cannot be told."""
        own = self._own | {gang: tuple(spots)}
        try:
            self._write(own)
        except (Conflict, AlreadyExists):
            return False
        self._own = own
        return True

    def end(self, gang: str) -> None:
        self._own.pop(gang, None)

    def close(self) -> None:
        """If this fails, the turns run out by themselves."""

        def withdraw() -> None:
            self._read()
            if any(turn.drain == self._id for turn in self._stored):
                self._write({})

        with suppress(LwsctlError):
            retry_on_conflict(withdraw)

    def _read(self) -> None:
        self._lease, self._stored = None, []
        with suppress(NotFound, Forbidden):  # a write says what is forbidden
            self._lease = self._api.get(LEASES, _NAMESPACE, _NAME)
            self._stored = read_stored(self._lease.metadata.annotations.get(TURNS), list[Turn]) or []

    def _write(self, own: dict[str, tuple[Spot, ...]]) -> None:
        until = later(self._clock.now(), _LASTS_SECONDS)
        turns = [*self.of_others, *(Turn(self._id, gang, spots, until) for gang, spots in own.items())]
        annotations = {TURNS: as_stored(turns)}
        try:
            if self._lease:
                changes = {"metadata": {"annotations": annotations}}
                self._lease = self._api.patch(LEASES, self._lease, changes, if_unchanged=True)
            else:
                metadata = {"name": _NAME, "namespace": _NAMESPACE, "annotations": annotations}
                self._lease = self._api.create(LEASES, {"metadata": metadata})
            self._stored = turns
        except Forbidden:
            if not self._is_alone:
                raise NoLease(
                    f"you may not write the Lease {_NAMESPACE}/{_NAME}, by which drains take turns; "
                    "if no other drain runs, give --without-lease"
                ) from None
