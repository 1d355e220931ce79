"""JSON merge patches."""

from lwsctl.kube.types.meta import Json


def difference(before: Json, after: Json) -> Json:
    """The merge patch that turns one into the other. `after` must hold no None, which a patch cannot store."""
    patch: Json = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        if isinstance(value, dict) and isinstance(before.get(key), dict):
            if inner := difference(before[key], value):
                patch[key] = inner
        elif key not in before or before[key] != value:
            patch[key] = value
    return patch


def holds_a_list(patch: Json) -> bool:
    """Anything that is not a scalar or a dict counts, since it may be encoded as one."""
    return any(
        holds_a_list(value) if isinstance(value, dict) else not isinstance(value, str | int | float | None)
        for value in patch.values()
    )
