"""Resource quantities such as `8`, `500m` and `16Gi`."""

import re
from fractions import Fraction
from functools import lru_cache

_QUANTITY = re.compile(r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([+-]?\d{1,2})|([numkMGTPE]|[KMGTPE]i))?")
_SUFFIXES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num kMGTPE", start=-3) if power},
    **{f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", start=1)},
}


@lru_cache(maxsize=1024)
def parse_quantity(value: str | int | float) -> int | Fraction:
    """The exact amount. The API server validates quantities, so one that is not valid counts as 0."""
    match = _QUANTITY.fullmatch(str(value))
    if not match:
        return 0
    number, exponent, suffix = match.groups()
    amount = Fraction(number) * Fraction(10) ** int(exponent or 0) * _SUFFIXES[suffix]
    return int(amount) if amount.denominator == 1 else amount
