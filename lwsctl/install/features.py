"""The controller's features that can be switched off, each with the permissions that only it needs."""

from collections.abc import Collection

FEATURE_RIGHTS: dict[str, dict[str, tuple[str, ...] | None]] = {
    "rolling-services": {"replicationcontrollers": None, "rollingservices": None, "rollingservices/status": None},
    "incidents": {"incidents": None, "pods/log": None},
    "guard": {
        "controllerrevisions": None,
        "deployments": ("patch",),
        "leaderworkersets": ("get", "patch"),
        "disaggregatedsets": ("get", "patch"),
    },
    "engines": {},
    "pod-groups": {"podgroups": None},
    "incident-logs": {"pods/log": None},
}
"""The verbs on each resource, where None is all of them."""


def is_needed(resource: str, verb: str, disabled: Collection[str]) -> bool:
    rights = (FEATURE_RIGHTS[name] for name in disabled if name in FEATURE_RIGHTS)
    return not any(resource in right and verb in (right[resource] or (verb,)) for right in rights)
