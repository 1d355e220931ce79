"""The manifests that install lwsctl."""

from pathlib import Path

import yaml

from lwsctl.kube.types.meta import Json

_PACKAGE = Path(__file__).parent.parent
# The wheel carries a copy of the checkout's manifests/base.
_FOLDER = _PACKAGE / "_manifests" if (_PACKAGE / "_manifests").is_dir() else _PACKAGE.parent / "manifests" / "base"


def _load(filename: str) -> list[Json]:
    return list(yaml.safe_load_all((_FOLDER / filename).read_text(encoding="utf-8")))


def own_crds() -> list[Json]:
    return [obj for obj in manifests() if obj["kind"] == "CustomResourceDefinition"]


def manifests(image: str | None = None) -> list[Json]:
    """What `kubectl apply -k manifests` installs, in an order in which it can be applied."""
    objects = [obj for filename in _load("kustomization.yaml")[0]["resources"] for obj in _load(filename)]
    for obj in objects:
        if image and obj["kind"] == "Deployment":
            obj["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return objects
