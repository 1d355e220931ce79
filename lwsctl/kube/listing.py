"""Listing what the caller may be forbidden to list, or the cluster may not have."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, TypeVar

from lwsctl.kube.errors import Forbidden, NotFound

T = TypeVar("T")


class Gap(Enum):
    FORBIDDEN = auto()
    NOT_INSTALLED = auto()


@dataclass(frozen=True)
class Listing(Generic[T]):
    """With a `gap` there are no items, and that says why."""

    items: list[T]
    gap: Gap | None = None


def try_listing(read: Callable[[], list[T]]) -> Listing[T]:
    try:
        return Listing(read())
    except Forbidden:
        return Listing([], Gap.FORBIDDEN)
    except NotFound:
        return Listing([], Gap.NOT_INSTALLED)
