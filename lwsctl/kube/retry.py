"""Read, change, write, and start over if someone else wrote first."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import tenacity

from lwsctl.kube.errors import Conflict

T = TypeVar("T")

# Each round lets at least one writer through, so this outlasts that many rivals.
_ATTEMPTS = 30


def retry_on_conflict(attempt: Callable[[], T]) -> T:
    """`attempt` must read afresh each time. The last Conflict surfaces, and any other error at once."""
    with suppress(Conflict):
        return attempt()  # nearly always enough, and setting up tenacity is not free
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Conflict),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        wait=tenacity.wait_random_exponential(multiplier=0.01, max=0.25),
        reraise=True,
    )
    return retrying(attempt)
