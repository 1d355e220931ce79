"""One line of what `lwsctl doctor` says."""

from typing import Literal

import msgspec

INSTALL = "helm upgrade --install lwsctl charts/lwsctl -n lwsctl-system --create-namespace"


class Check(msgspec.Struct, frozen=True):
    """A `note` is worth knowing and stops nothing. A `problem` has a `fix`."""

    name: str
    state: Literal["ok", "note", "problem"]
    message: str
    fix: str = ""
