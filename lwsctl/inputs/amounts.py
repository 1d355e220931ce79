"""Amounts such as `maxSurge`, which are a number or a percentage of the replicas."""

from lwsctl.inputs.text import whole_number


def share_of(amount: int | str, replicas: int, *, round_up: bool) -> int:
    """An amount that is neither counts as 0."""
    if isinstance(amount, int):
        return max(0, amount)
    whole, rest = divmod((whole_number(amount.removesuffix("%")) or 0) * replicas, 100)
    return whole + 1 if round_up and rest else whole
