"""JSON merge patches."""

from lwsctl.kube.meta import Json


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
