"""The settings that differ between sites."""

from dataclasses import dataclass

from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS, Accelerators
from lwsctl.hardware.nics import DEFAULT_NIC_PREFIXES


@dataclass(frozen=True)
class Hardware:
    """How to recognise this site's NICs and accelerators."""

    nic_prefixes: tuple[str, ...] = DEFAULT_NIC_PREFIXES
    accelerators: Accelerators = KNOWN_ACCELERATORS


DEFAULT_HARDWARE = Hardware()
