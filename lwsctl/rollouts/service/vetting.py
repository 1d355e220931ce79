"""Whether a RollingService's template may run."""

from collections.abc import Sequence

import msgspec

from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.service.model import IMAGE_NOT_ALLOWED, INVALID_TEMPLATE
from lwsctl.rollouts.service.revisions import revision_of
from lwsctl.rollouts.state import Failure
from lwsctl.rollouts.templates import BASE_DEADLINE_SECONDS, read_template


def is_allowed(image: str, prefixes: Sequence[str]) -> bool:
    """`reg.io/ml` allows `reg.io/ml/app` and `reg.io/ml:1`, but not `reg.io/mlx` or, for `reg.io`, `reg.io:5000/x`."""
    for prefix in prefixes:
        rest = image.removeprefix(prefix)
        if image.startswith(prefix) and ".." not in rest.split("/"):
            # Without a slash, `reg.io:1` would be an image of that name on Docker Hub.
            is_tag = "/" in prefix and rest[:1] in (":", "@") and "/" not in rest
            if prefix.endswith("/") or rest[:1] in ("", "/") or is_tag:
                return True
    return not prefixes


def vet(template: Json, allowed_prefixes: Sequence[str]) -> tuple[int, Failure | None]:
    """The template's default deadline, and why it may not run, if so."""
    try:
        parsed = read_template(template)
    except msgspec.ValidationError as error:
        return BASE_DEADLINE_SECONDS, Failure(
            INVALID_TEMPLATE, f"not a pod template: {error}", None, revision_of(template)
        )
    refused = next((image for image in parsed.images() if not is_allowed(image, allowed_prefixes)), None)
    if refused is None:
        return parsed.default_deadline(), None
    message = f"image {refused!r} is not under an allowed prefix ({', '.join(allowed_prefixes)})"
    return parsed.default_deadline(), Failure(IMAGE_NOT_ALLOWED, message, None, revision_of(template))
