"""Resource quantities such as `8`, `500m` and `16Gi`."""

import re
from fractions import Fraction
from functools import lru_cache

_QUANTITY = re.compile(r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([+-]?\d{1,2})|([numkMGTPE]|[KMGTPE]i))?")
_DECIMAL_POWERS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY_POWERS = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_SUFFIXES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{suffix: Fraction(10) ** power for suffix, power in _DECIMAL_POWERS.items()},
    **{suffix: Fraction(2) ** power for suffix, power in _BINARY_POWERS.items()},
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
